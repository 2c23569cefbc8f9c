#include "backends/cuda/device/driver.h"

#include "compiler/backend.h"

namespace kiln::cuda {
namespace {

constexpr int kLeastVersion = 12040;
constexpr const char* kRemedy =
    "install NVIDIA's driver, release 550 or later, or run on the CPU with --device cpu";

Library find_driver() {
  return {dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "the NVIDIA driver", kRemedy};
}

Library open_driver() {
  const Library library = find_driver();
  if (!library.handle) throw NoDevice(fmt::format("no NVIDIA driver was found ({})", dlerror()), kRemedy);
  if (const int version = driver_version(); version < kLeastVersion) {
    throw Error(fmt::format("the NVIDIA driver supports CUDA {}.{}, and kiln needs 12.4", version / 1000,
                            version % 1000 / 10),
                kRemedy);
  }
  return library;
}

}  // namespace

int driver_version() {
  static const int kVersion = [] {
    int version = 0;
    if (const Library library = find_driver(); library.handle) {
      KILN_ENTRY_POINT(cuDriverGetVersion);
      cuDriverGetVersion(&version);
    }
    return version;
  }();
  return kVersion;
}

const Driver& driver() {
  static const Driver kDriver{open_driver()};
  return kDriver;
}

void throw_driver_error(CUresult result, const char* function) {
  const char* name = "an unknown error";
  const char* meaning = "";
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &meaning);
  fail("the GPU reported {} in {}: {}", name, function, meaning);
}

Owned<CUstream> new_stream(unsigned flags) {
  CUstream stream = nullptr;
  KILN_CUDA(cuStreamCreate, &stream, flags);
  return {stream, driver().cuStreamDestroy};
}

Owned<CUevent> new_event(unsigned flags) {
  CUevent event = nullptr;
  KILN_CUDA(cuEventCreate, &event, flags);
  return {event, driver().cuEventDestroy};
}

Owned<void*> new_pinned(std::size_t bytes) {
  void* memory = nullptr;
  KILN_CUDA(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  return {memory, driver().cuMemFreeHost};
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus capture{};
  KILN_CUDA(cuStreamIsCapturing, stream, &capture);
  return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace kiln::cuda
