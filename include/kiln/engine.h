#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/device.h"
#include "kiln/info.h"
#include "kiln/io_format.h"
#include "kiln/profile.h"

namespace kiln {

class EngineState;

/// Host tensors by the name of the input.
using Inputs = std::map<std::string, Tensor>;

/// A network made ready for one device. Copies share it, on any number of threads. Only a refit changes it.
class Engine {
 public:
  const std::string& name() const;
  const Device& device() const { return device_; }
  /// How it was built: "precision", "level" and so on.
  const std::map<std::string, std::string>& settings() const;
  /// What BuilderConfig::metadata held.
  std::map<std::string, std::string> metadata() const;
  /// The devices for which it holds tuned code. It runs on any other too, once load() has tuned it there.
  std::vector<std::string> targets() const;

  const std::vector<PortInfo>& inputs() const;
  const std::vector<PortInfo>& outputs() const;
  /// For an unknown name these throw an Error that suggests the nearest.
  const PortInfo& input(std::string_view name) const;
  const PortInfo& output(std::string_view name) const;

  /// Of an input or output. It is the same in every profile.
  PortFormat format(std::string_view name) const;
  /// The integer inputs whose values decide sizes.
  std::vector<std::string> size_inputs() const;

  const std::vector<Profile>& profiles() const;
  /// The shape that an input is tuned for: its `opt` in that profile, or else a guess that the model accepts.
  Extents typical_shape(std::string_view input, int profile = 0) const;
  /// For an input whose values index tables, such as token ids: the length of the shortest.
  std::optional<std::int64_t> index_limit(std::string_view input) const;
  /// `value` in the type that the input takes. Floats convert to floats and integers to integers; throws
  /// Error for any other pair, and if an integer would change or a float would overflow.
  Tensor convert_input(std::string_view input, const Tensor& value) const;

  /// The kernels after fusion, in the order in which they run.
  std::vector<LayerInfo> layers() const;
  /// The most of them that run side by side, each on a stream of the engine's CUDA graph.
  int stream_count() const;
  std::size_t weight_bytes() const;
  /// The memory that a context needs for intermediate values at a profile's largest shapes.
  std::size_t arena_bytes(int profile = 0) const;

  /// False if its weights were left out, or if it was loaded only to be described.
  bool can_run() const;
  /// Whether the model can be compiled only once inputs are known, since they decide a rank, an axis or the
  /// length of a sequence. Such an engine has no layers, and runs only through Context::run().
  bool is_deferred() const;
  /// The engine that runs these inputs: this one, unless it is deferred. It may lack those of the inputs
  /// whose values it assumes.
  Engine specialized_for(const Inputs& inputs) const;

  /// The file is written whole or not at all.
  void save(const std::filesystem::path& path) const;
  /// The file's bytes, as a u8 tensor.
  Tensor serialize() const;

 private:
  friend struct Access;
  Engine(std::shared_ptr<EngineState> state, Device device);

  std::shared_ptr<EngineState> state_;
  Device device_;
};

}  // namespace kiln
