#include "vapoursynth.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "common/messages.h"
#include "common/report.h"
#include "other_programs.h"

namespace kiln::command {
namespace {

namespace fs = std::filesystem;

struct Link {
  fs::path place, target;

  fs::path backup() const { return place.string() + ".before-kiln"; }

  // Whether the place holds anything but a link into some installation of kiln.
  bool is_taken() const {
    if (!fs::is_symlink(place)) return fs::exists(place);
    return fs::exists(place) &&
           !fs::exists(fs::canonical(place).parent_path() / "../lib/libkiln_vapoursynth.so");
  }
};

}  // namespace

void install_plugin(const PluginInstall& install, bool json) {
  const fs::path libraries = program_folder().parent_path() / "lib";
  std::vector<Link> links = {{install.folder / "libvskiln.so", libraries / "libkiln_vs_kiln.so"}};
  if (install.drop_in) {
    links.push_back({install.folder / "libvstrt.so", libraries / "libkiln_vs_trt.so"});
    links.push_back({install.folder / "vsmlrt-cuda/trtexec", program_folder() / "trtexec"});
  }

  for (const Link& link : links) {
    if (!fs::exists(link.target)) tools::fail("{} has not been built", link.target.string());
    if (!link.is_taken()) continue;
    if (!install.force) {
      throw Error(fmt::format("{} exists, and is not kiln's", link.place.string()),
                  "--force renames it and takes its place");
    }
    if (fs::exists(link.backup())) tools::fail("{} exists already", link.backup().string());
  }
  tools::Json files{{"kept", tools::Json::array()}, {"linked", tools::Json::array()}};
  const auto report = [&](const std::string& what, const fs::path& file) {
    files[what].push_back(file.string());
    if (!json) fmt::print("{} {}\n", what, file.string());
  };
  for (const Link& link : links) {
    fs::create_directories(link.place.parent_path());
    if (link.is_taken()) {
      fs::rename(link.place, link.backup());
      report("kept", link.backup());
    }
    fs::remove(link.place);
    fs::create_symlink(link.target, link.place);
    report("linked", link.place);
  }
  if (json) fmt::print("{}", tools::json_text(files));
}

}  // namespace kiln::command
