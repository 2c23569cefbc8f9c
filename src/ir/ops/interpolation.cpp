#include "ir/ops/interpolation.h"

namespace kiln::ops {
namespace {

Value near_cubic(Builder& b, Value d, double a) {
  return b.add(b.mul(b.mul(b.sub(b.mul(d, a + 2), a + 3), d), d), 1);
}

Value far_cubic(Builder& b, Value d, double a) {
  return b.mul(b.sub(b.mul(b.add(b.mul(b.sub(d, 5), d), 8), d), 4), a);
}

void add_corners(Builder& b, Value x, const std::vector<std::vector<Tap>>& axes, std::vector<Value>& indices,
                 Value weight, Value& total) {
  if (indices.size() == axes.size()) {
    Value term = b.gather(x, indices);
    if (weight) term = b.mul(b.cast(term, weight.dtype()), weight);
    total = total ? b.add(total, term) : term;
    return;
  }
  for (const Tap& tap : axes[indices.size()]) {
    indices.push_back(tap.index);
    const Value combined = weight && tap.weight ? b.mul(weight, tap.weight) : weight ? weight : tap.weight;
    add_corners(b, x, axes, indices, combined, total);
    indices.pop_back();
  }
}

}  // namespace

Value filter_weight(Builder& b, std::string_view mode, Value distance, double cubic_a) {
  if (mode == "linear") return b.max(b.sub(1, distance), 0);
  const Value far = b.select(b.less(distance, 2), far_cubic(b, distance, cubic_a), 0);
  return b.select(b.less_equal(distance, 1), near_cubic(b, distance, cubic_a), far);
}

std::vector<Tap> taps_around(Builder& b, std::string_view mode, Value position, double cubic_a) {
  const Value below = b.floor(position);
  const Value past = b.sub(position, below);
  if (mode == "linear") return {{below, b.sub(1, past)}, {b.add(below, 1), past}};
  return {{b.sub(below, 1), far_cubic(b, b.add(past, 1), cubic_a)},
          {below, near_cubic(b, past, cubic_a)},
          {b.add(below, 1), near_cubic(b, b.sub(1, past), cubic_a)},
          {b.add(below, 2), far_cubic(b, b.sub(2, past), cubic_a)}};
}

Value clamped_index(Builder& b, Value whole, const Dim& size) {
  return b.clamp(b.cast(whole, DType::I64), 0, size - 1);
}

Value weighted_sum(Builder& b, Value x, const std::vector<std::vector<Tap>>& axes) {
  std::vector<Value> indices;
  Value total;
  add_corners(b, x, axes, indices, {}, total);
  return total;
}

}  // namespace kiln::ops
