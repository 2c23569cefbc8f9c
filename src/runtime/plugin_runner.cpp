#include "runtime/plugin_runner.h"

#include "ir/plugin_op.h"

namespace kiln::runtime {
namespace {

i64 byte_count(const DeviceTensor& tensor) {
  return static_cast<i64>(Tensor(tensor.dtype, tensor.shape, nullptr).bytes());
}

class PluginRunner : public ControlRunner {
 public:
  PluginRunner(const Node& node, Workspace& workspace) : node_(node), layer_(node), workspace_(workspace) {}

  void run(Bindings& sizes, std::span<void* const> operands, const PlaceResult& place) override {
    std::vector<DeviceTensor> inputs, outputs;
    for (const Value input : node_.inputs) {
      inputs.push_back({input.dtype(), evaluate(input.shape(), sizes), operands[inputs.size()]});
    }
    for (const Value result : node_.results()) {
      DeviceTensor& output = outputs.emplace_back(result.dtype(), evaluate(result.shape(), sizes));
      output.data = place(result.index, byte_count(output), 0);
    }
    if (!workspace_.is_on_gpu()) {
      workspace_.wait();
      layer_.run(false, std::move(inputs), std::move(outputs));
    } else if (layer_.has_cuda_code()) {
      layer_.run(true, std::move(inputs), std::move(outputs), workspace_.shared_stream());
    } else {
      run_through_host(inputs, outputs, sizes);
    }
  }

 private:
  void run_through_host(const std::vector<DeviceTensor>& inputs, const std::vector<DeviceTensor>& outputs,
                        const Bindings& sizes) {
    workspace_.wait();  // refuses a stream that is being captured before any host memory is in use
    std::vector<Tensor> given;
    for (const DeviceTensor& input : inputs) {
      workspace_.copy(given.emplace_back(input.dtype, input.shape).data(), input.data, byte_count(input));
    }
    workspace_.wait();
    const std::vector<Tensor> results = layer_.run_on_host(given, sizes);
    for (std::size_t i = 0; i < results.size(); ++i)
      workspace_.copy(outputs[i].data, results[i].data(), byte_count(outputs[i]));
    workspace_.wait();
  }

  const Node& node_;
  PluginLayer layer_;
  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<ControlRunner> make_plugin_runner(const Node& node, Workspace& workspace) {
  return std::make_unique<PluginRunner>(node, workspace);
}

void require_plugins(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kPlugin)) plugin_named(node->attrs.text("plugin"), node->attrs.text("version"));
    for (const auto& [name, value] : node->attrs.entries()) {
      if (const auto* nested = std::get_if<GraphPtr>(&value)) require_plugins(**nested);
    }
  }
}

}  // namespace kiln::runtime
