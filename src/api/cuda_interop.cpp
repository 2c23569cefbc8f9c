#include "kiln/cuda_interop.h"

#include <dlfcn.h>

#include "base/error.h"

namespace kiln {
namespace {

/// Gives CUDA's status, which is 0 for success.
template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : 0;
}

}  // namespace

int current_gpu() {
  int device = 0;
  return call_driver("cuCtxGetDevice", &device) == 0 ? device : 0;
}

void record_event(void* event, void* stream) {
  const int status = call_driver("cuEventRecord", event, stream);
  require(status == 0, "the event cannot be recorded: CUDA error {}", status);
}

void wait_for_stream(void* stream) {
  constexpr int kNotInitialized = 3, kNoContext = 201;  // then the default stream has no work
  const int status = call_driver("cuStreamSynchronize", stream);
  const bool is_unused = stream == nullptr && (status == kNotInitialized || status == kNoContext);
  require(status == 0 || is_unused, "the stream cannot be waited for: CUDA error {}", status);
}

}  // namespace kiln
