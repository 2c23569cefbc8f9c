// Grid sampling and resizing run as maps. Their families only choose the form of the definition: a node that
// has its flag is expanded, unless blend_rows.cpp takes it.
#include "backends/cuda/family.h"
#include "ir/layer_ops.h"

namespace kiln::cuda {
namespace {

/// With more taps, the work is too much for one kernel.
bool takes_grid_sample(const Node& node, const Target& /*target*/) {
  return !node.attrs.flag("per_channel") && node.attrs.text("mode") != "cubic" && node.inputs[0].rank() <= 4;
}

/// The lanes of a vector are channels, and share their positions; stored apart, the positions and weights
/// would take a kernel each.
std::optional<Value> sample_per_channel(passes::Rewriter& rw, const Node& node, const Target& /*target*/) {
  return rw.emit(*node.op, node.inputs, node.attrs.with({"per_channel", true})).result();
}

bool takes_resize(const Node& node, const Target& /*target*/) { return !node.attrs.flag("by_phase"); }

/// Loads, not bytes, limit a resize that looks its positions up.
std::optional<Value> resize_by_phase(passes::Rewriter& rw, const Node& node, const Target& /*target*/) {
  return rw.emit(*node.op, node.inputs, node.attrs.with({"by_phase", true})).result();
}

const FamilyRegistration kGridSamples({.op = &ops::kGridSample,
                                       .takes = takes_grid_sample,
                                       .rules = {sample_per_channel}});
const FamilyRegistration kResizes({.op = &ops::kResize, .takes = takes_resize, .rules = {resize_by_phase}});

}  // namespace
}  // namespace kiln::cuda
