// The Builder's views and indexing.
#include <algorithm>

#include "ir/builder.h"

namespace kiln {
namespace {

std::string placeholders(std::size_t count) {
  return fmt::format("[{}]", fmt::join(std::vector<std::string_view>(count, "{}"), ", "));
}

/// Checks `condition` with a message that shows both shapes.
void check_shapes(Builder& b, const Dim& condition, Shape first, std::string_view verb, const Shape& second) {
  if (condition == 1) return;
  require(condition != 0, "shape {} {} {}", first, verb, second);
  std::string message =
      fmt::format("shape {} {} {}", placeholders(first.size()), verb, placeholders(second.size()));
  first.insert(first.end(), second.begin(), second.end());
  b.check(condition, std::move(message), std::move(first));
}

/// Sizes such as h and 2 * (h / 2), which meet wherever a U-Net joins two paths, are meant to be equal.
/// Taking them so keeps later shapes simple and the join fusable. Sizes from different sources may truly
/// broadcast.
bool meant_to_be_equal(const Dim& a, const Dim& b) {
  const auto may_stretch = [](const Dim& dim) {
    return dim.bounds().high <= 1 || (dim.as_atom() && dim.as_atom()->kind == Atom::Kind::Broadcast);
  };
  return is_equal(a, 1) == 0
             ? is_equal(b, 1) == 0 || (!a.is_static() && !may_stretch(b) && a.symbols() == b.symbols())
             : !may_stretch(a) && !may_stretch(b) && a.symbols() == b.symbols();
}

/// Whether `part` is the size of one element cut from an axis of size `whole`, which may be empty.
bool is_first_of(const Dim& part, const Dim& whole) {
  return part.bounds() == Bounds{0, 1} && part == min(whole, 1);
}

const Dim& simpler(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) return a.is_static() ? a : b;
  return format_as(b).size() < format_as(a).size() ? b : a;
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape one_hot(int rank, int axis, const Dim& value, const Dim& others) {
  Shape dims(rank, others);
  dims[axis] = value;
  return dims;
}

}  // namespace

Value Builder::assume_shape(Value x, const Shape& shape) {
  require(x.rank() == shape.size(), "shape {} does not match {}", x.shape(), shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    check_shapes(*this, is_equal(x.dim(axis), shape[axis]), x.shape(), "does not match", shape);
  }
  return slice(x, Shape(x.rank(), 0), Shape(x.rank(), 1), shape);
}

Value Builder::reshape(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  check_shapes(*this, is_equal(x.size(), product(shape)), x.shape(), "cannot be reshaped to", shape);
  if (const Node* inner = x.made_by(ops::kReshape)) x = inner->inputs[0];
  return x.shape() == shape ? x : emit(ops::kReshape, {x}, {{"shape", std::move(shape)}}).result();
}

Value Builder::flatten(Value x, int first, int end) {
  Shape shape = x.shape();
  const Dim merged = product(std::span(shape).subspan(first, end - first));
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), merged);
  return reshape(x, std::move(shape));
}

Value Builder::unflatten(Value x, i64 axis, const Shape& parts) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + resolve_axis(axis, x.rank())), parts.begin(), parts.end());
  return reshape(x, std::move(shape));
}

Value Builder::unsqueeze(Value x, i64 axis) {
  const int place = resolve_axis(axis, x.rank() + 1);
  return flatten(x, place, place);
}

Value Builder::squeeze(Value x, i64 axis) { return unflatten(x, axis, {}); }

Value Builder::transpose(Value x, const Extents& perm) {
  return perm == axis_range(0, x.rank()) ? x : emit(ops::kTranspose, {x}, {{"perm", perm}}).result();
}

Value Builder::slice(Value x, Shape starts, Shape steps, Shape shape) {
  if (shape == x.shape() && starts == Shape(x.rank(), 0) && steps == Shape(x.rank(), 1)) return x;
  Attrs attrs{{"starts", std::move(starts)}, {"steps", std::move(steps)}, {"shape", std::move(shape)}};
  return emit(ops::kSlice, {x}, std::move(attrs)).result();
}

Value Builder::slice_axis(Value x, i64 axis, const Dim& start, const Dim& size, const Dim& step) {
  const int place = resolve_axis(axis, x.rank());
  Shape shape = x.shape();
  shape[place] = size;
  return slice(x, one_hot(x.rank(), place, start, 0), one_hot(x.rank(), place, step, 1), std::move(shape));
}

Value Builder::flip(Value x, i64 axis) {
  return x.dim(axis) == 1 ? x : slice_axis(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value Builder::broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require(x.rank() <= shape.size(), "shape {} cannot be broadcast to {}", x.shape(), shape);
  const Shape own = with_rank(x.shape(), shape.size());
  Shape assumed = own;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] == shape[axis] || own[axis] == 1) continue;
    Dim fits = is_equal(own[axis], shape[axis]);
    if (is_equal(own[axis], 1) == 0 || meant_to_be_equal(own[axis], shape[axis])) {
      assumed[axis] = shape[axis];
    } else {
      fits = kiln::max(fits, is_equal(own[axis], 1));
    }
    check_shapes(*this, fits, x.shape(), "cannot be broadcast to", shape);
  }
  x = slice(reshape(x, own), Shape(own.size(), 0), Shape(own.size(), 1), assumed);
  return assumed == shape ? x : emit(ops::kBroadcast, {x}, {{"shape", shape}}).result();
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  Shape shape = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Dim& x = shape[axis];
    const Dim& y = other[axis];
    if (x == y || y == 1) continue;
    require(x == 1 || !x.is_static() || !y.is_static(), "shapes {} and {} cannot be broadcast together", a,
            b);
    if (is_first_of(x, y) || is_first_of(y, x)) {
      shape[axis] = kiln::max(x, y);
    } else {
      shape[axis] = meant_to_be_equal(x, y) ? simpler(x, y) : broadcast_dim(x, y);
    }
  }
  return shape;
}

std::vector<Value> Builder::broadcast_together(std::vector<Value> values) {
  Shape shape;
  for (const Value value : values) shape = broadcast_shape(shape, value.shape());
  for (Value& value : values) value = broadcast_to(value, shape);
  return values;
}

Value Builder::pad(Value x, const Shape& before, const Shape& after, Value fill) {
  require(before.size() == x.rank() && after.size() == x.rank(), "padding must cover all {} axes", x.rank());
  Shape added_before;
  Shape added_after;
  Shape starts;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    added_before.push_back(kiln::max(before[axis], 0));
    added_after.push_back(kiln::max(after[axis], 0));
    starts.push_back(kiln::max(-before[axis], 0));
    shape.push_back(x.dim(axis) + before[axis] + after[axis]);
    check(is_less_equal(0, shape.back()), "padding leaves a size of {}", {shape.back()});
  }
  const Shape none(x.rank(), 0);
  if (added_before != none || added_after != none) {
    x = emit(ops::kPad, {x, reshape(fill, {})}, {{"before", added_before}, {"after", added_after}}).result();
  }
  return slice(x, std::move(starts), Shape(x.rank(), 1), std::move(shape));
}

Value Builder::pad_axis(Value x, i64 axis, const Dim& before, const Dim& after, Value fill) {
  const int place = resolve_axis(axis, x.rank());
  return pad(x, one_hot(x.rank(), place, before, 0), one_hot(x.rank(), place, after, 0), fill);
}

Value Builder::concat(std::vector<Value> parts, i64 axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const int place = resolve_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  for (const Value part : parts) {
    require(part.rank() == shape.size(), "shapes {} and {} differ in rank", parts[0].shape(), part.shape());
    for (int i = 0; i < part.rank(); ++i) {
      if (shape[i] != part.dim(i)) shape[i] = simpler(shape[i], part.dim(i));
    }
  }
  for (Value& part : parts) {
    shape[place] = part.dim(place);
    part = assume_shape(part, shape);
  }
  const Value first = parts[0];
  std::erase_if(parts, [&](Value part) { return part.dim(place) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  return emit(ops::kConcat, std::move(parts), {{"axis", place}}).result();
}

Value Builder::gather(Value data, std::vector<Value> indices) {
  for (Value& index : indices) index = cast(index, DType::I64);
  indices = broadcast_together(std::move(indices));
  indices.insert(indices.begin(), data);
  return emit(ops::kGather, std::move(indices)).result();
}

Value Builder::take(Value data, Value indices, i64 axis) {
  const int place = resolve_axis(axis, data.rank());
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + place), indices.shape().begin(), indices.shape().end());
  Shape lined_up = indices.shape();
  lined_up.resize(shape.size() - place, 1);
  std::vector<Value> all(data.rank());
  for (int i = 0; i < data.rank(); ++i) {
    all[i] = i == place ? reshape(indices, lined_up) : iota(shape, i < place ? i : i + indices.rank() - 1);
  }
  return gather(data, std::move(all));
}

Value Builder::take_along(Value data, Value indices, i64 axis) {
  require(indices.rank() == data.rank(), "data {} and indices {} differ in rank", data.shape(),
          indices.shape());
  const int place = resolve_axis(axis, data.rank());
  std::vector<Value> all(data.rank());
  for (int i = 0; i < data.rank(); ++i) all[i] = i == place ? indices : iota(indices.shape(), i);
  return gather(data, std::move(all));
}

Value Builder::scatter(Value data, Value updates, std::vector<Value> indices, ScalarOp combiner) {
  for (Value& index : indices) index = cast(index, DType::I64);
  indices.insert(indices.begin(), updates);
  indices = broadcast_together(std::move(indices));
  indices.insert(indices.begin(), data);
  const std::string name(combiner == ScalarOp::None ? "replace" : op_of(combiner).name);
  return emit(ops::kScatter, std::move(indices), {{"combine", name}}).result();
}

Value Builder::patches(Value x, const Shape& taps, const Window& window, Value fill) {
  const int axes = x.rank() - 2;
  Shape shape{x.dim(0), x.dim(1)};
  shape.insert(shape.end(), taps.begin(), taps.end());
  for (int axis = 0; axis < axes; ++axis)
    shape.push_back(window.positions(axis, x.dim(axis + 2), taps[axis]));
  std::vector<Value> indices{iota(shape, 0), iota(shape, 1)};
  Shape before{0, 0};
  Shape after{0, 0};
  for (int axis = 0; axis < axes; ++axis) {
    const Value tap = mul(iota(shape, 2 + axis), window.dilations[axis]);
    indices.push_back(add(mul(iota(shape, 2 + axes + axis), window.strides[axis]), tap));
    before.push_back(window.before[axis]);
    after.push_back(window.after[axis]);
  }
  return gather(pad(x, before, after, fill), std::move(indices));
}

}  // namespace kiln
