#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/progress.h"
#include "compiler/tune_settings.h"
#include "kiln/info.h"
#include "runtime/engine_file.h"

namespace kiln::compiler {
struct Plan;
}

namespace kiln::runtime {

class Engine;
using EnginePtr = std::shared_ptr<const Engine>;
using NamedTensors = std::map<std::string, Tensor>;

/// For some of the graph's ports.
std::vector<PortInfo> describe_ports(const Graph& graph, const std::vector<Port>& ports);

/// Builds the engines that stand in for one with a deferred network. Thread-safe.
class Specializer {
 public:
  virtual ~Specializer() = default;
  /// As the network declares them.
  virtual std::vector<PortInfo> inputs() const = 0;
  virtual std::vector<PortInfo> outputs() const = 0;
  /// It may lack those of the inputs whose values it assumes.
  virtual EnginePtr engine_for(const NamedTensors& inputs) const = 0;
};

/// A network made ready for one device. It is immutable, and shared by contexts on any number of threads.
class Engine {
 public:
  /// One that has no plan: it can be described and saved, but cannot run.
  Engine(EngineContents contents, compiler::BackendPtr backend);
  /// Uses the section of `contents` that suits the back end; what that lacks is tuned and compiled.
  Engine(EngineContents contents, compiler::BackendPtr backend, const compiler::TuneSettings& tuning,
         const compiler::Phase& progress);
  Engine(EngineContents contents, compiler::BackendPtr backend,
         std::shared_ptr<const Specializer> specializer);

  /// An engine with the contents of `other` and this one's plan, whose weights on the device it overwrites.
  /// Null, with nothing changed, on the CPU and unless the two plans differ only in their weights.
  EnginePtr overwritten_by(const Engine& other) const;

  /// What a saved engine holds: the section for this device too.
  const EngineContents& contents() const { return contents_; }
  const Backend& backend() const { return *backend_; }
  const compiler::BackendPtr& shared_backend() const { return backend_; }
  const DeviceInfo& device() const { return backend_->info(); }

  const std::vector<PortInfo>& inputs() const { return inputs_; }
  const std::vector<PortInfo>& outputs() const { return outputs_; }
  /// Throw an Error that lists the names there are.
  int input_index(std::string_view name) const;

  /// An engine without profiles has an empty one at 0.
  Profile profile(int index) const;
  /// The shape that an input is tuned for: its `opt` in that profile, or else a guess that the graph accepts.
  Extents typical_shape(int input, int profile = 0) const;
  std::vector<LayerInfo> layers() const;
  /// The most kernels that run side by side.
  int stream_count() const;
  /// The bytes of weights that the graph holds.
  std::size_t weight_bytes() const;
  /// The arena that a context needs at a profile's largest shapes, or at the typical ones of an input that
  /// has no range.
  std::size_t arena_bytes(int profile = 0) const;

  /// Null unless the network is deferred. Then only Context::run() works, and graph() and plan() throw.
  const Specializer* specializer() const { return specializer_.get(); }
  const Graph& graph() const;
  bool has_plan() const { return plan_ != nullptr; }
  const compiler::Plan& plan() const;

 private:
  EngineContents contents_;
  compiler::BackendPtr backend_;
  std::shared_ptr<const Specializer> specializer_;
  std::shared_ptr<const compiler::Plan> plan_;
  std::vector<PortInfo> inputs_;
  std::vector<PortInfo> outputs_;
};

}  // namespace kiln::runtime
