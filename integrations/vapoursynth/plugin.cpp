// The functions that scripts see, as core.kiln or as core.trt.
#include <filesystem>
#include <list>
#include <mutex>

#include "frames/gpu.h"
#include "kiln/version.h"
#include "vapoursynth/model.h"

namespace kiln::vapoursynth {
namespace {

// The release whose flags kiln's trtexec reads by default. From 11 on, vsmlrt.py would convert models itself.
constexpr std::string_view kTensorRtVersion = "101600";
constexpr std::string_view kCudaVersion = "13000";

constexpr const char* kModelArguments =
    "clips:vnode[];engine_path:data;overlap:int[]:opt;tilesize:int[]:opt;device_id:int:opt;"
    "use_cuda_graph:int:opt;num_streams:int:opt;verbosity:int:opt;flexible_output_prop:data:opt;"
    "device:data:opt;precision:data:opt;keep_wide:data[]:opt;level:int:opt;";

struct Plugin {
  bool drop_in;
  std::string path;
};

// As bytes: vsmlrt.py decodes them, and takes a plugin that gives str for a missing one.
void set_bytes(const VSAPI* api, VSMap* map, const char* name, std::string_view value) {
  api->mapSetData(map, name, value.data(), static_cast<int>(value.size()), dtBinary, maReplace);
}

void model(const Plugin& plugin, const Arguments& arguments, VSMap* result, VSCore* core) {
  create_model(arguments, plugin.drop_in, result, core);
}

void versions(const Plugin& plugin, const Arguments& arguments, VSMap* result, VSCore* /*core*/) {
  set_bytes(arguments.api, result, "version", "kiln " + std::string(version()));
  set_bytes(arguments.api, result, "path", plugin.path);
  for (const char* name : {"tensorrt_version", "tensorrt_version_build"})
    set_bytes(arguments.api, result, name, kTensorRtVersion);
  for (const char* name : {"cuda_runtime_version", "cuda_runtime_version_build"})
    set_bytes(arguments.api, result, name, kCudaVersion);
}

void device_properties(const Plugin& /*plugin*/, const Arguments& arguments, VSMap* result,
                       VSCore* /*core*/) {
  const VSAPI* api = arguments.api;
  const Device device = arguments.device();
  const frames::GpuProperties properties =
      device.is_gpu() ? frames::gpu_properties(device)
                      : frames::GpuProperties{.numbers = {{"major", 0}, {"minor", 0}}};
  set_bytes(api, result, "name", device.description());
  for (const auto& [name, number] : properties.numbers)
    api->mapSetInt(result, name.c_str(), number, maReplace);
  for (const unsigned char byte : properties.uuid) api->mapSetInt(result, "uuid", byte, maAppend);
}

template <auto Function>
void guarded(const VSMap* in, VSMap* out, void* plugin, VSCore* core, const VSAPI* api) {
  try {
    Function(*static_cast<const Plugin*>(plugin), {in, api}, out, core);
  } catch (const std::exception& error) {
    api->mapSetError(out, (std::string("kiln: ") + error.what()).c_str());
  }
}

// The module is never unloaded, and may serve both namespaces in any number of cores.
Plugin* remembered(Plugin plugin) {
  static std::mutex mutex;
  static std::list<Plugin> plugins;
  const std::scoped_lock lock(mutex);
  return &plugins.emplace_back(std::move(plugin));
}

}  // namespace

extern "C" void kiln_register_plugin(VSPlugin* handle, const VSPLUGINAPI* api, const char* name_space,
                                     const char* path) {
  Plugin* plugin = remembered({std::string_view(name_space) == "trt", std::filesystem::absolute(path)});
  api->configPlugin(plugin->drop_in ? "io.github.amusementclub.vs_tensorrt" : "kiln.vapoursynth", name_space,
                    "Neural networks through kiln", VS_MAKE_VERSION(0, 1), VS_MAKE_VERSION(4, 0), 0, handle);
  api->registerFunction("Model", kModelArguments, "any", guarded<model>, plugin, handle);
  api->registerFunction("Version", "", "any", guarded<versions>, plugin, handle);
  api->registerFunction("DeviceProperties", "device_id:int:opt;device:data:opt;", "any",
                        guarded<device_properties>, plugin, handle);
}

}  // namespace kiln::vapoursynth
