#pragma once

#include "api/engine_state.h"
#include "kiln/engine.h"
#include "kiln/kernel_cache.h"
#include "kiln/network.h"

namespace kiln {

/// Sets the caller's metadata apart from the other settings that an engine records.
inline constexpr std::string_view kMetadataPrefix = "metadata.";

/// The way between the public classes and what they wrap.
struct Access {
  static const network::Network& contents(const Network& network) { return *network.contents_; }
  static Network wrap(network::Network contents);

  static runtime::EnginePtr contents(const Engine& engine) { return engine.state_->current(); }
  static EngineState& state(const Engine& engine) { return *engine.state_; }
  /// `settings` are those with which it was built or loaded.
  static Engine wrap(const runtime::EnginePtr& engine, const builder::DeviceSettings& settings) {
    return {std::make_shared<EngineState>(engine, settings),
            Device(engine->shared_backend(), settings.device)};
  }

  static const std::shared_ptr<builder::KernelStore>& contents(const KernelCache& cache) {
    return cache.store_;
  }
};

}  // namespace kiln
