#include "builder/deferred.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "builder/portable.h"
#include "builder/ports.h"
#include "builder/settings_record.h"
#include "network/serialize.h"

namespace kiln::builder {
namespace {

/// Each holds a copy of the weights on the device.
constexpr std::size_t kMostVariants = 16;

class NetworkSpecializer : public runtime::Specializer {
 public:
  NetworkSpecializer(const runtime::EngineContents& contents, compiler::BackendPtr backend,
                     DeviceSettings device)
      : network_(network::deserialize(contents.deferred.bytes, contents.deferred.tensors)),
        settings_(recorded_graph_settings(contents)),
        blank_(contents),
        backend_(std::move(backend)),
        device_(std::move(device)) {
    device_.progress = nullptr;
    device_.describe_only = false;
    blank_.deferred = {};
  }

  std::vector<PortInfo> inputs() const override { return describe(network_.inputs); }
  std::vector<PortInfo> outputs() const override { return describe(network_.outputs); }

  runtime::EnginePtr engine_for(const runtime::NamedTensors& inputs) const override {
    const std::scoped_lock lock(mutex_);
    const auto fitting = std::ranges::find_if(
        variants_, [&](const Variant& variant) { return variant.assumptions.hold_for(inputs); });
    if (fitting != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, fitting);
    } else {
      variants_.push_front(build_for(inputs));
      if (variants_.size() > kMostVariants) variants_.pop_back();
    }
    return variants_.front().engine;
  }

 private:
  struct Variant {
    network::Assumptions assumptions;
    runtime::EnginePtr engine;
  };

  std::vector<PortInfo> describe(const std::vector<network::Declaration>& declarations) const {
    std::vector<PortInfo> ports = declared_ports(declarations);
    for (PortInfo& port : ports) {
      if (port.dtype == DType::F32) port.dtype = settings_.io_type.value_or(DType::F32);
      std::ranges::replace(port.size_names, std::string(), std::string("?"));
    }
    return ports;
  }

  Variant build_for(const runtime::NamedTensors& inputs) const {
    const compiler::Phase phase(ProgressMonitor(), "specialise", 0);
    network::Specialized specialized = network::lower_for(network_, lower_options(settings_), inputs);
    runtime::EngineContents contents = blank_;
    contents.graph = make_portable(std::move(specialized.graph), settings_, phase);
    return {std::move(specialized.assumptions),
            engine_of_graph(std::move(contents), backend_, device_, phase)};
  }

  network::Network network_;
  GraphSettings settings_;
  runtime::EngineContents blank_;  ///< what the contents of all variants have in common
  compiler::BackendPtr backend_;
  DeviceSettings device_;
  mutable std::mutex mutex_;
  mutable std::list<Variant> variants_;  ///< the latest first
};

}  // namespace

runtime::EnginePtr deferred_engine(runtime::EngineContents contents, compiler::BackendPtr backend,
                                   const DeviceSettings& settings) {
  auto specializer = std::make_shared<NetworkSpecializer>(contents, backend, settings);
  return std::make_shared<runtime::Engine>(std::move(contents), std::move(backend), std::move(specializer));
}

}  // namespace kiln::builder
