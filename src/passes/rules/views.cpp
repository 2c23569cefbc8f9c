// Views merge and cancel, and broadcasts move last, where a back end sees them as strides of 0.
#include <algorithm>

#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Flattening a chain of concats further would take quadratic time.
constexpr std::size_t kMostMergedParts = 64;

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Extents& perm) {
  std::vector<T> result;
  result.reserve(perm.size());
  for (const i64 axis : perm) result.push_back(items[axis]);
  return result;
}

bool all_are(const Shape& dims, i64 value) { return std::ranges::count(dims, Dim(value)) == dims.size(); }

/// The coarsest axes into which two shapes of one size both split, leaving out those of size 1.
struct Refinement {
  Shape factors;
  std::vector<Extents> of_first, of_second;  ///< for each axis, its factors' positions
};

std::optional<Refinement> refine(Shape first, Shape second) {
  Refinement result{{}, std::vector<Extents>(first.size()), std::vector<Extents>(second.size())};
  for (std::size_t i = 0, j = 0;;) {
    while (i < first.size() && first[i] == 1) ++i;
    while (j < second.size() && second[j] == 1) ++j;
    if (i == first.size() && j == second.size()) return result;
    if (i == first.size() || j == second.size() || first[i] == 0 || second[j] == 0) return std::nullopt;
    const Dim factor = proves_multiple(first[i], second[j]) ? second[j] : first[i];
    if (!proves_multiple(second[j], factor)) return std::nullopt;
    result.of_first[i].push_back(std::ssize(result.factors));
    result.of_second[j].push_back(std::ssize(result.factors));
    result.factors.push_back(factor);
    first[i] = first[i] / factor;
    second[j] = second[j] / factor;
  }
}

Extents flattened(const std::vector<Extents>& groups) {
  Extents all;
  for (const Extents& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Extents inverse(const Extents& perm) {
  Extents result(perm.size());
  for (i64 i = 0; i < perm.size(); ++i) result[perm[i]] = i;
  return result;
}

/// A reshape that adds no check, since the sizes are known to agree.
Value regroup(Rewriter& rw, Value x, const Shape& shape) {
  if (x.made_by(ops::kReshape)) x = x.node->inputs[0];
  return x.shape() == shape ? x : rw.emit(ops::kReshape, {x}, {{"shape", shape}}).result();
}

Replacement drop_identity(Rewriter& /*rw*/, const Node& node) {
  if (node.op->op_class != OpClass::View || node.inputs[0].type() != node.types[0]) return {};
  if (node.is(ops::kTranspose) && !std::ranges::is_sorted(node.attrs.integers("perm"))) return {};
  if (node.is(ops::kSlice) &&
      !(all_are(node.attrs.dims("starts"), 0) && all_are(node.attrs.dims("steps"), 1))) {
    return {};
  }
  return node.inputs[0];
}

Replacement merge_reshapes(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kReshape) || !node.inputs[0].made_by(ops::kReshape)) return {};
  return regroup(rw, node.inputs[0], node.types[0].shape);
}

// A transpose that moves only axes of size 1 is a reshape.
Replacement transpose_as_reshape(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kTranspose)) return {};
  Extents moved = node.attrs.integers("perm");
  std::erase_if(moved, [&](i64 axis) { return node.inputs[0].dim(axis) == 1; });
  return std::ranges::is_sorted(moved) ? regroup(rw, node.inputs[0], node.types[0].shape) : Value();
}

Replacement merge_transposes(Rewriter& rw, const Node& node) {
  const Node* inner = node.is(ops::kTranspose) ? node.inputs[0].made_by(ops::kTranspose) : nullptr;
  if (!inner) return {};
  return rw.transpose(inner->inputs[0], permuted(inner->attrs.integers("perm"), node.attrs.integers("perm")));
}

// transpose(reshape(transpose(x))) is one transpose of the factors that the reshape regroups.
Replacement merge_transposes_across_reshape(Rewriter& rw, const Node& node) {
  const Value middle = node.is(ops::kTranspose) ? operand_of(node.inputs[0], ops::kReshape) : Value();
  const Value x = operand_of(middle, ops::kTranspose);
  if (!x) return {};
  const std::optional<Refinement> split = refine(middle.shape(), node.inputs[0].shape());
  if (!split) return {};
  const Extents in_source =
      flattened(permuted(split->of_first, inverse(middle.node->attrs.integers("perm"))));
  const Extents in_result = flattened(permuted(split->of_second, node.attrs.integers("perm")));
  const Value factors = regroup(rw, x, permuted(split->factors, in_source));
  return regroup(rw, rw.transpose(factors, permuted(inverse(in_source), in_result)), node.types[0].shape);
}

Replacement merge_slices(Rewriter& rw, const Node& node) {
  const Node* inner = node.is(ops::kSlice) ? node.inputs[0].made_by(ops::kSlice) : nullptr;
  if (!inner) return {};
  Shape starts = inner->attrs.dims("starts");
  Shape steps = inner->attrs.dims("steps");
  const Shape& shape = node.types[0].shape;
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    const Dim& step = node.attrs.dims("steps")[axis];
    const auto is_huge = [](const Dim& dim) { return std::abs(dim.constant()) > (1 << 20); };
    if (is_huge(step) || is_huge(steps[axis])) return {};  // their product could overflow
    starts[axis] += node.attrs.dims("starts")[axis] * steps[axis];
    steps[axis] *= step;
  }
  return rw.slice(inner->inputs[0], starts, steps, shape);
}

// A slice that stays inside one part of a concat reads that part.
Replacement slice_of_concat(Rewriter& rw, const Node& node) {
  const Node* concat = node.is(ops::kSlice) ? node.inputs[0].made_by(ops::kConcat) : nullptr;
  if (!concat || concat->inputs.size() > kMostMergedParts) return {};
  const i64 axis = concat->attrs.integer("axis");
  const Shape& steps = node.attrs.dims("steps");
  if (steps[axis] != 1) return {};
  Shape starts = node.attrs.dims("starts");
  for (const Value part : concat->inputs) {
    if (!proves_less_equal(0, starts[axis])) break;
    if (proves_less_equal(starts[axis] + node.result().dim(axis), part.dim(axis))) {
      return rw.slice(part, starts, steps, node.types[0].shape);
    }
    starts[axis] = starts[axis] - part.dim(axis);
  }
  return {};
}

/// One slice in place of two, if the second goes on along `axis` where the first ends.
Value joined_slices(Rewriter& rw, Value first, Value second, i64 axis) {
  const Node* a = first.made_by(ops::kSlice);
  const Node* b = second.made_by(ops::kSlice);
  if (!a || !b || a->inputs[0] != b->inputs[0] || a->attrs.dims("steps") != b->attrs.dims("steps")) return {};
  Shape end = a->attrs.dims("starts");
  end[axis] += first.dim(axis) * a->attrs.dims("steps")[axis];
  if (end != b->attrs.dims("starts")) return {};
  Shape shape = first.shape();
  shape[axis] += second.dim(axis);
  return rw.slice(a->inputs[0], a->attrs.dims("starts"), a->attrs.dims("steps"), shape);
}

// A value that is split and put together again, as in YOLO, can then be written in place.
Replacement concat_of_slices(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kConcat)) return {};
  const i64 axis = node.attrs.integer("axis");
  std::vector<Value> parts;
  for (const Value part : node.inputs) {
    if (const Value joined = parts.empty() ? Value() : joined_slices(rw, parts.back(), part, axis)) {
      parts.back() = joined;
    } else {
      parts.push_back(part);
    }
  }
  return parts == node.inputs ? Value() : rw.concat(parts, axis);
}

Replacement merge_concats(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kConcat)) return {};
  const i64 axis = node.attrs.integer("axis");
  std::vector<Value> parts;
  for (const Value part : node.inputs) {
    const Node* inner = part.made_by(ops::kConcat);
    if (inner && inner->attrs.integer("axis") == axis && rw.uses(part) == 1 &&
        node.inputs.size() + inner->inputs.size() <= kMostMergedParts) {
      parts.insert(parts.end(), inner->inputs.begin(), inner->inputs.end());
    } else if (part.dim(axis) != 0) {
      parts.push_back(part);
    }
  }
  return parts == node.inputs || parts.empty() ? Value() : rw.concat(parts, axis);
}

// The next four move a broadcast past the view that follows it.

Replacement merge_broadcasts(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kBroadcast) ? operand_of(node.inputs[0], ops::kBroadcast) : Value();
  if (!x) return {};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && x.dim(axis) != node.inputs[0].dim(axis)) return {};
  }
  return stretch(rw, x, node.types[0].shape);
}

Replacement transpose_before_broadcast(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kTranspose) ? operand_of(node.inputs[0], ops::kBroadcast) : Value();
  return x ? stretch(rw, rw.transpose(x, node.attrs.integers("perm")), node.types[0].shape) : Value();
}

Replacement slice_before_broadcast(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kSlice) ? operand_of(node.inputs[0], ops::kBroadcast) : Value();
  if (!x) return {};
  Shape starts = node.attrs.dims("starts");
  Shape steps = node.attrs.dims("steps");
  Shape shape = node.types[0].shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) {
      starts[axis] = 0;
      steps[axis] = shape[axis] = 1;
    } else if (x.dim(axis) != node.inputs[0].dim(axis)) {
      return {};
    }
  }
  return stretch(rw, rw.slice(x, starts, steps, shape), node.types[0].shape);
}

// Possible where no axis of the result mixes repeated elements with distinct ones.
Replacement reshape_before_broadcast(Rewriter& rw, const Node& node) {
  const Value x = node.is(ops::kReshape) ? operand_of(node.inputs[0], ops::kBroadcast) : Value();
  if (!x) return {};
  const Shape& wide = node.inputs[0].shape();
  const Shape& shape = node.types[0].shape;
  if (x.size() == 1) return stretch(rw, regroup(rw, x, Shape(shape.size(), 1)), shape);
  const std::optional<Refinement> split = refine(wide, shape);
  if (!split) return {};
  std::vector<bool> repeats;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && x.dim(axis) != wide[axis]) return {};
    repeats.insert(repeats.end(), split->of_first[axis].size(), x.dim(axis) == 1);
  }
  Shape small = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Extents& factors = split->of_second[axis];
    const auto repeated = std::ranges::count_if(factors, [&](i64 factor) { return repeats[factor]; });
    if (repeated != 0 && repeated != factors.size()) return {};
    if (repeated != 0) small[axis] = 1;
  }
  return stretch(rw, regroup(rw, x, small), shape);
}

// Where the reshape has to stay after the broadcast, a slice of axes that it leaves whole can still go first.
Replacement slice_before_repeat(Rewriter& rw, const Node& node) {
  const Value wide = node.is(ops::kSlice) ? operand_of(node.inputs[0], ops::kReshape) : Value();
  if (!wide || !wide.made_by(ops::kBroadcast)) return {};
  const std::optional<Refinement> split = refine(wide.shape(), node.inputs[0].shape());
  if (!split) return {};
  Shape starts(wide.rank(), 0);
  Shape steps(wide.rank(), 1);
  Shape shape = wide.shape();
  for (int axis = 0; axis < node.result().rank(); ++axis) {
    const Dim& start = node.attrs.dims("starts")[axis];
    const Dim& step = node.attrs.dims("steps")[axis];
    if (start == 0 && step == 1 && node.result().dim(axis) == node.inputs[0].dim(axis)) continue;
    const i64 own = std::ranges::find(split->of_first, split->of_second[axis]) - split->of_first.begin();
    if (own == wide.rank() || split->of_second[axis].empty()) return {};
    starts[own] = start;
    steps[own] = step;
    shape[own] = node.result().dim(axis);
  }
  return regroup(rw, rw.slice(wide, starts, steps, shape), node.types[0].shape);
}

// A gather whose every index is a fixed position or an iota, in the axes' own order, is a slice.
Replacement gather_as_slice(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kGather)) return {};
  const Value data = node.inputs[0];
  const Shape& shape = node.types[0].shape;
  Shape starts;
  Shape kept;
  Shape spread(shape.size(), 1);
  i64 last_axis = -1;
  for (const Value index : std::span(node.inputs).subspan(1)) {
    if (const Node* iota = index.made_by(ops::kIota); iota && iota->attrs.integer("axis") > last_axis) {
      last_axis = iota->attrs.integer("axis");
      starts.emplace_back(0);
      kept.push_back(spread[last_axis] = shape[last_axis]);
    } else if (const auto fixed = splat(index); fixed && *fixed >= 0 && *fixed < kMaxExtent) {
      starts.emplace_back(static_cast<i64>(*fixed));
      kept.emplace_back(1);
    } else {
      return {};
    }
    if (!proves_less_equal(starts.back() + kept.back(), data.dim(std::ssize(kept) - 1))) return {};
  }
  return stretch(rw, regroup(rw, rw.slice(data, starts, Shape(data.rank(), 1), kept), spread), shape);
}

}  // namespace

Rules view_rules() {
  return {drop_identity,
          merge_reshapes,
          transpose_as_reshape,
          merge_transposes,
          merge_transposes_across_reshape,
          merge_slices,
          slice_of_concat,
          concat_of_slices,
          merge_concats,
          merge_broadcasts,
          transpose_before_broadcast,
          slice_before_broadcast,
          reshape_before_broadcast,
          slice_before_repeat,
          gather_as_slice};
}

}  // namespace kiln::passes
