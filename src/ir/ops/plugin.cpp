#include <mutex>

#include "ir/ops/infer.h"
#include "ir/plugin_op.h"

namespace kiln {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, PluginPtr> plugins;
};

// Never destroyed, since the code that a plugin holds may be gone by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::string numbered(std::string_view name, std::size_t index) { return fmt::format("{}{}", name, index); }

/// Whatever a plugin throws reaches the caller as an Error that names it.
template <class Work>
auto in_plugin(const Plugin& plugin, const Work& work) {
  try {
    return work();
  } catch (const std::exception& failure) {
    fail("plugin '{}': {}", plugin.name, failure.what());
  }
}

std::vector<DeviceTensor> in_place(const std::vector<Tensor>& tensors) {
  std::vector<DeviceTensor> views;
  for (const Tensor& tensor : tensors) views.push_back({tensor.dtype(), tensor.shape(), tensor.data()});
  return views;
}

std::vector<Type> infer_plugin(const Node& node) {
  node.attrs.text("plugin");
  node.attrs.text("version");
  std::vector<Type> types;
  for (std::size_t i = 0; node.attrs.has(numbered("dtype", i)); ++i) {
    types.push_back({node.attrs.dtype(numbered("dtype", i)), node.attrs.dims(numbered("shape", i))});
    for (const Dim& size : types.back().shape)
      require(size.bounds().high >= 0, "a size of {} is negative", size);
  }
  require(!types.empty(), "a plugin needs an output");
  return types;
}

}  // namespace

namespace ops {
const OpDef kPlugin{"plugin", OpClass::Control, infer_plugin};
const OpRegistration kPlugins{&kPlugin};
}  // namespace ops

SymbolicSize::SymbolicSize(std::int64_t extent) : SymbolicSize(Dim(extent)) {}
SymbolicSize::SymbolicSize(const Dim& dim) : dim_(std::make_shared<Dim>(dim)) {}

std::optional<std::int64_t> SymbolicSize::constant() const {
  return dim_->is_static() ? std::optional(dim_->value()) : std::nullopt;
}

SymbolicSize operator+(const SymbolicSize& a, const SymbolicSize& b) {
  return SymbolicSize(a.dim() + b.dim());
}
SymbolicSize operator-(const SymbolicSize& a, const SymbolicSize& b) {
  return SymbolicSize(a.dim() - b.dim());
}
SymbolicSize operator*(const SymbolicSize& a, const SymbolicSize& b) {
  return SymbolicSize(a.dim() * b.dim());
}
SymbolicSize operator/(const SymbolicSize& a, const SymbolicSize& b) {
  require(b.constant() != 0, "a size is divided by 0");
  return SymbolicSize(a.dim() / b.dim());
}
SymbolicSize lesser(const SymbolicSize& a, const SymbolicSize& b) {
  return SymbolicSize(min(a.dim(), b.dim()));
}
SymbolicSize greater(const SymbolicSize& a, const SymbolicSize& b) {
  return SymbolicSize(max(a.dim(), b.dim()));
}

void register_plugin(Plugin plugin) {
  require(!plugin.name.empty() && plugin.infer && (plugin.cpu || plugin.cuda),
          "plugin '{}' needs a name, a shape function, and code for the CPU or for CUDA", plugin.name);
  const auto shared = std::make_shared<const Plugin>(std::move(plugin));
  const std::scoped_lock lock(registry().mutex);
  require(registry().plugins.try_emplace({shared->name, shared->version}, shared).second,
          "version {} of plugin '{}' is registered already", shared->version, shared->name);
}

bool unregister_plugin(const std::string& name, const std::string& version) {
  std::unique_lock lock(registry().mutex);
  const auto removed = registry().plugins.extract({name, version});
  lock.unlock();  // its destructor is the user's code
  return !removed.empty();
}

std::vector<PluginPtr> registered_plugins() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<PluginPtr> plugins;
  for (const auto& [key, plugin] : registry().plugins) plugins.push_back(plugin);
  return plugins;
}

PluginPtr plugin_named(const std::string& name, const std::string& version) {
  for (const PluginPtr& plugin : registered_plugins()) {
    if (plugin->name == name && plugin->version == version) return plugin;
  }
  throw Error(fmt::format("version {} of plugin '{}' is not registered", version, name),
              "register it, or load its library, first");
}

std::vector<ValueType> infer_outputs(const Plugin& plugin, const std::vector<Value>& inputs,
                                     const PluginFields& fields) {
  std::vector<ValueType> types;
  for (const Value input : inputs) {
    types.push_back({input.dtype(), std::vector<SymbolicSize>(input.shape().begin(), input.shape().end())});
  }
  return in_plugin(plugin, [&] { return plugin.infer(types, fields); });
}

std::vector<Value> call_plugin(Builder& b, const Plugin& plugin, std::vector<Value> inputs,
                               const PluginFields& fields, const std::vector<ValueType>& outputs) {
  Attrs attrs{{"plugin", plugin.name}, {"version", plugin.version}};
  for (std::size_t i = 0; const ValueType& type : outputs) {
    Shape shape;
    for (const SymbolicSize& size : type.shape) {
      b.check(is_less_equal(0, size.dim()), "an output would have a size of {}", {size.dim()});
      shape.push_back(size.dim());
    }
    attrs.set({numbered("dtype", i), type.dtype});
    attrs.set({numbered("shape", i++), std::move(shape)});
  }
  for (std::size_t i = 0; const auto& [name, field] : fields) {
    attrs.set({numbered("name", i), name});
    attrs.set({numbered("field", i++), std::visit([](const auto& value) { return Attr(value); }, field)});
  }
  return b.emit(ops::kPlugin, std::move(inputs), std::move(attrs)).results();
}

PluginLayer::PluginLayer(const Node& node)
    : node_(node), plugin_(plugin_named(node.attrs.text("plugin"), node.attrs.text("version"))) {
  for (const auto& [key, value] : node.attrs.entries()) {
    if (!key.starts_with("field")) continue;
    auto& field = fields_[node.attrs.text("name" + key.substr(std::string_view("field").size()))];
    if (std::holds_alternative<Tensor>(value)) {
      field = node.attrs.tensor(key);
    } else {
      field = node.attrs.text(key);
    }
  }
}

std::vector<Tensor> PluginLayer::run_on_host(const std::vector<Tensor>& inputs, const Bindings& sizes) const {
  std::vector<Tensor> outputs;
  for (const Type& type : node_.types) outputs.emplace_back(type.dtype, evaluate(type.shape, sizes));
  run(false, in_place(inputs), in_place(outputs));
  return outputs;
}

void PluginLayer::run(bool on_gpu, std::vector<DeviceTensor> inputs, std::vector<DeviceTensor> outputs,
                      void* stream) const {
  const auto& code = on_gpu ? plugin_->cuda : plugin_->cpu;
  require(code != nullptr, "plugin '{}' has no code for {}", plugin_->name, on_gpu ? "CUDA" : "the CPU");
  in_plugin(*plugin_, [&] { code({std::move(inputs), std::move(outputs), fields_, stream}); });
}

}  // namespace kiln
