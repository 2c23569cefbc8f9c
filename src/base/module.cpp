#include "base/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"

namespace kiln {
namespace {

// Found while the library loads, since the loader's path may be relative to the directory current then.
const std::filesystem::path kLibraryFolder = [] {
  static const char kMarker = 0;
  Dl_info self{};
  dladdr(&kMarker, &self);
  return std::filesystem::absolute(self.dli_fname).parent_path();
}();

}  // namespace

const std::filesystem::path& module_folder() { return kLibraryFolder; }

void* module_symbol(std::string_view name, const char* symbol) {
  const std::filesystem::path path = kLibraryFolder / fmt::format("libkiln_{}.so", name);
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = module ? dlsym(module, symbol) : nullptr;
  if (!address) fail("cannot load kiln's {} module: {}", name, dlerror());
  return address;
}

}  // namespace kiln
