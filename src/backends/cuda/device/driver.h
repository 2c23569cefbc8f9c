// NVIDIA's driver API, opened at run time.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "backends/cuda/device/entry_point.h"

namespace kiln::cuda {

/// The newest CUDA that the driver supports, such as 12040 for 12.4, or 0 without one. Does not start it.
int driver_version();

struct Driver {
  Library library;
  KILN_ENTRY_POINT(cuCtxPopCurrent);
  KILN_ENTRY_POINT(cuCtxPushCurrent);
  KILN_ENTRY_POINT(cuDeviceGet);
  KILN_ENTRY_POINT(cuDeviceGetAttribute);
  KILN_ENTRY_POINT(cuDeviceGetCount);
  KILN_ENTRY_POINT(cuDeviceGetName);
  KILN_ENTRY_POINT(cuDevicePrimaryCtxRetain);
  KILN_ENTRY_POINT(cuEventCreate);
  KILN_ENTRY_POINT(cuEventDestroy);
  // The header names a second version, which came with CUDA 12.8.
  decltype(&::cuEventElapsedTime) cuEventElapsedTime = reinterpret_cast<decltype(&::cuEventElapsedTime)>(
      library.find(driver_version() >= 12080 ? "cuEventElapsedTime_v2" : "cuEventElapsedTime"));
  KILN_ENTRY_POINT(cuEventRecord);
  KILN_ENTRY_POINT(cuEventSynchronize);
  KILN_ENTRY_POINT(cuFuncGetAttribute);
  KILN_ENTRY_POINT(cuFuncSetAttribute);
  KILN_ENTRY_POINT(cuGetErrorName);
  KILN_ENTRY_POINT(cuGetErrorString);
  KILN_ENTRY_POINT(cuGraphAddChildGraphNode);
  KILN_ENTRY_POINT(cuGraphAddDependencies);
  KILN_ENTRY_POINT(cuGraphAddKernelNode);
  KILN_ENTRY_POINT(cuGraphCreate);
  KILN_ENTRY_POINT(cuGraphDestroy);
  KILN_ENTRY_POINT(cuGraphExecDestroy);
  KILN_ENTRY_POINT(cuGraphExecKernelNodeSetParams);
  KILN_ENTRY_POINT(cuGraphInstantiate);
  KILN_ENTRY_POINT(cuGraphKernelNodeSetAttribute);
  KILN_ENTRY_POINT(cuGraphLaunch);
  KILN_ENTRY_POINT(cuInit);
  KILN_ENTRY_POINT(cuLaunchKernelEx);
  KILN_ENTRY_POINT(cuMemAlloc);
  KILN_ENTRY_POINT(cuMemFree);
  KILN_ENTRY_POINT(cuMemFreeHost);
  KILN_ENTRY_POINT(cuMemGetInfo);
  KILN_ENTRY_POINT(cuMemHostAlloc);
  KILN_ENTRY_POINT(cuMemcpyAsync);
  KILN_ENTRY_POINT(cuModuleGetFunction);
  KILN_ENTRY_POINT(cuModuleLoadData);
  KILN_ENTRY_POINT(cuModuleUnload);
  KILN_ENTRY_POINT(cuPointerGetAttributes);
  KILN_ENTRY_POINT(cuStreamBeginCapture);
  KILN_ENTRY_POINT(cuStreamCreate);
  KILN_ENTRY_POINT(cuStreamDestroy);
  KILN_ENTRY_POINT(cuStreamEndCapture);
  KILN_ENTRY_POINT(cuStreamIsCapturing);
  KILN_ENTRY_POINT(cuStreamSynchronize);
  KILN_ENTRY_POINT(cuStreamWaitEvent);
  KILN_ENTRY_POINT(cuTensorMapEncodeIm2col);
  KILN_ENTRY_POINT(cuTensorMapEncodeTiled);
};

/// Throws an Error with the remedy if the driver is missing or too old.
const Driver& driver();

[[noreturn]] void throw_driver_error(CUresult result, const char* function);

/// Calls a function of the driver, and throws Error if it fails.
#define KILN_CUDA(function, ...)                                                     \
  do {                                                                               \
    const CUresult status = ::kiln::cuda::driver().function(__VA_ARGS__);            \
    if (status != CUDA_SUCCESS) ::kiln::cuda::throw_driver_error(status, #function); \
  } while (false)

/// Owns a stream, event, module or graph.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// These need a current context.
Owned<CUstream> new_stream(unsigned flags);
Owned<CUevent> new_event(unsigned flags = CU_EVENT_DISABLE_TIMING);
/// Page-locked host memory, which kernels can reach at the same address.
Owned<void*> new_pinned(std::size_t bytes);

bool is_capturing(CUstream stream);

inline CUdeviceptr as_device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

}  // namespace kiln::cuda
