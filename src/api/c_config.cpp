// The C interface: the settings of a build.
#include "api/c_bridge.h"

using namespace kiln;
using namespace kiln::c;

namespace {

template <class Cache>
std::shared_ptr<Cache> cache_of(const void* bytes, std::size_t size) {
  auto cache = std::make_shared<Cache>();
  if (size > 0) cache->merge(text_of(bytes, size));
  return cache;
}

template <class Cache>
std::string saved(const std::shared_ptr<Cache>& cache) {
  require(cache != nullptr, "the config has no such cache");
  return cache->serialize();
}

}  // namespace

kiln_status kiln_config_new(kiln_config** config) {
  return create(config, [] { return kiln_config{}; });
}

kiln_status kiln_config_set_device(kiln_config* config, const char* device) {
  return guarded([&] { present(config)->value.device = present(device); });
}

kiln_status kiln_config_set_level(kiln_config* config, int level) {
  return guarded([&] { present(config)->value.level = level; });
}

kiln_status kiln_config_set_knob(kiln_config* config, const char* name, const char* value) {
  return guarded([&] { present(config)->value.knobs[present(name)] = present(value); });
}

kiln_status kiln_config_set_cache(kiln_config* config, bool use_cache) {
  return guarded([&] { present(config)->value.use_cache = use_cache; });
}

kiln_status kiln_config_set_progress(kiln_config* config, kiln_progress_callback callback, void* user) {
  return guarded([&] {
    present(config)->value.progress = [=](const ProgressEvent& event) {
      return callback == nullptr || callback(user, std::string(event.phase).c_str(), event.done, event.total);
    };
  });
}

kiln_status kiln_config_set_precision(kiln_config* config, kiln_dtype precision) {
  return guarded([&] { present(config)->value.precision = from_c(precision); });
}

kiln_status kiln_config_set_quantization(kiln_config* config, const char* format) {
  return guarded([&] { set_precision(present(config)->value, present(format)); });
}

kiln_status kiln_config_add_sample(kiln_config* config, const kiln_tensor* inputs, size_t count) {
  return guarded([&] {
    Sample sample;
    for (const auto& [name, view] : borrowed(inputs, count)) {
      const Tensor& copy = sample[name] = Tensor(view.dtype(), view.shape());
      if (copy.bytes() > 0) std::memcpy(copy.data(), view.data(), copy.bytes());
    }
    present(config)->value.quantization.samples.push_back(std::move(sample));
  });
}

kiln_status kiln_config_set_calibration(kiln_config* config, const char* method, double percentile) {
  return guarded([&] {
    present(config)->value.quantization.method = parse_range_method(present(method));
    config->value.quantization.percentile = percentile;
  });
}

kiln_status kiln_config_set_calibration_cache(kiln_config* config, const void* bytes, size_t size) {
  return guarded([&] { present(config)->value.quantization.cache = text_of(bytes, size); });
}

kiln_status kiln_config_set_max_error(kiln_config* config, double max_error) {
  return guarded([&] { present(config)->value.quantization.max_error = max_error; });
}

kiln_status kiln_config_set_prune(kiln_config* config, bool prune) {
  return guarded([&] { present(config)->value.quantization.prune = prune; });
}

kiln_status kiln_config_set_io_type(kiln_config* config, kiln_dtype io_type) {
  return guarded([&] { present(config)->value.io_type = from_c(io_type); });
}

kiln_status kiln_config_set_tf32(kiln_config* config, bool tf32) {
  return guarded([&] { present(config)->value.tf32 = tf32; });
}

kiln_status kiln_config_keep_wide(kiln_config* config, const char* layer_pattern) {
  return guarded([&] { present(config)->value.keep_wide.emplace_back(present(layer_pattern)); });
}

kiln_status kiln_config_set_layer_precision(kiln_config* config, const char* layer_pattern,
                                            kiln_dtype precision) {
  return guarded([&] {
    present(config)->value.layer_precisions.push_back({present(layer_pattern), from_c(precision)});
  });
}

kiln_status kiln_config_set_io_format(kiln_config* config, const char* port, const char* format) {
  return guarded(
      [&] { present(config)->value.io_formats[present(port)] = parse_io_format(present(format)); });
}

kiln_status kiln_config_set_refittable(kiln_config* config, bool refittable) {
  return guarded([&] { present(config)->value.refittable = refittable; });
}

kiln_status kiln_config_set_workspace_limit(kiln_config* config, int64_t bytes) {
  return guarded([&] { present(config)->value.workspace_limit = bytes; });
}

kiln_status kiln_config_set_tiling(kiln_config* config, int level, int64_t l2_limit) {
  return guarded([&] {
    present(config)->value.tiling_level = level;
    config->value.tiling_l2_limit = l2_limit < 0 ? std::nullopt : std::optional(l2_limit);
  });
}

kiln_status kiln_config_set_timing_cache(kiln_config* config, const void* bytes, size_t size) {
  return guarded([&] { present(config)->value.timing_cache = cache_of<TimingCache>(bytes, size); });
}

kiln_status kiln_config_set_kernel_cache(kiln_config* config, const void* bytes, size_t size) {
  return guarded([&] { present(config)->value.kernel_cache = cache_of<KernelCache>(bytes, size); });
}

kiln_status kiln_config_save_timing_cache(const kiln_config* config, void** bytes, size_t* size) {
  return guarded([&] { hand_out(saved(present(config)->value.timing_cache), bytes, size); });
}

kiln_status kiln_config_save_kernel_cache(const kiln_config* config, void** bytes, size_t* size) {
  return guarded([&] { hand_out(saved(present(config)->value.kernel_cache), bytes, size); });
}

kiln_status kiln_config_add_architecture(kiln_config* config, const char* architecture) {
  return guarded([&] { present(config)->value.architectures.emplace_back(present(architecture)); });
}

kiln_status kiln_config_set_shape_range(kiln_config* config, size_t profile, const char* input, size_t rank,
                                        const int64_t* min, const int64_t* opt, const int64_t* max) {
  return guarded([&] {
    std::vector<Profile>& profiles = present(config)->value.profiles;
    require(profile <= profiles.size(), "profile {} is set before profile {}", profile, profiles.size());
    const std::string name = present(input);
    const ExtentRange range{extents_of(min, rank), extents_of(opt, rank), extents_of(max, rank)};
    if (profile == profiles.size()) profiles.emplace_back();
    profiles[profile].shapes[name] = range;
  });
}

void kiln_config_free(kiln_config* config) { delete config; }
