// The C interface: names, logging, networks and engines.
#include "api/c_bridge.h"
#include "kiln/file.h"

static_assert(KILN_F64 == static_cast<int>(kiln::DType::F64) && KILN_U2 == static_cast<int>(kiln::DType::U2));
static_assert(KILN_HEADER_VERSION == kiln::kHeaderVersion);
static_assert(KILN_LOG_OFF == static_cast<int>(kiln::LogLevel::Off));
static_assert(KILN_MEMORY_CALLERS == static_cast<int>(kiln::ContextMemory::Callers));

using namespace kiln;
using namespace kiln::c;

namespace {

kiln_engine handle_of(const Engine& engine) {
  kiln_engine result{engine, engine.device().name()};
  for (const PortInfo& port : engine.inputs())
    result.inputs.push_back(to_c(port.name, port.dtype, port.shape));
  for (const PortInfo& port : engine.outputs())
    result.outputs.push_back(to_c(port.name, port.dtype, port.shape));
  return result;
}

BuilderConfig or_default(const kiln_config* config) { return config ? config->value : BuilderConfig{}; }

}  // namespace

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

kiln_status kiln_build(const kiln_network* network, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return handle_of(build(present(network)->value, or_default(config))); });
}

kiln_status kiln_load(const char* path, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return handle_of(load(present(path), or_default(config))); });
}

kiln_status kiln_load_bytes(const void* bytes, size_t size, const kiln_config* config, kiln_engine** engine) {
  return create(engine, [&] { return handle_of(load_bytes(text_of(bytes, size), or_default(config))); });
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
    *engine = handle_of(engine->value);
  });
}

kiln_status kiln_engine_refit_from(kiln_engine* engine, const kiln_network* model) {
  return guarded([&] {
    refit(present(engine)->value, present(model)->value);
    *engine = handle_of(engine->value);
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
