#include "passes/calibration/narrow_layers.h"

#include <algorithm>
#include <unordered_set>

#include "base/parallel.h"
#include "ir/layer_ops.h"
#include "ir/spread_blocks.h"
#include "passes/calibration/activations.h"
#include "passes/calibration/weights.h"
#include "passes/match.h"
#include "passes/precision/needs.h"
#include "passes/upsampling.h"

namespace kiln::passes {
namespace {

constexpr i64 kFourBitBlock = 64;

std::optional<TensorRange> measured_range(const RangeTable& ranges, const std::string& name, i64 channels) {
  const auto found = ranges.find(name);
  if (found == ranges.end() || found->second.limits.empty()) return std::nullopt;
  if (found->second.limits.size() == channels) return found->second;
  throw Error(fmt::format("the calibration cache gives '{}' {} channels, but it has {}", name,
                          found->second.limits.size(), channels),
              "the cache is of another model; calibrate again");
}

/// A layer may stand for several source layers, and another program's cache knows only those.
std::optional<TensorRange> input_range(const RangeTable& ranges, const WeightedLayer& layer) {
  std::optional<TensorRange> range = measured_range(ranges, layer.name, layer.inputs());
  if (range) return range;
  for (const std::string& source : layer.product->origin) {
    const auto found = ranges.find(source);
    if (found == ranges.end()) continue;
    range = range ? TensorRange{std::max(range->limit, found->second.limit)} : found->second;
  }
  if (range && range->limits.size() != layer.inputs()) range = TensorRange{range->limit};
  return range;
}

Value dequantized(Builder& b, Value codes, Value scales, DType dtype) {
  const Value zero = b.full(codes.shape(), 0, codes.dtype());
  return b.cast(b.emit(ops::kDequantize, {codes, b.broadcast_to(scales, codes.shape()), zero}).result(),
                dtype);
}

/// Weights can be summed only before they are rounded.
Graph with_fewer_taps(const Graph& graph, const Narrowing& narrowing) {
  std::unordered_set<const Node*> quantized;
  if (narrowing.needs_ranges() && !narrowing.prune) {
    for (const WeightedLayer& layer : narrowed_layers(graph, narrowing)) quantized.insert(layer.product);
  }
  return rewrite_once(graph, {[&](Rewriter& rw, const Node& node) {
                        return quantized.contains(&rw.original()) ? without_upsampling(rw, node) : Value();
                      }});
}

class Narrower {
 public:
  /// With `switched`, see with_switched_layers().
  Narrower(const Graph& graph, const Narrowing& narrowing, bool switched)
      : graph_(graph), narrowing_(narrowing), switched_(switched), activations_(code_type()) {
    for (const WeightedLayer& layer : narrowed_layers(graph, narrowing)) {
      positions_[layer.product] = std::ssize(plans_);
      plans_.push_back(
          {layer, narrowing.needs_ranges() ? input_range(narrowing.ranges, layer) : std::nullopt});
    }
    for_each_plan([&](Plan& plan) {
      plan.weights.emplace(plan.layer);
      if (narrowing.prune) plan.weights->prune();
      // A large model's weights need not all be held as floats at once.
      if (!plan.range) return round_weights(plan);
      plan.shares = plan.weights->input_shares();
    });
    request_codes();
    for_each_plan([&](Plan& plan) {
      if (plan.range) round_weights(plan);
    });
  }

  Graph run() {
    return rewrite_once(graph_, {[&](Rewriter& rw, const Node& node) { return rewritten(rw, node); }});
  }

 private:
  struct Plan {
    WeightedLayer layer;
    std::optional<TensorRange> range;  ///< none if the input stays as it is
    std::optional<LayerWeights> weights;
    std::vector<float> shares;
    std::optional<RoundedWeights> rounded;
    /// The layer reads its input's codes at this one scale, and its weights make up for each channel's own.
    float input_scale = 1;
  };

  DType code_type() const { return narrowing_.format == Quantization::Fp8 ? DType::F8E4M3 : DType::I8; }

  void for_each_plan(const std::function<void(Plan&)>& job) {
    parallel_jobs(std::ssize(plans_), [&](i64 i) { job(plans_[i]); });
  }

  /// Convolutions are bound by memory, so their residual streams are kept only as codes. A transformer's
  /// stays wide.
  void request_codes() {
    for (const auto& [layer, range, weights, shares, rounded, scale] : plans_) {
      if (!range) continue;
      const bool is_matrix = layer.product->is(ops::kMatmul);
      activations_.request(layer.input(), {*range, shares, !switched_ && !is_matrix, is_matrix});
      if (!layer.shortcut || switched_) continue;
      if (const auto result = measured_range(narrowing_.ranges, layer.shortcut_name(), layer.outputs()))
        activations_.request(layer.shortcut, {.range = *result, .for_all = true});
    }
    const Needs needs(graph_, true);
    for (const Port& output : graph_.outputs()) activations_.keep_wide(output.value);
    for (const auto& node : graph_.nodes()) {
      const bool chosen_wide = is_product(*node) && narrowing_.stays_wide(*node);
      for (const Value x : node->inputs) {
        if (chosen_wide || needs.is_exact(x)) activations_.keep_wide(x);
      }
    }
    activations_.choose_scales();
  }

  void round_weights(Plan& plan) const {
    const bool is_matrix = plan.layer.product->is(ops::kMatmul);
    if (plan.range) {
      std::vector<float> factors = activations_.scales(plan.layer.input());
      plan.input_scale = std::ranges::max(factors);
      for (float& factor : factors) factor /= plan.input_scale;
      plan.rounded = plan.weights->rounded(code_type(), factors, plan.range->means,
                                           activations_.shift(plan.layer.input()));
    } else if (is_matrix && narrowing_.format == Quantization::Int8Weights) {
      plan.rounded = plan.weights->rounded(DType::I8, {}, {}, 0);
    } else if (is_matrix && narrowing_.format == Quantization::Int4Weights) {
      plan.rounded = plan.weights->rounded_in_blocks(kFourBitBlock);
    }
    if (plan.rounded) plan.weights.reset();
  }

  Value weights_of(Builder& b, const Plan& plan) const {
    const DType dtype = plan.layer.weights().dtype();
    if (!plan.rounded) return b.constant(plan.weights->tensor().converted(dtype));
    const Value codes = b.constant(plan.rounded->codes);
    Value scales = b.constant(plan.rounded->scales);
    if (codes.dtype() == DType::I4) scales = spread_blocks(b, scales, 0, kFourBitBlock, codes.dim(0));
    return dequantized(b, codes, scales, dtype);
  }

  Value narrow_product(Rewriter& rw, const Node& node, const Plan& plan) {
    Value x = node.inputs[0];
    if (plan.range) {
      const Value codes = activations_.codes(rw, plan.layer.input());
      x = dequantized(rw, codes, rw.scalar(plan.input_scale, DType::F32), x.dtype());
    }
    const Value y = rw.emit(*node.op, {x, weights_of(rw, plan)}, node.attrs).result();
    if (!plan.rounded || plan.rounded->lost_means.empty()) return y;
    Extents shape(y.rank(), 1);
    shape[1] = plan.layer.outputs();
    const std::vector<float>& lost = plan.rounded->lost_means;
    return rw.add(y, rw.constant(Tensor::of(y.dtype(), shape, {lost.begin(), lost.end()})));
  }

  Value rewritten(Rewriter& rw, const Node& node) {
    const Node& old = rw.original();
    if (const auto found = positions_.find(&old); found != positions_.end()) {
      const Value narrow = narrow_product(rw, node, plans_[found->second]);
      if (!switched_) return narrow;
      if (!switches_) switches_ = rw.input(kSwitches, {DType::Bool, {std::ssize(plans_)}});
      return rw.select(rw.slice_axis(switches_, 0, found->second, 1), narrow, node.result());
    }
    if (node.types.size() != 1 || node.op->op_class == OpClass::Control) return {};
    std::vector<Value> operands = node.inputs;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (const Value stand_in = activations_.stand_in(rw, old.inputs[i])) operands[i] = stand_in;
    }
    return operands == node.inputs ? Value() : rw.emit(*node.op, operands, node.attrs).result();
  }

  const Graph& graph_;
  const Narrowing& narrowing_;
  bool switched_;
  std::vector<Plan> plans_;
  std::unordered_map<const Node*, i64> positions_;
  CodedActivations activations_;
  Value switches_;
};

}  // namespace

std::vector<WeightedLayer> narrowed_layers(const Graph& graph, const Narrowing& narrowing) {
  std::vector<WeightedLayer> layers = weighted_layers(graph);
  std::erase_if(layers, [&](const WeightedLayer& layer) {
    if (narrowing.stays_wide(*layer.product)) return true;
    if (narrowing.prune) return false;
    return narrowing.needs_ranges() ? !input_range(narrowing.ranges, layer)
                                    : !layer.product->is(ops::kMatmul);
  });
  return layers;
}

Graph narrow_layers(const Graph& graph, const Narrowing& narrowing) {
  return Narrower(with_fewer_taps(graph, narrowing), narrowing, false).run();
}

Graph with_switched_layers(const Graph& graph, const Narrowing& narrowing) {
  return Narrower(with_fewer_taps(graph, narrowing), narrowing, true).run();
}

}  // namespace kiln::passes
