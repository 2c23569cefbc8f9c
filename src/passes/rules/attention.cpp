// Attention is a product, then scales, biases and masks in any order, then a softmax and another product.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

constexpr int kMostSteps = 12;
/// Adding any score to a number this far down leaves it as it is.
constexpr double kAbsorbing = -1e30;
/// A score this far down gets no weight, unless its whole row is as low.
constexpr double kNegligible = -1e4;
/// It stays so when divided by the root of any head size, but not by much more.
constexpr double kLeastScaleOfFill = 1.0 / 32;

/// Whether the node only regroups the rows of its operand, or changes its float type.
bool keeps_rows(const Node& node) {
  if (node.is(ops::kCast)) return uncast(node.result()) != node.result();
  return node.is(ops::kReshape) && node.inputs[0].rank() > 0 && node.result().rank() > 0 &&
         node.inputs[0].dim(-1) == node.result().dim(-1);
}

/// The factor for each head or query by which the node scales a product, as cosine attention does; or null.
Value factor_of_queries(const Node& node) {
  if (!node.is(ops::kMul) || !node.inputs[0].made_by(ops::kMatmul) || splat(node.inputs[1])) return {};
  const Value factor = unbroadcast(node.inputs[1]);
  return factor.dim(-1) == 1 ? factor : Value();
}

struct Step {
  const Node* node;
  int scores;  ///< which operand carries them
};

/// Appends the steps that lead from a product to `value`, first to last, and returns the product. Scores that
/// anything else reads have to exist, so they end the search.
const Node* find_scores(const Rewriter& rw, Value value, std::vector<Step>& steps, int budget = kMostSteps) {
  const Node& node = *value.node;
  if (rw.uses(value) != 1 || budget == 0) return nullptr;
  if (node.is(ops::kMatmul)) return &node;
  std::vector<int> operands;
  if (keeps_rows(node) || node.is(ops::kSub) || scaling(value).base || factor_of_queries(node))
    operands = {0};
  if (node.is(ops::kAdd)) operands = {0, 1};
  if (node.is(ops::kSelect)) {
    for (const int filled : {1, 2}) {
      if (splat(node.inputs[filled]).value_or(0) <= kNegligible) operands = {3 - filled};
    }
  }
  for (const int operand : operands) {
    if (const Node* product = find_scores(rw, node.inputs[operand], steps, budget - 1)) {
      steps.push_back({&node, operand});
      return product;
    }
  }
  return nullptr;
}

/// scale * q k' + bias, where the bias may be null.
struct Scores {
  double scale = 1;
  Value bias;
};

std::optional<Scores> trace_scores(Rewriter& rw, const std::vector<Step>& steps, const Shape& shape,
                                   DType wide) {
  const auto is_term = [](const Step& step) {
    return step.node->is(ops::kAdd) || step.node->is(ops::kSub) || step.node->is(ops::kSelect);
  };
  Scores scores;
  Value& bias = scores.bias;
  double lowered_fill = -std::numeric_limits<double>::infinity();
  for (const auto& [node, side] : steps) {
    if (node->is(ops::kAdd) || node->is(ops::kSub)) {
      Value term = rw.reshape(node->inputs[1 - side], shape);
      if (node->is(ops::kSub)) term = rw.neg(term);
      bias = bias ? rw.add(rw.cast(bias, wide), rw.cast(term, wide)) : term;
    } else if (node->is(ops::kSelect)) {
      // A select forgets the score, and a bias does that only if it absorbs it. In a row that is masked
      // throughout, lowering the fill is harmless only if no other term tells the keys apart.
      const double fill = *splat(node->inputs[3 - side]);
      if (wide != DType::F32 || (fill > kAbsorbing && std::ranges::count_if(steps, is_term) > 1)) return {};
      if (fill > kAbsorbing) lowered_fill = fill;
      const Value kept = bias ? rw.cast(bias, wide) : rw.full(shape, 0, wide);
      const Value filled = rw.full(shape, std::min(fill, kAbsorbing), wide);
      bias =
          rw.select(rw.reshape(node->inputs[0], shape), side == 1 ? kept : filled, side == 1 ? filled : kept);
    } else if (const Scaled scaled = scaling(node->result()); scaled.base) {
      if (scaled.factor < 0) return {};
      scores.scale *= scaled.factor;
      lowered_fill *= scaled.factor;
      if (bias) bias = rw.mul(rw.cast(bias, wide), scaled.factor);
    }
  }
  if (lowered_fill > kNegligible * kLeastScaleOfFill) return {};
  return scores;
}

/// [batch, heads, queries, keys]. Where the model folds batch and heads together, it parts them as its
/// operands had them.
Shape scores_shape(const Node& first_product, const std::vector<Step>& steps) {
  const Value scores = first_product.result();
  const Dim matrices = product(std::span(scores.shape()).first(scores.rank() - 2));
  std::vector<Value> candidates{scores, operand_of(first_product.inputs[0], ops::kReshape)};
  for (const auto& [node, side] : steps) {
    candidates.push_back(node->result());
    for (const Value input : node->inputs) candidates.push_back(operand_of(input, ops::kReshape));
  }
  for (const Value value : candidates) {
    if (value && value.rank() == 4 && value.dim(0) * value.dim(1) == matrices) {
      return {value.dim(0), value.dim(1), scores.dim(-2), scores.dim(-1)};
    }
  }
  if (scores.rank() < 4) return {matrices, 1, scores.dim(-2), scores.dim(-1)};
  return {product(std::span(scores.shape()).first(scores.rank() - 3)), scores.dim(-3), scores.dim(-2),
          scores.dim(-1)};
}

Replacement recognise_attention(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMatmul)) return {};
  const Value v = node.inputs[1];
  if (!is_float(v.dtype()) || bits_of(v.dtype()) < 16 || node.types[0].dtype != v.dtype()) return {};
  Value weights = node.inputs[0];
  bool guarded = false;
  int readers = 1;
  for (int step = 0; step < kMostSteps && rw.uses(weights) == readers && !weights.made_by(ops::kSoftmax);
       ++step) {
    const Node& maker = *weights.node;
    const bool guard = maker.is(ops::kSelect) &&
                       operand_of(maker.inputs[0], ops::kIsNan) == maker.inputs[2] &&
                       splat(maker.inputs[1]) == 0;
    if (!guard && !keeps_rows(maker)) return {};
    guarded = guarded || guard;
    readers = guard ? 2 : 1;
    weights = maker.inputs[guard ? 2 : 0];
  }
  const Node* softmax = weights.made_by(ops::kSoftmax);
  if (!softmax || rw.uses(weights) != readers || softmax->attrs.integer("axis") != weights.rank() - 1)
    return {};

  std::vector<Step> steps;
  const Node* first = find_scores(rw, softmax->inputs[0], steps);
  if (!first || first->result().dim(-2) != node.result().dim(-2)) return {};
  Value q = uncast(first->inputs[0]).dtype() == v.dtype() ? uncast(first->inputs[0]) : first->inputs[0];
  const Value keys =
      uncast(first->inputs[1]).dtype() == v.dtype() ? uncast(first->inputs[1]) : first->inputs[1];
  const Shape shape = scores_shape(*first, steps);
  if (q.dtype() != v.dtype() || keys.dtype() != v.dtype() || shape[1] == 0 ||
      product(shape) != node.inputs[0].size()) {
    return {};
  }
  if (const Value factor = steps.empty() ? Value() : factor_of_queries(*steps[0].node)) {
    if (factor.dtype() != q.dtype()) return {};
    q = rw.mul(q, stretch(rw, factor, q.shape()));
  }
  const std::optional<Scores> scores = trace_scores(rw, steps, shape, compute_type(v.dtype()));
  if (!scores) return {};

  const auto by_head = [&](Value x) { return rw.reshape(x, {shape[0], shape[1], x.dim(-2), x.dim(-1)}); };
  std::vector<Value> operands{by_head(q), rw.transpose(by_head(keys), {0, 1, 3, 2}), by_head(v)};
  if (scores->bias) operands.push_back(scores->bias);
  Attrs attrs{{"scale", scores->scale}};
  if (guarded) attrs.set({"zero_masked_rows", true});
  return rw.reshape(rw.emit(ops::kAttention, operands, attrs).result(), node.types[0].shape);
}

/// The same views of `value` without a positive scale that comes before them. The base is null if there is
/// none.
Scaled without_scale(Rewriter& rw, Value value, int budget = kMostSteps) {
  if (const Scaled scaled = scaling(value); scaled.base && scaled.factor > 0) return scaled;
  const Node& view = *value.node;
  if (budget == 0 || viewed(value) == value) return {};
  const Scaled inner = without_scale(rw, view.inputs[0], budget - 1);
  return inner.base ? Scaled{rw.copy(view, {inner.base}).result(), inner.factor} : Scaled();
}

Replacement absorb_operand_scale(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kAttention)) return {};
  for (const int operand : {0, 1}) {
    const auto [base, factor] = without_scale(rw, node.inputs[operand]);
    if (!base) continue;
    std::vector<Value> operands = node.inputs;
    operands[operand] = base;
    return rw.emit(ops::kAttention, operands, node.attrs.with({"scale", node.attrs.real("scale") * factor}))
        .result();
  }
  return {};
}

/// The distinct heads, if x[b, h, n, d] holds each of them several times in a row.
Value distinct_heads(Rewriter& rw, Value x) {
  const Value wide = x.made_by(ops::kReshape) ? x.node->inputs[0] : x;
  const Value source = operand_of(wide, ops::kBroadcast);
  if (!source) return {};
  // The one repeated axis must lie between the heads and what each head holds.
  Shape repeated = source.shape();
  const int axis = static_cast<int>(std::ranges::mismatch(repeated, wide.shape()).in1 - repeated.begin());
  if (axis == repeated.size() || repeated[axis] != 1) return {};
  const Dim repeats = repeated[axis] = wide.dim(axis);
  if (repeated != wide.shape() || repeats.bounds().low < 1 || !proves_multiple(x.dim(1), repeats)) return {};
  if (product(std::span(repeated).subspan(axis + 1)) != x.dim(2) * x.dim(3) || x.size() == 0) return {};
  return rw.reshape(source, {x.dim(0), x.dim(1) / repeats, x.dim(2), x.dim(3)});
}

Replacement share_repeated_heads(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kAttention)) return {};
  std::vector<Value> operands = node.inputs;
  for (const int operand : {1, 2}) operands[operand] = distinct_heads(rw, operands[operand]);
  if (!operands[1] || !operands[2] || operands[1].dim(1) != operands[2].dim(1)) return {};
  return rw.emit(ops::kAttention, operands, node.attrs).result();
}

Replacement drop_zero_bias(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kAttention) || node.inputs.size() < 4 || splat(node.inputs[3]) != 0) return {};
  return rw.emit(ops::kAttention, {node.inputs.begin(), node.inputs.end() - 1}, node.attrs).result();
}

}  // namespace

Rules attention_rules() {
  return {recognise_attention, absorb_operand_scale, share_repeated_heads, drop_zero_bias};
}

}  // namespace kiln::passes
