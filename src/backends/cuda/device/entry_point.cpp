#include "backends/cuda/device/entry_point.h"

#include <cstdlib>
#include <vector>

namespace kiln::cuda {

namespace fs = std::filesystem;

OpenedLibrary open_nvidia_library(const char* file, const char* wheel) {
  static const char kMarker = 0;
  Dl_info self{};
  dladdr(&kMarker, &self);
  const fs::path own = fs::path(self.dli_fname).parent_path();
  // The empty one leaves the search to the loader.
  std::vector<fs::path> folders{
      own, {}, own / "../nvidia" / wheel / "lib", own / "../../nvidia" / wheel / "lib"};
  for (const char* toolkit : std::initializer_list<const char*>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit) folders.insert(folders.end(), {fs::path(toolkit) / "lib64", fs::path(toolkit) / "lib"});
  }
  for (const fs::path& folder : folders) {
    if (void* handle = dlopen((folder / file).c_str(), RTLD_LAZY | RTLD_LOCAL)) return {handle, folder};
  }
  return {};
}

}  // namespace kiln::cuda
