// Rebuilds a graph with the types that Needs and Ranges allow. Casts go where a reader wants another type.
#include <algorithm>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/precision/needs.h"
#include "passes/precision/ranges.h"
#include "passes/rewriter.h"

namespace kiln::passes {
namespace {

constexpr double kLeastTf32Flops = 1e7;

bool is_chosen_by_kiln(DType dtype) { return dtype == DType::F32 || is_half(dtype); }

using Overrides = std::unordered_map<const Node*, DType>;

Overrides find_overrides(const Graph& graph, const std::vector<LayerPrecision>& layers) {
  Overrides overrides;
  for (const auto& [pattern, dtype] : layers) {
    require(is_chosen_by_kiln(dtype), "the precision of '{}' must be f32, f16 or bf16, not {}", pattern,
            dtype);
    bool found = false;
    for_each_graph(graph, [&](const Graph& each) {
      for (const auto& node : each.nodes()) {
        if (!matches(pattern, node->origin)) continue;
        overrides[node.get()] = dtype;
        found = true;
      }
    });
    if (!found) {
      throw Error(fmt::format("no layer matches '{}'", pattern),
                  "`kiln inspect` lists the layers; * matches any text");
    }
  }
  return overrides;
}

/// The type whose range every narrowed value has to fit.
DType narrowest(const PrecisionOptions& options) {
  DType dtype = options.dtype;
  for (const LayerPrecision& layer : options.layers) dtype = std::min(dtype, layer.dtype);
  return dtype;
}

double most(const Dim& size) { return static_cast<double>(size.bounds().high); }

bool is_large(const Node& product) {
  double flops = 2 * static_cast<double>(product_depth(product));
  // Each input of a transposed convolution, not each result, meets every tap.
  const Value counted = product.is(ops::kConvTranspose) ? product.inputs[0] : product.result();
  for (int axis = 0; axis < counted.rank(); ++axis)
    flops *= most((axis == 1 ? product.result() : counted).dim(axis));
  return product_depth(product) > kMostShallowDepth && flops >= kLeastTf32Flops;
}

/// A single step feeds its state back through the caller, for any number of runs.
bool has_large_steps(const Node& recurrent) {
  const Value projected = recurrent.inputs[0];
  const Dim& hidden = recurrent.inputs[1].dim(1);
  return projected.dim(0) != 1 && most(hidden) > kMostShallowDepth &&
         2 * most(projected.dim(1)) * most(projected.dim(2)) * most(hidden) >= kLeastTf32Flops;
}

class Retyper {
 public:
  Retyper(const Graph& graph, const PrecisionOptions& options)
      : options_(options),
        overrides_(find_overrides(graph, options.layers)),
        needs_(graph, !is_half(options.io_type.value_or(DType::F32))),
        ranges_(graph, narrowest(options),
                [this](const Node& node) { return override_of(node) == DType::F32; }) {}

  /// `io_type` replaces f32 in the inputs and outputs.
  Graph rebuild(const Graph& old, DType io_type) {
    const auto port_type = [&](Value port) { return port.dtype() == DType::F32 ? io_type : port.dtype(); };
    Graph graph;
    Builder b(graph);
    for (const auto& node : old.nodes()) {
      const Builder::Scope scope(b, *node);
      if (node->is(ops::kInput)) {
        moved_[node->result()] =
            b.input(node->attrs.text("name"), {port_type(node->result()), node->types[0].shape});
      } else if (!can_retype(*node) || ranges_.is_constant(*node)) {
        keep_types(b, *node);
      } else {
        moved_[node->result()] = retyped(b, *node);
      }
    }
    for (const auto& [name, value] : old.outputs())
      b.output(name, converted(b, *value.node, value, port_type(value)));
    graph.remove_dead_nodes();
    return graph;
  }

 private:
  std::optional<DType> override_of(const Node& node) const {
    const auto found = overrides_.find(&node);
    return found == overrides_.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_delicate(const Node& product) const {
    return needs_.is_delicate(product) || ranges_.of(product.inputs[0]) == Range::Position ||
           ranges_.of(product.inputs[1]) == Range::Position;
  }

  bool must_be_wide(const Node& node, DType declared) const {
    if (is_product(node)) return is_delicate(node) || ranges_.of_operands(node) >= Range::Position;
    if (needs_.is_exact(node.result()) || (declared == DType::F32 && needs_.is_tail(node))) return true;
    return ranges_.of_operands(node) != Range::Plain || ranges_.of(node.result()) != Range::Plain;
  }

  /// The type in which the node takes operands that the model declares as `declared`.
  DType working_type(const Node& node, DType declared) const {
    if (!is_chosen_by_kiln(declared)) return declared;
    if (const std::optional<DType> forced = override_of(node)) {
      const auto overflows = [&](Value x) { return ranges_.is_fixed(x) && ranges_.of(x) == Range::Huge; };
      return std::ranges::any_of(node.inputs, overflows) ? DType::F32 : *forced;
    }
    if (must_be_wide(node, declared)) return DType::F32;
    if (gives_bool(node.op->scalar)) {  // nothing is gained by narrowing what is only compared
      for (const Value x : node.inputs) {
        if (needs_.is_exact(x) && !ranges_.is_fixed(x)) return DType::F32;
        if (!ranges_.is_fixed(x) && moved_.at(x).dtype() == DType::F32) return DType::F32;
      }
    }
    return declared == DType::F32 ? options_.dtype : declared;
  }

  /// What the value `old` has become, as `dtype`.
  Value converted(Builder& b, const Node& reader, Value old, DType dtype) const {
    const Value x = moved_.at(old);
    // A cast after the broadcast is never folded, so a bias or a scalar keeps all its digits. Layers share
    // it.
    const bool broadcast = x.made_by(ops::kBroadcast) != nullptr;
    const bool after = broadcast && reader.op->op_class == OpClass::Elementwise && ranges_.is_fixed(old);
    const Builder::Scope scope(b, after ? Origin() : reader.origin, dtype != old.dtype());
    if (after || !broadcast) return b.cast(x, dtype);
    return stretch(b, b.cast(unbroadcast(x), dtype), x.shape());
  }

  void keep_types(Builder& b, const Node& node) {
    std::vector<Value> operands;
    for (const Value x : node.inputs) operands.push_back(converted(b, node, x, x.dtype()));
    Attrs attrs = node.attrs;
    for (const auto& [name, attr] : node.attrs.entries()) {
      if (const auto* nested = std::get_if<GraphPtr>(&attr)) {
        attrs.set({name, GraphPtr(std::make_shared<Graph>(rebuild(**nested, DType::F32)))});
      }
    }
    if (node.is(ops::kRecurrent) && node.types[0].dtype == DType::F32 && options_.tf32 &&
        has_large_steps(node) && !needs_.is_fragile(node) && !override_of(node)) {
      attrs.set({"tf32", true});
    }
    const Node& copy = b.emit(*node.op, std::move(operands), std::move(attrs));
    for (const Value result : node.results()) moved_[result] = copy.result(result.index);
  }

  Value retyped_cast(Builder& b, const Node& node) const {
    const DType declared = node.types[0].dtype;
    DType dtype = declared == DType::F32 ? working_type(node, declared) : declared;
    if (is_half(declared) && ranges_.of(node.result()) == Range::Statistic) dtype = DType::F32;
    const Builder::Scope scope(b, node.origin, node.narrowed || dtype != declared);
    return b.cast(moved_.at(node.inputs[0]), dtype);
  }

  Value retyped(Builder& b, const Node& node) const {
    if (node.is(ops::kBroadcast)) return stretch(b, moved_.at(node.inputs[0]), node.types[0].shape);
    if (node.is(ops::kCast)) return retyped_cast(b, node);
    const DType declared = node.inputs[node.is(ops::kSelect) ? 1 : 0].dtype();
    const DType dtype = working_type(node, declared);
    std::vector<Value> operands;
    for (int i = 0; const Value x : node.inputs) {
      DType wanted = x.dtype() == declared ? dtype : x.dtype();
      if (has_own_type(node, i++)) wanted = std::max(x.dtype(), moved_.at(x).dtype());
      operands.push_back(converted(b, node, x, wanted));
    }
    Attrs attrs = node.attrs;
    if (attrs.has("dtype") && attrs.dtype("dtype") == declared && is_chosen_by_kiln(declared)) {
      attrs.set({"dtype", needs_.is_exact(node.result()) ? DType::F32 : dtype});
    }
    if (is_product(node) && dtype == DType::F32 && options_.tf32 && is_large(node) && !is_delicate(node) &&
        !override_of(node)) {
      attrs.set({"tf32", true});
    }
    const Builder::Scope scope(b, node.origin, node.narrowed || dtype != declared);
    return b.emit(*node.op, std::move(operands), std::move(attrs)).result();
  }

  const PrecisionOptions& options_;
  Overrides overrides_;
  Needs needs_;
  Ranges ranges_;
  std::unordered_map<Value, Value> moved_;
};

}  // namespace

Graph assign_precision(const Graph& graph, const PrecisionOptions& options) {
  const DType io_type = options.io_type.value_or(DType::F32);
  for (const DType dtype : {options.dtype, io_type}) {
    require(is_chosen_by_kiln(dtype), "the precision must be f32, f16 or bf16, not {}", dtype);
  }
  return Retyper(graph, options).rebuild(graph, io_type);
}

}  // namespace kiln::passes
