// A process that compiles kernels for the CUDA back end: see device/compiler_pool.h.
#include <cstdlib>

#include "base/module.h"

int main(int count, char** arguments) {
  if (count != 2) return 2;
  using Serve = int(const char* nvrtc);
  // The pool waits for each helper in turn, and unloading NVRTC in order takes a while.
  std::_Exit(reinterpret_cast<Serve*>(kiln::module_symbol("cuda", "kiln_serve_compiler_pool"))(arguments[1]));
}
