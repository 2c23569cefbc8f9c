#include "passes/calibration/activations.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "ir/layer_ops.h"
#include "passes/match.h"
#include "passes/quantized/coded.h"

namespace kiln::passes {
namespace {

/// At 1 each channel fills its codes, and the weights of the large channels crowd out the others. At 0 the
/// weights are even, and the small channels get few codes.
constexpr float kSmoothing = 0.5F;
/// A channel that stayed below this share of the tensor's limit may well exceed it on other inputs.
constexpr float kLeastShare = 1.0F / 32;
/// The samples seldom hold a channel's greatest value.
constexpr float kHeadroom = 1.1F;
/// No result of a GELU is further below 0. Adding this frees the sign's bit.
constexpr float kGeluDip = 0.17F;
/// FP8 keeps its digits over a wide range, so room for greater values costs nothing.
constexpr float kFp8TopCode = 448.0F / 4;

bool is_never_negative(Value x, int steps = 8) {
  const Node& node = *x.node;
  const auto operand = [&](Value input) { return steps > 0 && is_never_negative(input, steps - 1); };
  if (const std::optional<double> number = splat(x)) return *number >= 0;
  if (node.is(ops::kMax)) return operand(node.inputs[1]) || operand(node.inputs[0]);
  if (node.is(ops::kPool) ||
      (node.is(ops::kResize) && node.inputs.size() == 1 && node.attrs.text("mode") != "cubic"))
    return operand(node.inputs[0]);
  if (node.op->op_class == OpClass::View || node.is(ops::kMin) || node.is(ops::kMul) || node.is(ops::kAdd))
    return std::ranges::all_of(node.inputs, operand);
  return node.is(ops::kSigmoid) || node.is(ops::kAbs) || node.is(ops::kSoftmax) || node.is(ops::kSoftplus);
}

/// Whether every element of the operands is also one of the result.
bool keeps_all_elements(const Node& node) {
  return node.op->op_class == OpClass::View && !node.is(ops::kSlice);
}

}  // namespace

std::vector<CodedActivations::Channels> CodedActivations::sources_of(const Channels& x) {
  const Node& node = *x.value.node;
  if (!picks_elements(node)) return {};
  const Value from = node.inputs[0];
  if (node.is(ops::kTranspose)) return {{from, static_cast<int>(node.attrs.integers("perm")[x.axis])}};
  if (node.is(ops::kReshape)) {
    const std::optional<int> axis = axis_after_reshape(x.value.shape(), x.axis, from.shape());
    return axis ? std::vector<Channels>{{from, *axis}} : std::vector<Channels>{};
  }
  if (node.is(ops::kConcat)) {
    std::vector<Channels> parts;
    for (const Value part : node.inputs) {
      if (node.attrs.integer("axis") != x.axis || !part.dim(x.axis).is_static() || part.dim(x.axis) == 0)
        return {};
      parts.push_back({part, x.axis});
    }
    return parts;
  }
  bool passes = from.dim(x.axis) == x.value.dim(x.axis);
  if (node.is(ops::kSlice)) {
    passes = from.size() * x.value.dim(x.axis) == x.value.size() * from.dim(x.axis) &&
             from.dim(x.axis).is_static() && node.attrs.dims("starts")[x.axis].is_static() &&
             node.attrs.dims("steps")[x.axis] == 1;
  } else if (node.is(ops::kPad)) {
    passes = passes && splat(node.inputs[1]) == 0;
  } else if (!node.is(ops::kBroadcast)) {
    passes = passes && x.axis == 1 &&
             (node.is(ops::kPool) || node.attrs.dims("numerators")[1] == node.attrs.dims("denominators")[1]);
  }
  return passes ? std::vector<Channels>{{from, x.axis}} : std::vector<Channels>{};
}

template <class Visit>
void CodedActivations::for_each_source_channel(Store& store, const Visit& visit) {
  i64 channel = -store.first;
  for (Store* source : store.sources) {
    for (i64 c = 0; c < source->limits.size(); ++c, ++channel) {
      if (channel >= 0 && channel < store.limits.size()) visit(channel, *source, c);
    }
  }
}

CodedActivations::Store& CodedActivations::store_for(const Channels& x) {
  const auto [entry, added] = stores_.try_emplace(key_of(x), x);
  Store& store = entry->second;
  if (!added) return store;
  store.limits = store.shares = store.scales = std::vector<float>(x.value.dim(x.axis).value());
  for (const Channels& source : sources_of(x)) store.sources.push_back(&store_for(source));
  if (!store.sources.empty() && x.value.made_by(ops::kSlice))
    store.first = x.value.node->attrs.dims("starts")[x.axis].value();
  return store;
}

void CodedActivations::request(Value x, const Request& request) {
  Store& store = store_for({x, 1});
  const std::vector<float>& limits = request.range.limits;
  // Without limits for the channels there is nothing to trade.
  const bool trades = !request.shares.empty() && !limits.empty();
  for (std::size_t c = 0; c < store.limits.size(); ++c) {
    store.limits[c] = std::max(store.limits[c], limits.empty() ? request.range.limit : limits[c] * kHeadroom);
    store.shares[c] = std::max(store.shares[c], trades ? request.shares[c] : 1);
  }
  store.for_all = store.for_all || request.for_all;
  store.takes_shift = store.takes_shift && request.takes_shift;
}

void CodedActivations::pass_requests_to_sources() {
  for (Store& store : stores_ | std::views::values | std::views::reverse) {
    for_each_source_channel(store, [&](i64 channel, Store& source, i64 c) {
      source.limits[c] = std::max(source.limits[c], store.limits[channel]);
      source.shares[c] = std::max(source.shares[c], store.shares[channel]);
    });
    const Node& node = *store.place.value.node;
    for (Store* source : store.sources) {
      // The limits hold only for the elements that were seen.
      source->for_all = source->for_all || (store.for_all && keeps_all_elements(node));
      source->takes_shift = source->takes_shift && store.takes_shift && node.inputs.size() == 1;
    }
  }
}

void CodedActivations::choose_signs() {
  for (Store& store : stores_ | std::views::values) {
    const Value x = store.place.value;
    if (dtype_ == DType::I8 && store.takes_shift && x.made_by(ops::kGelu)) {
      store.shift = kGeluDip;
      for (float& limit : store.limits) limit += kGeluDip;
    }
    store.is_signed = store.sources.empty() && store.shift == 0 && !is_never_negative(x);
  }
  // The parts of a concat have one type.
  for (bool changed = true; std::exchange(changed, false);) {
    for (auto& [key, store] : stores_) {
      for (Store* source : store.sources) {
        changed = changed || source->is_signed != store.is_signed;
        source->is_signed = store.is_signed = source->is_signed || store.is_signed;
      }
    }
  }
}

void CodedActivations::choose_own_scales(Store& store) const {
  constexpr float kLeastLimit = 0x1p-40F;
  const float greatest = std::ranges::max(store.limits);
  const float whole = greatest < kLeastLimit ? 1 : greatest;
  if (dtype_ == DType::F8E4M3) {
    std::ranges::fill(store.scales, whole / kFp8TopCode);
    return;
  }
  float stretch = 0;
  for (std::size_t c = 0; c < store.scales.size(); ++c) {
    const float limit = std::max(store.limits[c], whole * kLeastShare);
    store.scales[c] =
        std::pow(limit, kSmoothing) / std::pow(std::max(store.shares[c], kLeastShare), 1 - kSmoothing);
    stretch = std::max(stretch, limit / store.scales[c]);
  }
  for (float& scale : store.scales) scale = std::min(scale * stretch, whole) / (store.is_signed ? 127 : 255);
}

void CodedActivations::choose_scales() {
  pass_requests_to_sources();
  choose_signs();
  for (Store& store : stores_ | std::views::values) {
    if (store.sources.empty()) choose_own_scales(store);
    if (!store.sources.empty()) store.shift = store.sources[0]->shift;
    for_each_source_channel(
        store, [&](i64 channel, Store& source, i64 c) { store.scales[channel] = source.scales[c]; });
    if (store.for_all && !viewed(store.place.value).node->inputs.empty())
      stand_ins_[store.place.value] = &store;
  }
  for (const Value x : wide_) stand_ins_.erase(x);
}

DType CodedActivations::dtype_of(const Store& store) const {
  return dtype_ == DType::I8 && !store.is_signed ? DType::U8 : dtype_;
}

Value CodedActivations::scaled(Rewriter& rw, const OpDef& op, Value x, const Store& store) const {
  const bool uniform = std::ranges::min(store.scales) == std::ranges::max(store.scales);
  Extents shape(x.rank(), 1);
  if (!uniform) shape[store.place.axis] = std::ssize(store.scales);
  const Tensor scales(DType::F32, shape);
  std::copy_n(store.scales.begin(), scales.size(), scales.elements<float>().begin());
  const Attrs attrs = &op == &ops::kQuantize ? Attrs{{"saturate", true}} : Attrs{};
  return rw
      .emit(op, {x, stretch(rw, rw.constant(scales), x.shape()), rw.full(x.shape(), 0, dtype_of(store))},
            attrs)
      .result();
}

Value CodedActivations::codes(Rewriter& rw, Store& store) {
  if (store.codes) return store.codes;
  const Node& node = *store.place.value.node;
  std::vector<Value> operands;
  for (Store* source : store.sources) operands.push_back(codes(rw, *source));
  const Builder::Scope scope(rw, node.origin);
  if (operands.empty()) {
    const Value x = rw.rewritten(store.place.value);
    return store.codes = scaled(rw, ops::kQuantize, store.shift == 0 ? x : rw.add(x, store.shift), store);
  }
  if (node.is(ops::kPad)) operands.push_back(rw.scalar(0, dtype_of(store)));
  return store.codes = rw.emit(*node.op, operands, node.attrs).result();
}

Value CodedActivations::stand_in(Rewriter& rw, Value x) {
  const auto found = stand_ins_.find(x);
  if (found == stand_ins_.end()) return {};
  return rw.cast(scaled(rw, ops::kDequantize, codes(rw, *found->second), *found->second), x.dtype());
}

}  // namespace kiln::passes
