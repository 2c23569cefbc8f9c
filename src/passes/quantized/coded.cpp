#include "passes/quantized/coded.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ir/layer_ops.h"
#include "ir/spread_blocks.h"
#include "passes/constants.h"
#include "passes/match.h"

namespace kiln::passes {
namespace {

/// Keeps the time linear in the graph's size.
constexpr int kMostViews = 12;

/// `parameter` belongs to the operand of `view`. Gives the result's.
Value parameter_after(Builder& b, const Node& view, Value parameter) {
  const Value x = view.inputs[0];
  if (view.is(ops::kTranspose)) return b.transpose(parameter, view.attrs.integers("perm"));
  if (view.is(ops::kReshape)) {
    const Shape& shape = view.types[0].shape;
    const Value small = reshaped_parameter(b, parameter, x.shape(), shape);
    return small ? small : b.reshape(stretch(b, parameter, x.shape()), shape);
  }
  for (int axis = 0; view.is(ops::kSlice) && axis < x.rank(); ++axis) {
    if (parameter.dim(axis) == 1) continue;
    parameter = b.slice_axis(parameter, axis, view.attrs.dims("starts")[axis], view.result().dim(axis),
                             view.attrs.dims("steps")[axis]);
  }
  return parameter;
}

Value joined_parameter(Rewriter& rw, const std::vector<Coded>& parts, Value Coded::* member, i64 axis) {
  const Value first = parts[0].*member;
  const auto is_first = [&](const Coded& part) {
    return part.*member == first || (splat(first) && splat(part.*member) == splat(first));
  };
  if (first.dim(axis) == 1 && std::ranges::all_of(parts, is_first)) return first;
  Shape shape = first.shape();
  for (const Coded& part : parts) {
    shape[axis] = 1;
    shape = rw.broadcast_shape(shape, (part.*member).shape());
  }
  std::vector<Value> pieces;
  for (const Coded& part : parts) {
    shape[axis] = part.codes.dim(axis);
    pieces.push_back(stretch(rw, part.*member, shape));
  }
  return rw.concat(pieces, axis);
}

std::optional<Coded> coded_within(Rewriter& rw, Value real, int views);

std::optional<Coded> coded_concat(Rewriter& rw, const Node& concat, int views) {
  std::vector<Coded> parts;
  std::vector<Value> codes;
  for (const Value input : concat.inputs) {
    const std::optional<Coded> part = coded_within(rw, input, views);
    if (!part) return std::nullopt;
    parts.push_back(*part);
    codes.push_back(part->codes);
    if (part->codes.dtype() != codes[0].dtype() || part->scale.dtype() != parts[0].scale.dtype())
      return std::nullopt;
  }
  const i64 axis = concat.attrs.integer("axis");
  return Coded{rw.concat(codes, axis), joined_parameter(rw, parts, &Coded::scale, axis),
               joined_parameter(rw, parts, &Coded::zero, axis)};
}

std::optional<Coded> coded_within(Rewriter& rw, Value real, int views) {
  const Node& node = *uncast(real).node;
  if (node.is(ops::kDequantize)) return operands_of(node);
  if (node.op->op_class != OpClass::View || views == 0) return std::nullopt;
  if (node.is(ops::kConcat)) return coded_concat(rw, node, views / 2);
  const std::optional<Coded> x = coded_within(rw, node.inputs[0], views - 1);
  if (!x) return std::nullopt;
  const Builder::Scope scope(rw, node.origin);
  if (node.is(ops::kPad)) {
    if (splat(uncast(node.inputs[1])) != 0 || x->scale.size() != 1 || x->zero.size() != 1)
      return std::nullopt;
    return Coded{rw.emit(ops::kPad, {x->codes, rw.reshape(x->zero, {})}, node.attrs).result(), x->scale,
                 x->zero};
  }
  return Coded{rw.emit(*node.op, {x->codes}, node.attrs).result(), parameter_after(rw, node, x->scale),
               parameter_after(rw, node, x->zero)};
}

std::optional<Tensor> evaluated(Value constant) {
  const std::vector<Tensor> results = evaluate_constant(*constant.node);
  return results.empty() ? std::nullopt : std::optional(results[constant.index]);
}

/// The greatest divisor of `block` for which the rows of the matrix are equal within each block.
i64 common_block(const Tensor& matrix, i64 block) {
  const std::size_t bytes = matrix.bytes() / matrix.shape()[0];
  const auto* rows = static_cast<const char*>(matrix.data());
  for (i64 row = 1; row < matrix.shape()[0]; ++row) {
    if (std::memcmp(rows + row * bytes, rows + (row - 1) * bytes, bytes) != 0) block = std::gcd(block, row);
  }
  return block;
}

/// A row for each `block` rows of a matrix; with a block of 0, one row for all.
struct Table {
  Value rows;
  i64 block = 0;
};

/// Finds what spread_blocks() repeated along `axis`, without computing the repeats.
std::optional<Table> spread_table(Builder& b, Value x, int axis) {
  const Node& node = *x.node;
  if (x.dim(axis) == 1) return Table{axis == 0 ? x : b.transpose(x, {1, 0})};
  if (node.is(ops::kTranspose) && node.attrs.integers("perm") == Extents{1, 0})
    return spread_table(b, node.inputs[0], 1 - axis);
  if (node.is(ops::kSlice) && node.attrs.dims("starts") == Shape{0, 0} &&
      node.attrs.dims("steps") == Shape{1, 1} && x.dim(1 - axis) == node.inputs[0].dim(1 - axis)) {
    return spread_table(b, node.inputs[0], axis);
  }
  if (node.is(ops::kConcat) && axis == 0 && node.attrs.integer("axis") == 1) {
    std::vector<Value> parts;
    i64 block = 0;
    for (const Value input : node.inputs) {
      const std::optional<Table> part = spread_table(b, input, axis);
      if (!part || (!parts.empty() && (part->block != block || part->rows.dim(0) != parts[0].dim(0))))
        return std::nullopt;
      block = part->block;
      parts.push_back(part->rows);
    }
    return Table{b.concat(parts, 1), block};
  }
  const Value repeated = operand_of(x, ops::kReshape), source = operand_of(repeated, ops::kBroadcast);
  if (!source || source.rank() != 3) return std::nullopt;
  Shape table = x.shape(), unspread = x.shape();
  table[axis] = unspread[axis] = repeated.dim(axis);
  unspread.insert(unspread.begin() + axis + 1, 1);
  if (source.shape() != unspread || repeated.dim(axis) * repeated.dim(axis + 1) != x.dim(axis))
    return std::nullopt;
  const Value rows = b.reshape(source, table);
  return Table{axis == 0 ? rows : b.transpose(rows, {1, 0}), repeated.dim(axis + 1).value()};
}

std::optional<Table> table_of(Builder& b, Value parameter) {
  if (const std::optional<Table> table = spread_table(b, parameter, 0)) return table;
  const std::optional<Tensor> all = evaluated(parameter);
  if (!all) return std::nullopt;
  const i64 block = common_block(*all, 0);
  const Dim count = block == 0 ? 1 : ceil_div(parameter.dim(0), block);
  return Table{b.slice_axis(b.constant(*all), 0, 0, count, std::max<i64>(block, 1)), block};
}

}  // namespace

Coded operands_of(const Node& node) {
  // A size that may or may not be 1 has to be broadcast when running.
  const auto only_repeats = [](Value x) {
    return x.made_by(ops::kBroadcast) &&
           std::ranges::equal(unbroadcast(x).shape(), x.shape(),
                              [](const Dim& from, const Dim& to) { return from == 1 || from == to; });
  };
  const auto small = [&](Value parameter) {
    while (only_repeats(parameter)) parameter = parameter.node->inputs[0];
    return parameter;
  };
  return {node.inputs[0], small(node.inputs[1]), small(node.inputs[2])};
}

std::optional<Coded> coded(Rewriter& rw, Value real) { return coded_within(rw, real, kMostViews); }

bool rounds_nothing(const Node& node) {
  const auto is_working_type = [](DType dtype) { return dtype >= DType::F16 && dtype <= DType::F32; };
  return node.is(ops::kCast) && is_working_type(node.inputs[0].dtype()) &&
         (node.narrowed ? is_working_type(node.types[0].dtype) : node.types[0].dtype == DType::F32);
}

std::optional<double> uniform_value(Rewriter& rw, Value value) {
  value = viewed(value);
  const std::optional<Tensor> tensor = rw.is_constant(value) ? evaluated(value) : std::nullopt;
  if (!tensor || tensor->size() == 0 || common_block(tensor->reshaped({tensor->size(), 1}), 0) != 0)
    return std::nullopt;
  return Tensor(tensor->dtype(), {}, tensor->storage()).to_doubles()[0];
}

bool varies_only_along(Value parameter, int axis) { return parameter.size() == parameter.dim(axis); }

bool picks_elements(const Node& node) {
  if (node.is(ops::kPool)) return node.attrs.text("kind") == "max";
  if (node.is(ops::kResize)) return node.inputs.size() == 1 && node.attrs.text("mode") == "nearest";
  return node.op->op_class == OpClass::View;
}

std::optional<int> axis_after_reshape(const Shape& from, int axis, const Shape& to) {
  const Dim after = product(std::span(from).subspan(axis + 1));
  for (int place = 0; place < to.size(); ++place) {
    if (to[place] == from[axis] && product(std::span(to).subspan(place + 1)) == after) return place;
  }
  return std::nullopt;
}

Value reshaped_parameter(Builder& b, Value parameter, const Shape& from, const Shape& to) {
  Shape shape(to.size(), 1);
  if (parameter.size() == 1) return b.reshape(parameter, shape);
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    const auto place = varies_only_along(parameter, axis) ? axis_after_reshape(from, axis, to) : std::nullopt;
    if (!place) continue;
    shape[*place] = from[axis];
    return b.reshape(parameter, shape);
  }
  return {};
}

Coded with_signed_codes(Builder& b, const Coded& x) {
  const DType dtype = x.codes.dtype();
  if (!is_integer(dtype) || is_signed_integer(dtype) || bits_of(dtype) > 8) return x;
  const DType twin = dtype == DType::U8 ? DType::I8 : dtype == DType::U4 ? DType::I4 : DType::I2;
  const auto shifted = [&](Value codes) {
    return b.bitcast(b.bit_xor(codes, 1 << (bits_of(dtype) - 1)), twin);
  };
  return {shifted(x.codes), x.scale, shifted(x.zero)};
}

std::optional<BlockWeights> block_weights(Rewriter& rw, Value weights) {
  if (weights.rank() != 2 || !rw.is_constant(weights) || weights.size() == 0) return std::nullopt;
  const std::optional<Coded> found = coded(rw, weights);
  if (!found || bits_of(found->codes.dtype()) > 8) return std::nullopt;
  const Builder::Scope scope(rw, weights.node->origin);
  const std::optional<Table> scales = table_of(rw, found->scale), zeros = table_of(rw, found->zero);
  if (!scales || !zeros) return std::nullopt;
  const Coded w = with_signed_codes(rw, {found->codes, scales->rows, zeros->rows});
  const bool centred = uniform_value(rw, w.zero) == 0;

  const i64 common = std::gcd(scales->block, centred ? 0 : zeros->block);
  const i64 block = common == 0 ? weights.dim(0).value() : common;
  const Shape shape{ceil_div(weights.dim(0), block), weights.dim(1)};
  const auto by_block = [&](Value rows, i64 own_block) {
    if (own_block != 0) {
      const i64 repeats = own_block / block;
      rows = rw.slice_axis(spread_blocks(rw, rows, 0, repeats, rows.dim(0) * repeats), 0, 0, shape[0]);
    }
    return rw.constant(evaluated(stretch(rw, rows, shape)).value().converted(DType::F32));
  };
  return BlockWeights{w.codes, by_block(w.scale, scales->block),
                      centred ? Value() : by_block(w.zero, zeros->block), block};
}

}  // namespace kiln::passes
