#include "kiln/c.h"

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "kiln/file.h"
#include "kiln/kiln.h"

static_assert(KILN_F64 == static_cast<int>(kiln::DType::F64) && KILN_U2 == static_cast<int>(kiln::DType::U2));
static_assert(KILN_HEADER_VERSION == kiln::kHeaderVersion);
static_assert(KILN_LOG_OFF == static_cast<int>(kiln::LogLevel::Off));
static_assert(KILN_MEMORY_CALLERS == static_cast<int>(kiln::ContextMemory::Callers));

struct kiln_network {
  kiln::Network value;
};

struct kiln_config {
  kiln::BuilderConfig value;
};

struct kiln_engine {
  kiln::Engine value;
  std::string device;
  std::vector<kiln_tensor> inputs, outputs;
};

struct kiln_context {
  kiln::Context value;
  std::vector<kiln::NamedTensor> results;
  std::vector<kiln_tensor> result_views;
  kiln::Extents output_shape;
};

namespace kiln {
namespace {

thread_local std::string last_error;

class NullArgument : public Error {
 public:
  NullArgument() : Error("a pointer argument is NULL") {}
};

template <class T>
T* present(T* pointer) {
  if (pointer == nullptr) throw NullArgument();
  return pointer;
}

kiln_status failed(kiln_status status, const std::exception& error) {
  last_error = error.what();
  return status;
}

// No exception may cross into C.
template <class Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (const NullArgument& error) {
    return failed(KILN_NULL_ARGUMENT, error);
  } catch (const Cancelled& error) {
    return failed(KILN_CANCELLED, error);
  } catch (const InternalError& error) {
    return failed(KILN_INTERNAL_ERROR, error);
  } catch (const std::exception& error) {
    return failed(KILN_ERROR, error);
  }
}

// The handle is null after a failure.
template <class Handle, class Make>
kiln_status create(Handle** handle, const Make& make) {
  return guarded([&] {
    *present(handle) = nullptr;
    *handle = new Handle(make());
  });
}

bool is_dtype(kiln_dtype dtype) { return static_cast<unsigned>(dtype) <= KILN_F64; }

DType from_c(kiln_dtype dtype) {
  require(is_dtype(dtype), "{} is not an element type", static_cast<int>(dtype));
  return static_cast<DType>(dtype);
}

Extents extents_of(const std::int64_t* sizes, std::size_t rank) {
  return rank == 0 ? Extents{} : Extents(present(sizes), sizes + rank);
}

DeviceTensor from_c(const kiln_tensor& tensor) {
  DeviceTensor result{from_c(tensor.dtype), extents_of(tensor.shape, tensor.rank), tensor.data};
  if (result.bytes() > 0) present(result.data);
  return result;
}

/// Host tensors by name, which the caller keeps alive.
Inputs borrowed(const kiln_tensor* tensors, std::size_t count) {
  Inputs given;
  for (std::size_t i = 0; i < count; ++i) {
    const DeviceTensor tensor = from_c(present(tensors)[i]);
    const Tensor view(tensor.dtype, tensor.shape, {std::shared_ptr<void>(), tensor.data});
    require(given.emplace(present(tensors[i].name), view).second, "'{}' is given twice", tensors[i].name);
  }
  return given;
}

kiln_tensor to_c(const std::string& name, DType dtype, const Extents& shape, void* data = nullptr) {
  return {name.c_str(), static_cast<kiln_dtype>(dtype), shape.size(), shape.data(), data};
}

kiln_engine to_c(const Engine& engine) {
  kiln_engine result{engine, engine.device().name()};
  for (const PortInfo& port : engine.inputs())
    result.inputs.push_back(to_c(port.name, port.dtype, port.shape));
  for (const PortInfo& port : engine.outputs())
    result.outputs.push_back(to_c(port.name, port.dtype, port.shape));
  return result;
}

void hand_out(const std::vector<kiln_tensor>& tensors, const kiln_tensor** first, std::size_t* count) {
  *present(first) = tensors.data();
  *present(count) = tensors.size();
}

void* malloc_copy(const void* data, std::size_t size) {
  void* copy = std::malloc(size);
  require(copy != nullptr, "there is no memory for {} bytes", size);
  return std::memcpy(copy, data, size);
}

void hand_out(std::string_view file, void** bytes, std::size_t* size) {
  present(bytes);
  *present(size) = file.size();
  *bytes = malloc_copy(file.data(), file.size());
}

BuilderConfig or_default(const kiln_config* config) { return config ? config->value : BuilderConfig{}; }

std::string_view text_of(const void* bytes, std::size_t size) {
  return {static_cast<const char*>(present(bytes)), size};
}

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
}  // namespace kiln

using namespace kiln;

const char* kiln_version(void) { return version().data(); }
const char* kiln_last_error(void) { return last_error.c_str(); }

const char* kiln_status_name(kiln_status status) {
  switch (status) {
    case KILN_OK: return "ok";
    case KILN_ERROR: return "error";
    case KILN_NULL_ARGUMENT: return "null argument";
    case KILN_CANCELLED: return "cancelled";
    case KILN_INTERNAL_ERROR: return "internal error";
  }
  return "unknown status";
}

const char* kiln_log_level_name(kiln_log_level level) {
  return static_cast<unsigned>(level) <= KILN_LOG_OFF ? name_of(static_cast<LogLevel>(level)).data()
                                                      : nullptr;
}

const char* kiln_memory_name(kiln_memory memory) {
  return static_cast<unsigned>(memory) <= KILN_MEMORY_CALLERS
             ? name_of(static_cast<ContextMemory>(memory)).data()
             : nullptr;
}

const char* kiln_dtype_name(kiln_dtype dtype) {
  return is_dtype(dtype) ? name_of(from_c(dtype)).data() : nullptr;
}
size_t kiln_dtype_size(kiln_dtype dtype) { return is_dtype(dtype) ? bytes_of(from_c(dtype)) : 0; }

void kiln_set_log(kiln_log_level level, kiln_log_callback callback, void* user) {
  set_log_level(static_cast<LogLevel>(level));
  if (callback == nullptr) return set_log_sink({});
  set_log_sink([=](LogLevel severity, std::string_view message) {
    callback(user, static_cast<kiln_log_level>(severity), std::string(message).c_str());
  });
}

kiln_status kiln_load_plugin_library(const char* path) {
  return guarded([&] { load_plugin_library(present(path)); });
}

kiln_status kiln_network_from_onnx(const char* path, kiln_network** network) {
  return create(network, [&] { return kiln_network{Network::from_onnx(present(path))}; });
}

kiln_status kiln_network_from_onnx_bytes(const void* bytes, size_t size, kiln_network** network) {
  return create(network, [&] { return kiln_network{Network::from_onnx_bytes(text_of(bytes, size))}; });
}

void kiln_network_free(kiln_network* network) { delete network; }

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

kiln_status kiln_build(const kiln_network* network, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return to_c(build(present(network)->value, or_default(config))); });
}

kiln_status kiln_load(const char* path, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return to_c(load(present(path), or_default(config))); });
}

kiln_status kiln_load_bytes(const void* bytes, size_t size, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return to_c(load_bytes(text_of(bytes, size), or_default(config))); });
}

kiln_status kiln_engine_save(const kiln_engine* engine, const char* path) {
  return guarded([&] { present(engine)->value.save(present(path)); });
}

kiln_status kiln_engine_serialize(const kiln_engine* engine, void** bytes, size_t* size) {
  return guarded([&] { hand_out(as_text(present(engine)->value.serialize()), bytes, size); });
}

kiln_status kiln_engine_serialize_without_weights(const kiln_engine* engine, void** bytes, size_t* size) {
  return guarded([&] { hand_out(as_text(serialize_without_weights(present(engine)->value)), bytes, size); });
}

kiln_status kiln_engine_calibration_cache(const kiln_engine* engine, void** bytes, size_t* size) {
  return guarded([&] {
    const std::optional<QuantizationReport> report = quantization_report(present(engine)->value);
    require(report && !report->cache.empty(), "the engine was not calibrated");
    hand_out(report->cache, bytes, size);
  });
}

kiln_status kiln_engine_measured_error(const kiln_engine* engine, double* error) {
  return guarded([&] {
    const std::optional<QuantizationReport> report = quantization_report(present(engine)->value);
    require(report && report->error, "the engine's build had no samples to measure an error on");
    *present(error) = *report->error;
  });
}

kiln_status kiln_engine_inspect(const kiln_engine* engine, char** json) {
  return guarded([&] {
    present(json);
    const std::string text = engine_as_json(present(engine)->value);
    *json = static_cast<char*>(malloc_copy(text.c_str(), text.size() + 1));
  });
}

kiln_status kiln_engine_refit(kiln_engine* engine, const kiln_tensor* weights, size_t count) {
  return guarded([&] {
    refit(present(engine)->value, borrowed(weights, count));
    *engine = to_c(engine->value);
  });
}

kiln_status kiln_engine_refit_from(kiln_engine* engine, const kiln_network* model) {
  return guarded([&] {
    refit(present(engine)->value, present(model)->value);
    *engine = to_c(engine->value);
  });
}

kiln_status kiln_engine_device(const kiln_engine* engine, const char** device) {
  return guarded([&] { *present(device) = present(engine)->device.c_str(); });
}

kiln_status kiln_engine_inputs(const kiln_engine* engine, const kiln_tensor** inputs, size_t* count) {
  return guarded([&] { hand_out(present(engine)->inputs, inputs, count); });
}

kiln_status kiln_engine_outputs(const kiln_engine* engine, const kiln_tensor** outputs, size_t* count) {
  return guarded([&] { hand_out(present(engine)->outputs, outputs, count); });
}

kiln_status kiln_engine_profile_count(const kiln_engine* engine, size_t* count) {
  return guarded([&] { *present(count) = present(engine)->value.profiles().size(); });
}

kiln_status kiln_engine_arena_bytes(const kiln_engine* engine, int profile, size_t* bytes) {
  return guarded([&] { *present(bytes) = present(engine)->value.arena_bytes(profile); });
}

void kiln_engine_free(kiln_engine* engine) { delete engine; }

kiln_status kiln_context_new(const kiln_engine* engine, kiln_context** context) {
  return kiln_context_new_with_memory(engine, KILN_MEMORY_ON_DEMAND, context);
}

kiln_status kiln_context_new_with_memory(const kiln_engine* engine, kiln_memory memory,
                                         kiln_context** context) {
  return create(context, [&] {
    require(kiln_memory_name(memory) != nullptr, "{} is not a kind of memory", static_cast<int>(memory));
    return kiln_context{Context(present(engine)->value, static_cast<ContextMemory>(memory))};
  });
}

kiln_status kiln_context_select_profile(kiln_context* context, int profile) {
  return guarded([&] { present(context)->value.select_profile(profile); });
}

kiln_status kiln_context_set_arena(kiln_context* context, void* address, size_t bytes) {
  return guarded([&] { present(context)->value.set_arena(address, bytes); });
}

kiln_status kiln_context_run(kiln_context* context, const kiln_tensor* inputs, size_t input_count,
                             const kiln_tensor** outputs, size_t* output_count) {
  return guarded([&] {
    // The inputs may be the last results.
    auto results = present(context)->value.run(borrowed(inputs, input_count));
    context->results = std::move(results);
    context->result_views.clear();
    for (const auto& [name, tensor] : context->results) {
      context->result_views.push_back(to_c(name, tensor.dtype(), tensor.shape(), tensor.data()));
    }
    hand_out(context->result_views, outputs, output_count);
  });
}

kiln_status kiln_context_set_input(kiln_context* context, const kiln_tensor* input) {
  return guarded(
      [&] { present(context)->value.set_input(present(present(input)->name), from_c(*present(input))); });
}

kiln_status kiln_context_set_output(kiln_context* context, const kiln_tensor* output) {
  return guarded(
      [&] { present(context)->value.set_output(present(present(output)->name), from_c(*present(output))); });
}

kiln_status kiln_context_use_stream(kiln_context* context, void* cuda_stream) {
  return guarded([&] { present(context)->value.use_stream(cuda_stream); });
}

kiln_status kiln_context_enqueue(kiln_context* context) {
  return guarded([&] { present(context)->value.enqueue(); });
}

kiln_status kiln_context_wait(kiln_context* context) {
  return guarded([&] { present(context)->value.wait(); });
}

kiln_status kiln_context_output(kiln_context* context, const char* name, kiln_tensor* output) {
  return guarded([&] {
    const PortInfo& port = present(context)->value.engine().output(present(name));
    const DeviceTensor tensor = context->value.output(name);
    context->output_shape = tensor.shape;
    *present(output) = to_c(port.name, tensor.dtype, context->output_shape, tensor.data);
  });
}

void kiln_context_free(kiln_context* context) { delete context; }
