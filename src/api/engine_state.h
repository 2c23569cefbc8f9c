#pragma once

#include <atomic>
#include <mutex>

#include "builder/build.h"

namespace kiln {

/// What the copies of an Engine share. A runtime::Engine never changes, so a refit puts another in its place.
class EngineState {
 public:
  /// What callers are given references to. Only the refit that gives an engine its missing weights changes
  /// it.
  struct Description {
    std::string name;
    std::map<std::string, std::string> settings;
    std::vector<Profile> profiles;
    std::vector<PortInfo> inputs, outputs;
    bool lacks_weights = false;
  };

  EngineState(runtime::EnginePtr engine, builder::DeviceSettings settings);

  runtime::EnginePtr current() const { return current_.load(); }
  const Description& description() const { return description_; }
  /// Those with which it was built or loaded.
  const builder::DeviceSettings& settings() const { return settings_; }
  /// Counts the refits, so that contexts can tell cheaply that there has been one.
  int version() const { return version_; }

  void refit(const std::map<std::string, Tensor>& weights);

 private:
  std::atomic<runtime::EnginePtr> current_;
  std::atomic<int> version_ = 0;
  Description description_;
  builder::DeviceSettings settings_;
  std::mutex refitting_;
};

}  // namespace kiln
