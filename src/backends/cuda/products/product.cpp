#include "backends/cuda/products/product.h"

#include <algorithm>

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/products/fused_ops.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

/// An operand's array, if it is in memory with the operand's own type.
std::optional<Strided> array_of(const Region& region, int operand) {
  const std::optional<Strided> array = region.operands[operand].as_array();
  const bool fits = array && region.buffers[array->buffer].dtype == region.anchor->inputs[operand].dtype();
  return fits ? array : std::nullopt;
}

bool holds_weights(const Region& region, const Strided& array, const Shape& shape) {
  return region.buffers[array.buffer].is_constant() && array.offset.is_static() && is_static(array.strides) &&
         is_static(shape);
}

bool has_tensor_cores_for(DType left, DType right, const Target& target) {
  const auto both_among = [&](DType one, DType other) {
    return (left == one || left == other) && (right == one || right == other);
  };
  if (both_among(DType::I8, DType::U8)) return true;
  if (both_among(DType::F8E4M3, DType::F8E5M2)) return target.has_fp8();
  return left == right &&
         (left == DType::F16 || (target.has_async_copy() && (left == DType::BF16 || left == DType::F32)));
}

DType right_dtype_of(const Node& node) { return node.inputs[node.is(kCodedMatmul) ? 0 : 1].dtype(); }

Weights matrix_weights(const Strided& array) {
  const std::size_t rank = array.strides.size();
  return {array.buffer, array.offset.value(), array.strides[rank - 1].value(),
          array.strides[rank - 2].value()};
}

Coding coding_of(const Region& region) {
  const Node& node = *region.anchor;
  return {bits_of(node.inputs[1].dtype()), node.attrs.integer("block"),
          matrix_weights(array_of(region, 2).value()), matrix_weights(array_of(region, 3).value()),
          node.inputs[2].dim(0) != 1};
}

/// The last batch axis is the inner one, and those before it make the outer.
std::optional<Matrices> matrices_of(const Region& region, const Strided& array, const Shape& shape,
                                    int fast_axis) {
  const int rank = static_cast<int>(shape.size());
  const std::optional<Dim> outer = merged_stride(array, shape, 0, std::max(rank - 3, 0));
  if (!outer || !has_aligned_lines(array, shape, fast_axis, region.buffers[array.buffer].dtype)) return {};
  const int slow_axis = fast_axis == rank - 1 ? rank - 2 : rank - 1;
  return Matrices{Address::of(region, array), array.strides[slow_axis],
                  rank > 2 ? array.strides[rank - 3] : 0, *outer};
}

std::optional<Product> matmul_product(const Region& region) {
  const Shape& left = region.anchor->inputs[0].shape();
  const Shape& right = region.anchor->inputs[1].shape();
  const int rank = static_cast<int>(left.size());
  const std::optional<Strided> a = array_of(region, 0);
  const std::optional<Strided> b = array_of(region, 1);
  if (!b) return {};

  Product product{.n = right.back(), .depth = left.back()};
  const bool shared = merged_stride(*b, right, 0, rank - 2) == Dim(0);
  if (shared && holds_weights(region, *b, {product.depth, product.n})) {
    product.weights = matrix_weights(*b);
  } else {
    product.b = matrices_of(region, *b, right, rank - 2);
    product.transposed = !product.b;
    if (!product.b) product.b = matrices_of(region, *b, right, rank - 1);
    if (!product.b) return {};
  }

  // Matrices that share their right operand are one tall matrix, if their rows are evenly spaced.
  const std::optional<Dim> row_pitch = a ? merged_stride(*a, left, 0, rank - 1) : Dim(0);
  const bool gated = region.anchor->is(kGatedMatmul);
  if (gated)
    product.gate =
        matrices_of(region, array_of(region, 2).value(), region.operands[2].shape, rank - 1).value();
  const int batch_axes = shared && row_pitch && !gated ? 0 : rank - 2;
  if (a && batch_axes > 0) {
    product.a = matrices_of(region, *a, left, rank - 1);
  } else if (a && has_aligned_lines(*a, left, rank - 1, region.buffers[a->buffer].dtype)) {
    product.a = Matrices{Address::of(region, *a), *row_pitch};
  }
  if (batch_axes > 0) {
    product.outer_batch = kiln::product(std::span(left).first(batch_axes - 1));
    product.inner_batch = left[batch_axes - 1];
  }
  const std::vector<Extents> groups{axis_range(0, batch_axes), axis_range(batch_axes, rank - 1), {rank - 1}};
  product.rows = region.operands[0].regrouped(groups);
  product.epilogue = region.epilogue.regrouped(groups);
  product.m = product.epilogue.shape[1];
  return product;
}

/// Narrow groups are multiplied several at a time, so that their channels fill whole pieces and tiles.
i64 groups_to_merge(i64 groups, i64 channel_bytes, i64 filters) {
  for (i64 count = 1; count < groups; ++count) {
    const i64 bytes = count * channel_bytes;
    if (groups % count == 0 && bytes % kPieceBytes == 0 && bytes >= 64 && count * filters >= 16) return count;
  }
  return groups;
}

Weights filter_weights(const Strided& array, const Extents& shape, i64 merged_groups) {
  const Extents strides = evaluate(array.strides);
  Weights weights{array.buffer, array.offset.value(), strides[0], strides[1], {0}, merged_groups};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    Extents offsets;
    for (const i64 start : weights.tap_offsets) {
      for (i64 tap = 0; tap < shape[axis]; ++tap) offsets.push_back(start + tap * strides[axis]);
    }
    weights.tap_offsets = std::move(offsets);
  }
  return weights;
}

Sliding sliding_of(const Node& conv, const Strided& x) {
  const auto spatial = [](const Shape& shape) { return Shape(shape.begin() + 2, shape.end()); };
  Sliding s{Window::of(conv),
            spatial(conv.inputs[0].shape()),
            spatial(x.strides),
            spatial(conv.result().shape()),
            evaluate(spatial(conv.inputs[1].shape())),
            conv.inputs[0].dim(0)};
  if (s.rank() == 1) {
    for (Extents* ones : {&s.window.strides, &s.window.dilations, &s.taps}) ones->insert(ones->begin(), 1);
    for (Shape* ones : {&s.sizes, &s.places}) ones->insert(ones->begin(), 1);
    for (Shape* zeros : {&s.window.before, &s.window.after, &s.pitches}) zeros->insert(zeros->begin(), 0);
  }
  return s;
}

/// The pitch of x[n, c, space...] as a matrix of pixels, if it is one.
std::optional<Dim> pixel_pitch(Strided x, Shape shape) {
  x.strides.erase(x.strides.begin() + 1);
  shape.erase(shape.begin() + 1);
  return merged_stride(x, shape, 0, static_cast<int>(shape.size()));
}

std::optional<Product> conv_product(const Region& region) {
  const Node& conv = *region.anchor;
  const Shape& input = conv.inputs[0].shape();
  const Shape& filters = conv.inputs[1].shape();
  const int rank = static_cast<int>(input.size());
  const std::optional<Strided> x = array_of(region, 0);
  const std::optional<Strided> w = array_of(region, 1);
  if (!w || !holds_weights(region, *w, filters) || rank < 3 || rank > 5) return {};

  const DType dtype = conv.inputs[0].dtype();
  const i64 groups = conv.attrs.integer("groups");
  const i64 merged = groups_to_merge(groups, filters[1].value() * static_cast<i64>(bytes_of(dtype)),
                                     filters[0].value() / groups);
  Product product{.inner_batch = groups / merged,
                  .n = filters[0] / groups * merged,
                  .depth = filters[1] * merged,
                  .weights = filter_weights(*w, evaluate(filters), merged)};
  Extents pixel_axes = axis_range(1, rank);
  pixel_axes[0] = 0;
  const Program by_pixel = region.epilogue.regrouped({pixel_axes, {1}});
  product.m = by_pixel.shape[0];
  product.epilogue = by_pixel.reindexed({product.inner_batch, product.m, product.n}, [&](const Shape& index) {
    return Shape{index[1], index[0] * product.n + index[2]};
  });

  const bool aligned = x && has_aligned_lines(*x, input, 1, dtype);
  const std::optional<Dim> pitch = aligned ? pixel_pitch(*x, input) : std::nullopt;
  if (is_pointwise(conv) && (pitch || !aligned)) {
    product.rows = region.operands[0].regrouped({{}, pixel_axes, {1}});
    if (pitch) product.a = Matrices{Address::of(region, *x), *pitch};
  } else if (aligned) {
    product.a = Matrices{Address::of(region, *x), x->strides[0], product.depth};
    product.sliding = sliding_of(conv, *x);
  } else {
    return {};
  }
  return product;
}

}  // namespace

bool runs_on_tensor_cores(const Node& node, const Target& target) {
  const DType left = node.inputs[0].dtype();
  const DType result = node.types[0].dtype;
  const bool sums_fit = is_integer(left) ? result == DType::I32 : is_float(result) && result != DType::F64;
  return sums_fit && has_tensor_cores_for(left, right_dtype_of(node), target) &&
         (left != DType::F32 || node.attrs.flag("tf32"));
}

bool gains_from_codes(const Node& product, const Target& target) {
  // Pictures and depthwise convolutions have kernels of their own, and would fill little of a product's
  // depth.
  constexpr i64 kLeastChannels = 8;
  return runs_on_tensor_cores(product, target) &&
         (product.is(ops::kMatmul) ||
          product.inputs[0].dim(1).bounds().low >= kLeastChannels * product.attrs.integer("groups"));
}

bool is_pointwise(const Node& conv) {
  const Window window = Window::of(conv);
  const auto all_are = [](const auto& values, i64 wanted) {
    return std::ranges::all_of(values, [&](const Dim& value) { return value == wanted; });
  };
  return conv.attrs.integer("groups") == 1 && all_are(std::span(conv.inputs[1].shape()).subspan(2), 1) &&
         all_are(window.strides, 1) && all_are(window.before, 0) && all_are(window.after, 0);
}

std::optional<Dim> merged_stride(const Strided& array, const Shape& shape, int first, int end) {
  Dim stride = 0;
  Dim extent = 1;
  for (int axis = end - 1; axis >= first; --axis) {
    if (shape[axis] == 1) continue;
    if (extent == 1) stride = array.strides[axis];
    if (array.strides[axis] != stride * extent) return {};
    extent *= shape[axis];
  }
  return stride;
}

OperandNeed matmul_need(const Node& node, int operand, const Target& target) {
  if (!runs_on_tensor_cores(node, target)) return {true, [](const Strided&) { return true; }};
  const Value value = node.inputs[operand];
  const int rank = value.rank();
  const bool turns = bits_of(value.dtype()) == 16;  // tensor cores can take such a right operand transposed
  const bool weights = operand == 1 && passes::viewed(value).made_by(ops::kConstant) &&
                       is_static({value.dim(-2), value.dim(-1)});
  const auto accepts = [=, shape = value.shape(), dtype = value.dtype()](const Strided& array) {
    if (weights && merged_stride(array, shape, 0, rank - 2) == Dim(0) && is_static(array.strides) &&
        array.offset.is_static())
      return true;
    if (!merged_stride(array, shape, 0, std::max(rank - 3, 0))) return false;
    return (operand == 1 && has_aligned_lines(array, shape, rank - 2, dtype)) ||
           ((operand != 1 || turns) && has_aligned_lines(array, shape, rank - 1, dtype));
  };
  Extents order = axis_range(0, rank);
  if (operand == 1 && !turns) std::swap(order[rank - 2], order[rank - 1]);
  return {true, accepts, order, kPieceBytes / static_cast<i64>(bytes_of(value.dtype()))};
}

Extents matmul_order(const Node& node) { return axis_range(0, node.result().rank()); }

bool is_plain_weights(Value weights) {
  const Node& node = *weights.node;
  const bool folds = node.op->op_class != OpClass::Named || node.is(ops::kMatmul);
  return folds && std::ranges::all_of(node.inputs, is_plain_weights);
}

std::optional<Product> Product::of(const Problem& problem) {
  const Region& region = problem.region;
  const DType dtype = problem.anchor().inputs[0].dtype();
  std::optional<Product> product =
      problem.anchor().is(ops::kConv) ? conv_product(region) : matmul_product(region);
  if (!product) return {};
  product->dtype = dtype;
  product->right_dtype = right_dtype_of(problem.anchor());
  product->sparse = problem.anchor().attrs.flag("sparse") && product->weights;
  if (problem.anchor().is(kCodedMatmul)) {
    if (!product->weights) return {};
    product->coding = coding_of(region);
  }
  if (problem.anchor().is(kNormalizedMatmul)) {
    product->normalized = true;
    product->centered = problem.anchor().attrs.flag("center");
    product->epsilon = static_cast<float>(problem.anchor().attrs.real("epsilon"));
  }
  product->guard = is_less(0, problem.anchor().inputs[0].size());
  for (const Dim& extent : {product->batch() * product->m, product->n, product->depth})
    product->guard *= is_less(extent, kMaxNarrowIndex);
  return product;
}

}  // namespace kiln::cuda
