#include "backends/cuda/device/gpu.h"

#include <algorithm>
#include <array>

#include "backends/cuda/device/nvrtc.h"
#include "compiler/backend.h"

#include "base/hash.h"

namespace kiln::cuda {
namespace {

/// Later devices get PTX for the newest architecture that NVRTC 13.0 knows.
constexpr int kNewestNative = 121;

CUdevice find_device(int ordinal) {
  const CUresult started = driver().cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) {
    throw NoDevice("the NVIDIA driver sees no GPU",
                   "check CUDA_VISIBLE_DEVICES, or run on the CPU with --device cpu");
  }
  if (started != CUDA_SUCCESS) throw_driver_error(started, "cuInit");
  int count = 0;
  KILN_CUDA(cuDeviceGetCount, &count);
  require(ordinal >= 0 && ordinal < count, "there is no GPU {}: the driver sees {}, numbered from 0", ordinal,
          count);
  CUdevice device = 0;
  KILN_CUDA(cuDeviceGet, &device, ordinal);
  return device;
}

Target target_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    KILN_CUDA(cuDeviceGetAttribute, &value, name, device);
    return value;
  };
  const int architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  Target target = Target::nearest(architecture);
  target.as_ptx = architecture > kNewestNative;
  if (!target.as_ptx) target.architecture = architecture;

  const int sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.narrow_flops *= static_cast<double>(sm_count) / target.sm_count;
  target.f32_flops *= static_cast<double>(sm_count) / target.sm_count;
  target.sm_count = sm_count;
  target.threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  target.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  target.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  target.has_cooperative_launch = attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0;
  target.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  // Two transfers a clock, of which a copy reaches about 90%.
  const double bus_bytes = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
  const double rate = 0.9 * 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * bus_bytes;
  if (rate > 0) target.bytes_per_second = rate;
  return target;
}

/// A process may go through any number of models.
void forget_expired(auto& table) {
  std::erase_if(table, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace

Gpu::Gpu(int ordinal) {
  const CUdevice device = find_device(ordinal);
  std::array<char, 256> name{};
  KILN_CUDA(cuDeviceGetName, name.data(), name.size(), device);
  name_ = name.data();
  target_ = target_of(device);
  KILN_CUDA(cuDevicePrimaryCtxRetain, &context_, device);
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t free = 0;
    std::size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &free, &total);
    throw Error(fmt::format("{} is out of memory: {} MiB are needed, and {} of {} MiB are free", name_,
                            (bytes >> 20) + 1, free >> 20, total >> 20),
                "use smaller shapes or fp16, or free the memory that other programs hold");
  }
  if (result != CUDA_SUCCESS) throw_driver_error(result, "cuMemAlloc");
  return {bit_cast<void*>(address), [context = context_](void* memory) {
            const Scope scope(context);
            driver().cuMemFree(as_device_pointer(memory));
          }};
}

std::shared_ptr<void> Gpu::upload(const Tensor& tensor) const {
  const std::string key = digest({static_cast<const char*>(tensor.data()), tensor.bytes()});
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<void> uploaded = uploads_[key].lock()) return uploaded;
  }
  std::shared_ptr<void> memory = allocate(tensor.bytes());
  const Scope scope(*this);
  const Owned<CUstream> stream = new_stream(CU_STREAM_NON_BLOCKING);
  KILN_CUDA(cuMemcpyAsync, as_device_pointer(memory.get()), as_device_pointer(tensor.data()), tensor.bytes(),
            stream.get());
  KILN_CUDA(cuStreamSynchronize, stream.get());
  const std::lock_guard lock(mutex_);
  forget_expired(uploads_);
  uploads_[key] = memory;
  return memory;
}

std::shared_ptr<const Function> Gpu::load(const std::string& key, const std::string& compiled,
                                          bool most_shared) const {
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<const Function> loaded = functions_[{key, most_shared}].lock()) return loaded;
  }
  const Scope scope(*this);
  const Binary binary = Binary::of(compiled);
  CUmodule module = nullptr;
  KILN_CUDA(cuModuleLoadData, &module, binary.image.data());
  const std::shared_ptr<Function> function = own(new Function{{module, driver().cuModuleUnload}});
  KILN_CUDA(cuModuleGetFunction, &function->handle, module, binary.symbol);

  if (most_shared) {
    KILN_CUDA(cuFuncSetAttribute, function->handle, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
              CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
  int static_bytes = 0;
  KILN_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->handle);
  KILN_CUDA(cuFuncSetAttribute, function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(target_.shared_bytes_per_block) - static_bytes);

  const std::lock_guard lock(mutex_);
  forget_expired(functions_);
  functions_[{key, most_shared}] = function;
  return function;
}

}  // namespace kiln::cuda
