#pragma once

#include <filesystem>

namespace kiln::command {

struct PluginInstall {
  std::filesystem::path folder;
  bool drop_in = false;
  bool force = false;
};

/// Links the VapourSynth plugin into a folder.
void install_plugin(const PluginInstall& install, bool json);

}  // namespace kiln::command
