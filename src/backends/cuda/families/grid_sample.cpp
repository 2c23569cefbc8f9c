// Grid sampling runs as one map. The lanes of a vector are channels, and share their positions; stored apart,
// the positions and weights would take a kernel each.
#include "backends/cuda/family.h"
#include "ir/layer_ops.h"

namespace kiln::cuda {
namespace {

/// With more taps, the work is too much for one kernel.
bool takes(const Node& node, const Target& /*target*/) {
  return !node.attrs.flag("per_channel") && node.attrs.text("mode") != "cubic" && node.inputs[0].rank() <= 4;
}

/// No family takes the new node, so it is expanded.
std::optional<Value> sample_per_channel(passes::Rewriter& rw, const Node& node, const Target& /*target*/) {
  return rw.emit(*node.op, node.inputs, node.attrs.with({"per_channel", true})).result();
}

const FamilyRegistration kGridSamples({.op = &ops::kGridSample,
                                       .takes = takes,
                                       .rules = {sample_per_channel}});

}  // namespace
}  // namespace kiln::cuda
