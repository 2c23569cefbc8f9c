// The one opaque op, and the registry of the code that it calls.
#pragma once

#include "ir/builder.h"
#include "kiln/plugin.h"

namespace kiln {

namespace ops {
/// (x...) {plugin, version, dtype0, shape0, ..., name0, field0, ...}: whatever the registered plugin of that
/// name and version computes, given the fields nameN = fieldN.
extern const OpDef kPlugin;
}  // namespace ops

using PluginPtr = std::shared_ptr<const Plugin>;

std::vector<PluginPtr> registered_plugins();
/// Throws an Error with the remedy if it is not registered.
PluginPtr plugin_named(const std::string& name, const std::string& version);

std::vector<ValueType> infer_outputs(const Plugin& plugin, const std::vector<Value>& inputs,
                                     const PluginFields& fields);
/// The results have the largest shapes that `outputs` allow.
std::vector<Value> call_plugin(Builder& b, const Plugin& plugin, std::vector<Value> inputs,
                               const PluginFields& fields, const std::vector<ValueType>& outputs);

/// A plugin node with its code.
class PluginLayer {
 public:
  explicit PluginLayer(const Node& node);

  bool has_cuda_code() const { return plugin_->cuda != nullptr; }
  std::vector<Tensor> run_on_host(const std::vector<Tensor>& inputs, const Bindings& sizes) const;
  void run(bool on_gpu, std::vector<DeviceTensor> inputs, std::vector<DeviceTensor> outputs,
           void* stream = nullptr) const;

 private:
  const Node& node_;
  PluginPtr plugin_;
  PluginFields fields_;
};

}  // namespace kiln
