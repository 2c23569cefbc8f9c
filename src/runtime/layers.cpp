#include "runtime/layers.h"

#include <algorithm>
#include <map>

#include "ir/ops.h"

namespace kiln::runtime {

bool is_layer(const compiler::Plan::StepRef& step) {
  return !(step.step().control && step.step().control->is(ops::kCheck));
}

LayerInfo describe_layer(const compiler::Plan::StepRef& step, const Bindings& sizes) {
  if (const Node* control = step.step().control)
    return {.op = std::string(control->op->name), .origins = control->origin};
  const Region& region = step.step().region;
  const Node* anchor = region.anchor;
  return {.op = std::string(anchor ? anchor->op->name : "map"),
          .tactic = step.plan().winner_for(sizes).name,
          .origins = region.origin,
          .flops = region.flops(sizes),
          .bytes = region.bytes(sizes),
          .dtype = anchor ? anchor->inputs.front().dtype()
                          : std::ranges::find_if(region.buffers, &RegionBuffer::written)->dtype,
          .shape = evaluate(anchor ? anchor->types.front().shape : region.epilogue.shape, sizes)};
}

std::vector<LayerInfo> describe_layers(const compiler::Plan& plan, const Shape& symbols,
                                       const Bindings& sizes) {
  std::vector<LayerInfo> layers;
  std::map<std::pair<const compiler::GraphPlan*, int>, std::vector<int>> writers;
  for (const compiler::Plan::StepRef& ref : plan.steps) {
    const Step& step = ref.step();
    if (!is_layer(ref)) continue;
    Bindings own_sizes = ref.graph->typical;
    for (const Dim& symbol : symbols) own_sizes.set(symbol, symbol.evaluate(sizes));
    LayerInfo layer = describe_layer(ref, own_sizes);
    for (std::size_t i = 0; i < step.buffers.size(); ++i) {
      std::vector<int>& earlier = writers[{ref.graph, step.buffers[i]}];
      const bool read = step.control ? i < step.control->inputs.size() : step.region.buffers[i].read;
      if (read) layer.sources.insert(layer.sources.end(), earlier.begin(), earlier.end());
      if (step.control ? !read : step.region.buffers[i].written)
        earlier.push_back(static_cast<int>(layers.size()));
    }
    std::ranges::sort(layer.sources);
    layer.sources.erase(std::ranges::unique(layer.sources).begin(), layer.sources.end());
    layers.push_back(std::move(layer));
  }
  return layers;
}

double floor_seconds(const LayerInfo& layer, const DeviceInfo& device) {
  const double flops = bits_of(layer.dtype) <= 16 ? device.narrow_flops : device.f32_flops;
  return std::max(flops > 0 ? layer.flops / flops : 0,
                  device.bytes_per_second > 0 ? layer.bytes / device.bytes_per_second : 0);
}

}  // namespace kiln::runtime
