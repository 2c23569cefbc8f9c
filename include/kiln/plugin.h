// Custom operators. A layer whose operator kiln does not know runs the plugin of that name.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/device.h"

namespace kiln {

class Dim;

/// A size that may depend on those of the engine's inputs.
class SymbolicSize {
 public:
  SymbolicSize(std::int64_t extent = 0);
  explicit SymbolicSize(const Dim& dim);

  /// None if it varies.
  std::optional<std::int64_t> constant() const;
  const Dim& dim() const { return *dim_; }

 private:
  std::shared_ptr<const Dim> dim_;
};

SymbolicSize operator+(const SymbolicSize& a, const SymbolicSize& b);
SymbolicSize operator-(const SymbolicSize& a, const SymbolicSize& b);
SymbolicSize operator*(const SymbolicSize& a, const SymbolicSize& b);
/// Rounds down. Throws Error for a divisor of 0.
SymbolicSize operator/(const SymbolicSize& a, const SymbolicSize& b);
SymbolicSize lesser(const SymbolicSize& a, const SymbolicSize& b);
SymbolicSize greater(const SymbolicSize& a, const SymbolicSize& b);

struct ValueType {
  DType dtype = DType::F32;
  std::vector<SymbolicSize> shape;
  /// For an output with sizes that depend on data: by axis, the position of another output, a scalar integer,
  /// that gives the size. `shape` then has the most, and the code writes the true shape densely from the
  /// start.
  std::map<int, int> counts;
};

/// The layer's attributes, which the engine stores. Numbers and lists of them are i64 and f32 tensors.
using PluginFields = std::map<std::string, std::variant<std::string, Tensor>>;

/// One run of a layer. Inputs have the types that the model gives them, whatever the engine's precision.
struct PluginCall {
  std::vector<DeviceTensor> inputs, outputs;
  const PluginFields& fields;
  /// For CUDA code: the stream on which to queue its work.
  void* stream = nullptr;
};

/// Many threads may call its functions at once. They report a failure by throwing.
struct Plugin {
  std::string name;  ///< the operator's, in any domain
  /// A layer asks for one by its attribute plugin_version.
  std::string version = "1";
  /// The attributes that a layer may have.
  std::vector<std::string> fields;
  /// The types and shapes of the outputs.
  std::function<std::vector<ValueType>(const std::vector<ValueType>& inputs, const PluginFields&)> infer;
  /// At least one is needed. With only `cpu`, an engine on a GPU waits and copies through the host.
  std::function<void(const PluginCall&)> cpu, cuda;
};

/// An engine holds no plugin's code: whoever builds or loads it registers the plugin first. Throws Error if
/// the name and version are taken.
void register_plugin(Plugin plugin);
/// Contexts that have run the plugin keep it. False if there was none.
bool unregister_plugin(const std::string& name, const std::string& version = "1");

/// Calls the library's kiln_register_plugins(), once however often it is loaded.
void load_plugin_library(const std::filesystem::path& path);

struct PluginInfo {
  std::string name, version;
  std::vector<std::string> fields;
};

/// The built-in ones, and then the registered.
std::vector<PluginInfo> list_plugins();

}  // namespace kiln

/// What a plugin library defines.
extern "C" void kiln_register_plugins();
