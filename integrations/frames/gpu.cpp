#include "frames/gpu.h"

#include <cuda.h>
#include <dlfcn.h>

#include <cstring>

#include "common/messages.h"

// cuda.h renames functions to their current versions by macros, which must expand before the name is quoted.
#define KILN_QUOTED(name) #name
#define KILN_DRIVER(name) entry_point<decltype(name)>(KILN_QUOTED(name))
#define KILN_CHECKED(name, ...) check(KILN_DRIVER(name)(__VA_ARGS__), #name)

namespace kiln::frames {
namespace {

template <class Function>
Function* entry_point(const char* name) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* address = kDriver ? dlsym(kDriver, name) : nullptr;
  if (address == nullptr) tools::fail("the NVIDIA driver lacks {}", name);
  return reinterpret_cast<Function*>(address);
}

void check(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  const char* meaning = "an unknown error";
  KILN_DRIVER(cuGetErrorString)(result, &meaning);
  tools::fail("the GPU reported a failure in {}: {}", function, meaning ? meaning : "an unknown error");
}

CUdevice handle_of(const Device& device) {
  CUdevice handle = 0;
  KILN_CHECKED(cuDeviceGet, &handle, device.index());
  return handle;
}

std::shared_ptr<void> primary_context(const Device& device) {
  const CUdevice handle = handle_of(device);
  CUcontext context = nullptr;
  KILN_CHECKED(cuDevicePrimaryCtxRetain, &context, handle);
  return {context, [handle](void*) { KILN_DRIVER(cuDevicePrimaryCtxRelease)(handle); }};
}

// The calling threads are the host program's, and may serve other devices in between.
class Current {
 public:
  explicit Current(const std::shared_ptr<void>& context)
      : pushed_(KILN_DRIVER(cuCtxPushCurrent)(static_cast<CUcontext>(context.get())) == CUDA_SUCCESS) {}
  Current(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    if (pushed_) KILN_DRIVER(cuCtxPopCurrent)(&popped);
  }

 private:
  bool pushed_;
};

constexpr std::pair<const char*, CUdevice_attribute> kAttributes[] = {
    {"major", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {"minor", CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {"multi_processor_count", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {"warp_size", CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {"max_threads_per_block", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {"max_threads_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {"max_blocks_per_multi_processor", CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
    {"regs_per_block", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
    {"regs_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {"shared_memory_per_block", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {"shared_mem_per_block_optin", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {"shared_mem_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {"reserved_shared_mem_per_block", CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
    {"total_const_mem", CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY},
    {"mem_pitch", CU_DEVICE_ATTRIBUTE_MAX_PITCH},
    {"texture_alignment", CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT},
    {"texture_pitch_alignment", CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT},
    {"memory_bus_width", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    {"l2_cache_size", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {"persisting_l2_cache_max_size", CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE},
    {"access_policy_max_window_size", CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE},
    {"global_l1_cache_supported", CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED},
    {"local_l1_cache_supported", CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED},
    {"ecc_enabled", CU_DEVICE_ATTRIBUTE_ECC_ENABLED},
    {"integrated", CU_DEVICE_ATTRIBUTE_INTEGRATED},
    {"can_map_host_memory", CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY},
    {"unified_addressing", CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
    {"managed_memory", CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY},
    {"pageable_memory_access", CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS},
    {"conccurrent_managed_access", CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS},  // as vstrt spells it
    {"direct_managed_mem_access_from_host", CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST},
    {"host_native_atomic_supported", CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED},
    {"async_engine_count", CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT},
    {"concurrent_kernels", CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS},
    {"cooperative_launch", CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH},
    {"compute_preemption_supported", CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED},
    {"stream_priorities_supported", CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED},
    {"is_multi_gpu_board", CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD},
    {"multi_gpu_board_group_id", CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID},
    {"tcc_driver", CU_DEVICE_ATTRIBUTE_TCC_DRIVER},
    {"pci_bus_id", CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
    {"pci_device_id", CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID},
    {"pci_domain_id", CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID},
};

}  // namespace

GpuEvent::GpuEvent(const Device& device) {
  const std::shared_ptr<void> context = primary_context(device);
  const Current current(context);
  CUevent event = nullptr;
  KILN_CHECKED(cuEventCreate, &event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
  event_.reset(event, [context](CUevent owned) {
    const Current current(context);
    KILN_DRIVER(cuEventDestroy)(owned);
  });
}

GpuStream::GpuStream(const Device& device) : context_(primary_context(device)), idle_(device) {
  const Current current(context_);
  CUstream stream = nullptr;
  KILN_CHECKED(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_.reset(stream, [context = context_](CUstream owned) {
    const Current current(context);
    KILN_DRIVER(cuStreamDestroy)(owned);
  });
}

std::shared_ptr<void> GpuStream::allocate_pinned(std::size_t bytes) const {
  const Current current(context_);
  void* memory = nullptr;
  KILN_CHECKED(cuMemHostAlloc, &memory, bytes, 0);
  return {memory, [context = context_](void* owned) {
            const Current current(context);
            KILN_DRIVER(cuMemFreeHost)(owned);
          }};
}

void GpuStream::copy(void* to, const void* from, std::size_t bytes) const {
  const Current current(context_);
  KILN_CHECKED(cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes,
               static_cast<CUstream>(handle()));
}

void GpuStream::record(const GpuEvent& event) const {
  const Current current(context_);
  KILN_CHECKED(cuEventRecord, static_cast<CUevent>(event.handle()), static_cast<CUstream>(handle()));
}

void GpuStream::follow(const GpuEvent& event) const {
  const Current current(context_);
  KILN_CHECKED(cuStreamWaitEvent, static_cast<CUstream>(handle()), static_cast<CUevent>(event.handle()), 0);
}

void GpuStream::wait() const {
  record(idle_);
  const Current current(context_);
  KILN_CHECKED(cuEventSynchronize, static_cast<CUevent>(idle_.handle()));
}

GpuProperties gpu_properties(const Device& device) {
  const CUdevice handle = handle_of(device);
  GpuProperties properties;
  int number = 0;
  for (const auto& [name, attribute] : kAttributes) {
    KILN_CHECKED(cuDeviceGetAttribute, &number, attribute, handle);
    properties.numbers[name] = number;
  }
  KILN_CHECKED(cuDriverGetVersion, &number);
  properties.numbers["driver_version"] = number;
  std::size_t bytes = 0;
  KILN_CHECKED(cuDeviceTotalMem, &bytes, handle);
  properties.numbers["total_global_memory"] = static_cast<std::int64_t>(bytes);
  CUuuid uuid{};
  KILN_CHECKED(cuDeviceGetUuid, &uuid, handle);
  std::memcpy(properties.uuid.data(), uuid.bytes, properties.uuid.size());
  return properties;
}

std::size_t free_gpu_bytes(const Device& device) {
  const std::shared_ptr<void> context = primary_context(device);
  const Current current(context);
  std::size_t free = 0, total = 0;
  KILN_CHECKED(cuMemGetInfo, &free, &total);
  return free;
}

}  // namespace kiln::frames
