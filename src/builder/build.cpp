#include "builder/build.h"

#include <algorithm>
#include <future>

#include "base/file.h"
#include "base/log.h"
#include "builder/deferred.h"
#include "builder/portable.h"
#include "builder/refit.h"
#include "builder/settings_record.h"
#include "compiler/retarget.h"
#include "runtime/input_shapes.h"

namespace kiln::builder {
namespace {

using compiler::Phase;
using runtime::EngineContents;
using runtime::EnginePtr;

/// Starting a GPU's driver takes a good part of a second, so it goes on beside the work that needs no device.
class OpeningDevice {
 public:
  OpeningDevice(const std::string& device, const compiler::Knobs& knobs)
      : announce_(device == "auto"),
        backend_(std::async(std::launch::async, [=] { return compiler::open_backend(device, knobs); })) {}

  compiler::BackendPtr wait(const Phase& parent) {
    const Phase phase(parent, "open the device", 0);
    compiler::BackendPtr backend = backend_.get();
    if (announce_) log(LogLevel::Info, "using {}", backend->info().name);
    return backend;
  }

 private:
  bool announce_;
  std::future<compiler::BackendPtr> backend_;
};

/// None if that has to wait for a run's inputs.
std::optional<Graph> try_to_lower(const network::Network& network, const GraphSettings& settings,
                                  const Phase& parent) {
  const Phase phase(parent, "lower the network", 0);
  try {
    Graph graph = network::lower(network, lower_options(settings));
    // A graph has only flattened outputs. An engine that keeps the network also knows which form lists.
    const auto is_tensor = [](const network::Declaration& output) {
      return !output.sequence && !output.optional;
    };
    if (std::ranges::all_of(network.outputs, is_tensor)) return graph;
    throw network::NeedsInputs("an output is a sequence or optional");
  } catch (const network::NeedsInputs& reason) {
    log(LogLevel::Info, "the engine will be specialised at its first run: {}", reason.cause());
    return std::nullopt;
  }
}

/// The device at hand is left to be tuned for properly.
void add_offline_sections(EngineContents& contents, const BuildSettings& settings, const Backend& at_hand,
                          const Phase& parent) {
  const compiler::Knobs knobs =
      compiler::backend_name(settings.device) == "cuda" ? settings.knobs : compiler::Knobs();
  for (const std::string& architecture : settings.architectures) {
    const compiler::BackendPtr backend = compiler::open_offline_backend(architecture, knobs);
    if (backend->info().target == at_hand.info().target || has_section(contents, *backend)) continue;
    const std::vector<Bindings> sizes = runtime::tuning_sizes(*contents.graph, contents.profiles);
    contents.sections.push_back(
        compiler::retarget(*contents.graph, sizes, *backend, settings.tuning, {}, parent).section);
  }
}

EnginePtr load(const std::function<Tensor()>& read, std::string_view source, DeviceSettings settings) {
  Phase phase(settings.progress, "load", 2);
  OpeningDevice device(settings.device, settings.knobs);
  EngineContents contents = runtime::parse_engine(read(), source);
  device.wait(phase);
  settings = completed_by(contents, std::move(settings));
  compiler::BackendPtr backend = compiler::open_backend(settings.device, settings.knobs);
  phase.step();
  if (!contents.graph)
    return engine_of_network(std::move(contents), std::move(backend), settings.tuning, phase);
  if (!has_section(contents, *backend)) {
    log(LogLevel::Info, "{} holds no code for {}: making it now, and keeping it in the cache", source,
        backend->info().name);
  }
  auto engine =
      std::make_shared<runtime::Engine>(std::move(contents), std::move(backend), settings.tuning, phase);
  phase.step();
  return engine;
}

}  // namespace

bool has_section(const EngineContents& contents, const Backend& backend) {
  return std::ranges::count(contents.sections, backend.info().target, &compiler::TargetSection::target) > 0;
}

EnginePtr engine_of_network(EngineContents contents, compiler::BackendPtr backend,
                            const compiler::TuneSettings& tuning, const Phase& parent) {
  const GraphSettings settings = recorded_graph_settings(contents);
  std::optional<Graph> lowered;
  if (is_refittable(contents) && !is_stripped(contents))
    lowered = try_to_lower(stored_network(contents), settings, parent);
  contents.graph = lowered ? make_portable(std::move(*lowered), settings, parent) : nullptr;
  if (!contents.graph) return deferred_engine(std::move(contents), std::move(backend), tuning);
  return std::make_shared<runtime::Engine>(std::move(contents), std::move(backend), tuning, parent);
}

EnginePtr build_engine(const network::Network& network, const BuildSettings& settings) {
  Phase phase(settings.progress, "build", 3);
  OpeningDevice device(settings.device, settings.knobs);
  std::optional<Graph> lowered = try_to_lower(network, settings, phase);
  phase.step();

  const GraphPtr portable = lowered ? make_portable(std::move(*lowered), settings, phase) : nullptr;
  phase.step();

  compiler::BackendPtr backend = device.wait(phase);
  EngineContents contents = record_settings(settings);
  contents.graph = portable;
  if (!portable || settings.refittable) store_network(network, contents);
  if (!portable) {
    if (!settings.architectures.empty()) {
      log(LogLevel::Warning, "the engine holds no code for {}: it is compiled at its first run",
          settings.architectures);
    }
    return deferred_engine(std::move(contents), std::move(backend), settings.tuning);
  }
  add_offline_sections(contents, settings, *backend, phase);
  auto engine =
      std::make_shared<runtime::Engine>(std::move(contents), std::move(backend), settings.tuning, phase);
  phase.step();
  return engine;
}

EnginePtr load_engine(const std::filesystem::path& path, const DeviceSettings& settings) {
  return load([&] { return read_file(path); }, path.string(), settings);
}

EnginePtr load_engine_bytes(std::string_view bytes, const DeviceSettings& settings) {
  const auto copy = [&] {
    Tensor aligned(DType::U8, {std::ssize(bytes)});
    std::ranges::copy(bytes, static_cast<char*>(aligned.data()));
    return aligned;
  };
  return load(copy, "the serialised engine", settings);
}

}  // namespace kiln::builder
