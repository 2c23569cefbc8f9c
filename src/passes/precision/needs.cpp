#include "passes/precision/needs.h"

#include <algorithm>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "passes/match.h"

namespace kiln::passes {
namespace {

constexpr i64 kMostColours = 4;
constexpr i64 kLeastSpectrumTaps = 128;

bool at_most(const Dim& size, i64 limit) { return size.bounds().high <= limit; }

bool converts_colours(const Node& product) {
  if (product.is(ops::kAttention) || product_depth(product) > kMostColours) return false;
  const Value result = product.result();
  if (!product.is(ops::kMatmul)) return at_most(result.dim(1), kMostColours);
  // Colours are the columns, or else the rows of a fixed matrix. A batch of few rows is no such thing.
  return at_most(result.dim(-1), kMostColours) ||
         (at_most(result.dim(-2), kMostColours) && viewed(product.inputs[0]).made_by(ops::kConstant));
}

/// Long filters over one channel of sound. Its quiet bands lie below the rounding errors of its loud ones.
bool takes_spectrum(const Node& product) {
  if (!product.is(ops::kConv) || product.inputs[0].rank() != 3) return false;
  return product.inputs[0].dim(1) == 1 && product_depth(product) >= kLeastSpectrumTaps;
}

/// What a speech model gives its vocoder: the input of the first layer to stretch a sequence whose length the
/// model chose itself. Errors there add up to a shift of the waveform's phase. Null if there is none.
Value speech_latent(const Graph& graph) {
  Shape chosen;
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kBind)) std::ranges::copy(node->attrs.dims("defines"), std::back_inserter(chosen));
    if (!node->is(ops::kConvTranspose) || node->result().rank() != 3) continue;
    const Value x = node->inputs[0];
    if (std::ranges::any_of(chosen, [&](const Dim& size) { return x.dim(2).uses(size); })) return x;
  }
  return {};
}

/// Whether a small change of the operand makes a small change of the result, unlike one that compares or
/// ranks.
bool is_arithmetic(const Node& node, int operand) {
  if (node.is(ops::kGather)) return operand == 0;
  return (can_retype(node) || node.is(ops::kRecurrent)) && node.inputs[operand].dtype() != DType::Bool;
}

/// A sum that holds an input of the graph may hold a mask of -3.4e38.
bool may_add_mask(Value scores) {
  return scores.made_by(ops::kAdd) &&
         std::ranges::any_of(scores.node->inputs, [](Value x) { return viewed(x).made_by(ops::kInput); });
}

}  // namespace

bool can_retype(const Node& node) {
  switch (node.op->op_class) {
    case OpClass::Source:
    case OpClass::Sort:
    case OpClass::Control: return false;
    case OpClass::Named:
      return is_product(node) || node.is(ops::kPool) || node.is(ops::kSoftmax) || node.is(ops::kNormalize) ||
             node.is(ops::kResize) || node.is(ops::kGridSample);
    default: return !node.is(ops::kBitcast);
  }
}

bool has_own_type(const Node& node, int operand) {
  return node.is(ops::kAttention) ? operand == 3
                                  : (node.is(ops::kResize) || node.is(ops::kGridSample)) && operand == 1;
}

i64 product_depth(const Node& product) {
  const Value w = product.inputs[1];
  if (product.is(ops::kMatmul)) return w.dim(-2).bounds().high;
  if (product.is(ops::kAttention)) return max(w.dim(2), w.dim(3)).bounds().high;
  const Dim channels = product.inputs[0].dim(1) / product.attrs.integer("groups");
  return (channels * kiln::product(std::span(w.shape()).subspan(2))).bounds().high;
}

Needs::Needs(const Graph& graph, bool wide_outputs) {
  for (const auto& [name, value] : graph.outputs()) {
    if (!wide_outputs || is_half(value.dtype())) before_product_.insert(value.node);
  }
  if (const Value latent = speech_latent(graph)) fragile_.insert(latent);
  visit(graph);
}

bool Needs::is_delicate(const Node& product) const {
  return converts_colours(product) || takes_spectrum(product) || is_fragile(product) ||
         (is_exact(product.result()) && product_depth(product) <= kMostShallowDepth);
}

bool Needs::is_fragile(const Node& node) const {
  return std::ranges::any_of(node.results(), [&](Value result) { return fragile_.contains(result); });
}

bool Needs::needs_exact(const Node& node, int operand) const {
  if (node.is(ops::kQuantize) && operand == 0 && bits_of(node.types[0].dtype) <= 8) return false;
  if (!can_retype(node) || has_own_type(node, operand)) return true;
  if (is_product(node)) return is_delicate(node);
  if (node.is(ops::kSoftmax)) return may_add_mask(node.inputs[0]);
  if (node.is(ops::kNormalize)) return false;
  switch (node.op->scalar) {
    case ScalarOp::Sin:
    case ScalarOp::Cos:
    case ScalarOp::Tan:
    case ScalarOp::Floor:
    case ScalarOp::Ceil:
    case ScalarOp::Round:
    case ScalarOp::Rem: return true;
    case ScalarOp::Equal:
    case ScalarOp::Less:
    case ScalarOp::LessEqual:
      // As in x == max(x), which would fail if one side were rounded and the other not.
      return node.is(ops::kEqual) || !viewed(node.inputs[1 - operand]).made_by(ops::kConstant);
    case ScalarOp::Cast: return is_integer(node.types[0].dtype) || is_exact(node.result());
    default: return is_exact(node.result());
  }
}

void Needs::visit(const Graph& graph) {
  for (std::size_t id = graph.nodes().size(); id-- > 0;) {
    const Node& node = *graph.nodes()[id];
    if (node.op->op_class == OpClass::Control) {
      visit_control(node);
      continue;
    }
    for (int operand = 0; const Value input : node.inputs) {
      const bool fragile = is_fragile(node) && is_arithmetic(node, operand);
      if (fragile) fragile_.insert(input);
      if (is_float(input.dtype()) && (fragile || needs_exact(node, operand))) exact_.insert(input);
      if (is_product(node) || !is_tail(node)) before_product_.insert(input.node);
      ++operand;
    }
  }
}

void Needs::visit_control(const Node& node) {
  if (node.is(ops::kBind)) fragile_.insert(node.inputs[0]);
  for (const auto& [name, attr] : node.attrs.entries()) {
    const auto* nested = std::get_if<GraphPtr>(&attr);
    if (!nested) continue;
    // Results and operands line up with the last outputs and inputs. What a loop carries may be a running
    // sum.
    const std::vector<Port>& outputs = (*nested)->outputs();
    const i64 carried = node.is(ops::kLoop) ? node.attrs.integer("carried") : 0;
    for (const Value result : node.results()) {
      if (is_exact(result) || result.index < carried) {
        exact_.insert(outputs[outputs.size() - node.types.size() + result.index].value);
      }
    }
    visit(**nested);
    for (std::size_t i = 0; const Port& input : (*nested)->inputs()) {
      if (is_exact(input.value)) exact_.insert(node.inputs[i + 1]);
      ++i;
    }
  }
}

}  // namespace kiln::passes
