#include "backends/cuda/device/driver.h"

#include "compiler/backend.h"

namespace kiln::cuda {
namespace {

constexpr int kLeastVersion = 12040;
constexpr const char* kRemedy =
    "install NVIDIA's driver, release 550 or later, or run on the CPU with --device cpu";
constexpr const char* kRemedyForStub = "take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH";

Library find_driver() {
  return {dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "the NVIDIA driver", kRemedy};
}

Library open_driver() {
  const Library library = find_driver();
  if (!library.handle) throw NoDevice(fmt::format("no NVIDIA driver was found ({})", dlerror()), kRemedy);
  const int version = driver_version();
  if (version == 0)
    throw Error("the libcuda.so.1 that was found is only a stub of the NVIDIA driver", kRemedyForStub);
  if (version < kLeastVersion) {
    throw Error(fmt::format("the NVIDIA driver supports CUDA {}.{}, and kiln needs 12.4", version / 1000,
                            version % 1000 / 10),
                kRemedy);
  }
  return library;
}

const char* remedy_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return "check that each device buffer is on this GPU, large enough and not yet freed; CUDA then works "
             "again only in a new process";
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION: return "start a new process: CUDA no longer works in this one";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "update the driver, or use an NVRTC that is no newer than it";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "restart the machine, if the driver was updated while it ran";
    case CUDA_ERROR_STUB_LIBRARY: return kRemedyForStub;
    default: return "";
  }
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
  const char* name = nullptr;
  const char* meaning = nullptr;
  // For a code that it does not know, each sets its result to null.
  if (driver().cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
  if (driver().cuGetErrorString(result, &meaning) != CUDA_SUCCESS) meaning = "";
  throw Error(fmt::format("the GPU reported {} in {}: {}", name, function, meaning), remedy_for(result));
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
