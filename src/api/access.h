#pragma once

#include "kiln/engine.h"
#include "kiln/network.h"
#include "runtime/engine.h"

namespace kiln {

/// Sets the caller's metadata apart from the other settings that an engine records.
inline constexpr std::string_view kMetadataPrefix = "metadata.";

/// The way between the public classes and what they wrap.
struct Access {
  static const network::Network& contents(const Network& network) { return *network.contents_; }
  static Network wrap(network::Network contents);
  static const runtime::EnginePtr& contents(const Engine& engine) { return engine.engine_; }

  /// `device` is the request by which the engine's back end was opened.
  static Engine wrap(const runtime::EnginePtr& engine, const std::string& device) {
    return {engine, Device(std::shared_ptr<const Backend>(engine, &engine->backend()), device)};
  }
};

}  // namespace kiln
