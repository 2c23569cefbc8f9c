#include "kiln/plugin.h"

#include <dlfcn.h>

#include <mutex>
#include <ranges>
#include <set>

#include "ir/plugin_op.h"
#include "network/operators/plugins.h"

namespace kiln {

void load_plugin_library(const std::filesystem::path& path) {
  static std::recursive_mutex mutex;  // one library may load another
  static std::set<void*> loaded;
  const std::scoped_lock lock(mutex);
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load the plugin library: {}", dlerror());
  if (loaded.contains(library)) return;
  void* entry = dlsym(library, "kiln_register_plugins");
  if (entry == nullptr) {
    throw Error(fmt::format("{} does not define kiln_register_plugins", path.string()),
                "build the plugin against kiln/plugin.h; a library built for TensorRT cannot be loaded");
  }
  reinterpret_cast<decltype(&kiln_register_plugins)>(entry)();
  loaded.insert(library);
}

std::vector<PluginInfo> list_plugins() {
  std::vector<PluginInfo> plugins;
  for (const network::Operator& op : network::built_in_plugins()) {
    PluginInfo& info = plugins.emplace_back(std::string(op.name), "1");
    for (const auto word : op.attributes | std::views::split(' '))
      info.fields.emplace_back(word.begin(), word.end());
  }
  for (const PluginPtr& plugin : registered_plugins())
    plugins.push_back({plugin->name, plugin->version, plugin->fields});
  return plugins;
}

}  // namespace kiln
