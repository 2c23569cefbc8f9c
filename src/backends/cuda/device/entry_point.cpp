#include "backends/cuda/device/entry_point.h"

#include <cstdlib>
#include <vector>

#include "base/module.h"

namespace kiln::cuda {

namespace fs = std::filesystem;

void* open_nvidia_library(const char* file, const char* wheel) {
  const fs::path& own = module_folder();
  // The empty one leaves the search to the loader.
  std::vector<fs::path> folders{
      own, own / "../nvidia" / wheel / "lib", own / "../../nvidia" / wheel / "lib", {}};
  for (const char* toolkit : std::initializer_list<const char*>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit) folders.insert(folders.end(), {fs::path(toolkit) / "lib64", fs::path(toolkit) / "lib"});
  }
  for (const fs::path& folder : folders) {
    if (void* handle = dlopen((folder / file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  return nullptr;
}

}  // namespace kiln::cuda
