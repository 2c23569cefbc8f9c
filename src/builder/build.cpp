#include "builder/build.h"

#include <algorithm>
#include <future>

#include "base/file.h"
#include "base/log.h"
#include "base/mapped_file.h"
#include "builder/deferred.h"
#include "builder/kernel_store.h"
#include "builder/portable.h"
#include "builder/progress_relay.h"
#include "builder/refit.h"
#include "builder/settings_record.h"
#include "compiler/retarget.h"
#include "network/hoist.h"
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

compiler::TargetSection& section_for(const Backend& backend, EngineContents& contents) {
  const std::string& target = backend.info().target;
  const auto found = std::ranges::find(contents.sections, target, &compiler::TargetSection::target);
  return found != contents.sections.end() ? *found : contents.sections.emplace_back(target);
}

/// A build makes its own choices, so it takes only compiled code from the kernel cache.
compiler::TargetSection cached_code(const Backend& backend, const DeviceSettings& settings) {
  compiler::TargetSection section{backend.info().target};
  if (settings.kernel_cache) settings.kernel_cache->complete(section);
  section.choices.clear();
  return section;
}

/// Plans for the device, from whatever section `contents` has for it.
EnginePtr planned_engine(EngineContents contents, compiler::BackendPtr backend,
                         const DeviceSettings& settings, const Phase& parent) {
  // Engines on one GPU share their equal weights, which a refit must not overwrite.
  if (is_refittable(contents) && !backend->info().shares_host_memory)
    backend = compiler::open_private_backend(settings.device, settings.knobs);
  const auto engine = std::make_shared<const runtime::Engine>(std::move(contents), std::move(backend),
                                                              settings.tuning, parent);
  for (const compiler::TargetSection& section : engine->contents().sections) {
    if (settings.kernel_cache && section.target == engine->device().target)
      settings.kernel_cache->add(section);
  }
  return engine;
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
    const compiler::TargetSection known = cached_code(*backend, settings);
    const compiler::TargetSection& section = contents.sections.emplace_back(
        compiler::retarget(*contents.graph, sizes, *backend, settings.tuning, known, parent).section);
    if (settings.kernel_cache) settings.kernel_cache->add({section.target, {}, section.binaries});
  }
}

EngineContents contents_of(const Tensor& file, std::string_view source) {
  EngineContents contents = runtime::parse_engine(file, source);
  // A stored network's weights are read long after loading.
  if (!contents.graph && is_mapped(file)) return runtime::parse_engine(detached(file), source);
  finish_reading(file);
  return contents;
}

EnginePtr load(const std::function<Tensor()>& read, std::string_view source, DeviceSettings settings) {
  ProgressRelay relay(settings.progress);
  Phase phase(relay.monitor(), "load", 2);
  OpeningDevice device(settings.device, settings.knobs);
  EngineContents contents = contents_of(read(), source);
  device.wait(phase);
  settings = completed_by(contents, std::move(settings));
  compiler::BackendPtr backend = compiler::open_backend(settings.device, settings.knobs);
  phase.step();
  if (contents.graph && !has_section(contents, *backend) && !settings.describe_only) {
    log(LogLevel::Info, "{} holds no code for {}: making it now, and keeping it in the cache", source,
        backend->info().name);
  }
  const auto make = contents.graph ? engine_of_graph : engine_of_network;
  EnginePtr engine = make(std::move(contents), std::move(backend), settings, phase);
  phase.step();
  return engine;
}

}  // namespace

bool has_section(const EngineContents& contents, const Backend& backend) {
  return std::ranges::count(contents.sections, backend.info().target, &compiler::TargetSection::target) > 0;
}

EnginePtr engine_of_graph(EngineContents contents, compiler::BackendPtr backend,
                          const DeviceSettings& settings, const Phase& parent) {
  if (settings.describe_only && !has_section(contents, *backend))
    return std::make_shared<runtime::Engine>(std::move(contents), std::move(backend));
  if (settings.tuning.tiling_level > 0 && !has_section(contents, *backend)) {
    contents.sections.push_back(cached_code(*backend, settings));  // tilings are timed only from scratch
  } else if (settings.kernel_cache) {
    settings.kernel_cache->complete(section_for(*backend, contents));
  }
  return planned_engine(std::move(contents), std::move(backend), settings, parent);
}

EnginePtr engine_of_network(EngineContents contents, compiler::BackendPtr backend,
                            const DeviceSettings& settings, const Phase& parent) {
  const GraphSettings recorded = recorded_graph_settings(contents);
  std::optional<Graph> lowered;
  if (is_refittable(contents) && !is_stripped(contents))
    lowered = try_to_lower(stored_network(contents), recorded, parent);
  contents.graph = lowered ? make_portable(std::move(*lowered), recorded, parent) : nullptr;
  if (!contents.graph) return deferred_engine(std::move(contents), std::move(backend), settings);
  return engine_of_graph(std::move(contents), std::move(backend), settings, parent);
}

EnginePtr build_engine(const network::Network& source, const BuildSettings& settings) {
  ProgressRelay relay(settings.progress);
  Phase phase(relay.monitor(), "build", 3);
  OpeningDevice device(settings.device, settings.knobs);
  const network::Network network = settings.refittable ? network::with_constants_as_weights(source) : source;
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
    return deferred_engine(std::move(contents), std::move(backend), settings);
  }
  add_offline_sections(contents, settings, *backend, phase);
  contents.sections.push_back(cached_code(*backend, settings));
  EnginePtr engine = planned_engine(std::move(contents), std::move(backend), settings, phase);
  phase.step();
  return engine;
}

EnginePtr load_engine(const std::filesystem::path& path, const DeviceSettings& settings) {
  // The CPU packs a copy of nearly every weight, and would otherwise hold both.
  const auto read = [&] {
    return compiler::backend_name(settings.device) == "cpu" ? map_file(path) : read_file(path);
  };
  return load(read, path.string(), settings);
}

EnginePtr load_engine_bytes(std::string_view bytes, const DeviceSettings& settings) {
  return load([&] { return aligned_copy(bytes); }, "the serialised engine", settings);
}

Tensor aligned_copy(std::string_view bytes) {
  Tensor copy(DType::U8, {std::ssize(bytes)});
  std::ranges::copy(bytes, static_cast<char*>(copy.data()));
  return copy;
}

}  // namespace kiln::builder
