#include "generator.h"

#include <algorithm>

#include "draft.h"

namespace kiln::test {
namespace {

constexpr i64 kMostElements = 60'000;
constexpr int kMostRank = 6;

enum class Theme { Image, Sequence, Any };

Shape first_shape(Draft& d, Theme theme) {
  if (theme == Theme::Sequence) return {d.size(3), d.size(140), d.channels(136)};
  if (theme == Theme::Image) {
    Shape shape{d.size(2), d.channels(72)};
    const int axes = d.any_of({1, 2, 2, 2, 2, 2, 3});
    while (shape.size() < axes + 2) {
      const i64 room = kMostElements / 4 / std::max<i64>(d.largest(product(shape)), 1);
      shape.push_back(d.size(shape.size() == axes + 1 ? std::clamp<i64>(room, 1, 140) : 12));
    }
    return shape;
  }
  Shape shape;
  for (i64 axes = d.between(0, 4); axes > 0; --axes) {
    const i64 room = kMostElements / 4 / std::max<i64>(d.largest(product(shape)), 1);
    shape.insert(shape.begin() + d.between(0, std::ssize(shape)), d.size(std::max<i64>(room, 1)));
  }
  return shape;
}

Step next_step(Draft& d, Theme theme, DType dtype) {
  if (d.one_in(12)) return d.any_of<Step>({random_control, random_conversion});
  if (is_float(dtype) && theme == Theme::Image && !d.one_in(3)) {
    return d.any_of<Step>(
        {random_conv, random_conv, random_conv, random_resampling, random_activation, random_join});
  }
  if (is_float(dtype) && theme == Theme::Sequence && !d.one_in(3)) {
    return d.any_of<Step>({random_matmul, random_matmul, random_attention, random_norm, random_activation});
  }
  if (is_float(dtype) && d.one_in(3)) return d.any_of<Step>({random_activation, random_matmul, random_norm});
  return d.any_of<Step>({random_view, random_view, random_view, random_join, random_indexing,
                         random_arithmetic, random_arithmetic, random_reduction});
}

}  // namespace

Extents Draft::permutation(int rank) {
  Extents perm = axis_range(0, rank);
  for (int i = 1; i < rank; ++i) std::swap(perm[i], perm[between(0, i)]);
  return perm;
}

i64 Draft::extent(i64 most) {
  if (one_in(60)) return 0;
  const i64 tile = i64{1} << between(3, 10);
  const i64 wanted = any_of<i64>({1, between(2, 7), between(2, 7), between(8, 40), tile, tile + 1});
  return wanted <= most ? wanted : between(1, most);
}

Dim Draft::size(i64 most) {
  if (!symbolic || one_in(3)) return extent(most);
  const i64 runs[] = {extent(most), extent(most)};
  const i64 low = std::min({runs[0], runs[1], any_of<i64>({0, 1, 1, most})});
  const Dim symbol = b.new_symbol("n", {low, one_in(4) ? 100'000 : std::max(runs[0], runs[1])});
  for (int run = 0; run < 2 && !symbol.is_static(); ++run) {
    sizes[run][symbol.as_symbol()->name] = runs[run];
    bindings_[run].set(symbol, runs[run]);
  }
  return symbol;
}

i64 Draft::channels(i64 most) {
  const i64 wanted = any_of<i64>({1, 3, 4, 8, 12, 16, 17, 24, 32, 32, 48, 64, 64, 65, 72, 128, 136});
  return wanted <= most ? wanted : between(1, most);
}

i64 Draft::largest(const Dim& size) const {
  return std::max(size.evaluate(bindings_[0]), size.evaluate(bindings_[1]));
}

Value Draft::input(Shape shape, DType dtype) {
  return b.input(fmt::format("x{}", b.graph().inputs().size()), {dtype, std::move(shape)});
}

Value Draft::weight(const Shape& shape, DType dtype, double scale) {
  std::vector<double> elements = random_tensor(dtype, evaluate(shape), random_()).to_doubles();
  for (double& element : elements) element *= scale;
  return b.constant(Tensor::of(dtype, evaluate(shape), elements));
}

Value Draft::partner(Value x) {
  for (const Value earlier : values) {
    if (earlier != x && earlier.type() == x.type() && one_in(2)) return earlier;
  }
  Shape shape = x.shape();
  const bool repeats = one_in(2);
  for (Dim& dim : shape) {
    if ((repeats && one_in(2)) || !(dim.is_static() || dim.as_symbol())) dim = 1;
  }
  return is_static(shape) && one_in(2) ? weight(shape, x.dtype()) : input(shape, x.dtype());
}

Value Draft::per_channel(Value x, int axis) {
  Shape shape(x.rank(), 1);
  if (x.dim(axis).is_static()) shape[axis] = x.dim(axis);
  return weight(shape, x.dtype());
}

RandomCase random_case(u64 seed) {
  RandomCase result;
  Draft d(result.graph, seed);
  d.symbolic = d.one_in(3);
  const Theme theme = d.any_of({Theme::Image, Theme::Sequence, Theme::Any});
  DType dtype = d.one_in(8) ? DType::F16 : DType::F32;
  if (theme == Theme::Any && d.one_in(3)) dtype = d.any_of({DType::I32, DType::I64, DType::U8, DType::F64});
  result.precision.dtype = d.any_of(
      {DType::F32, DType::F32, DType::F32, DType::F16, DType::F16, DType::F16, DType::F16, DType::BF16});
  result.precision.tf32 = d.one_in(2);

  d.values.push_back(d.input(first_shape(d, theme), dtype));
  const i64 wanted = d.between(1, 8);
  for (int attempt = 0; attempt < 40 && d.values.size() <= wanted; ++attempt) {
    const Value x = d.one_in(5) ? d.values[d.between(0, std::ssize(d.values) - 1)] : d.values.back();
    const Builder::Scope scope(d.b, {fmt::format("step{}", attempt)});
    const Value y = next_step(d, theme, dtype)(d, x);
    if (y && y.rank() <= kMostRank && d.largest(y.size()) <= kMostElements) d.values.push_back(y);
  }
  d.b.output("y", d.values.back());
  for (std::size_t i = 0; i + 1 < d.values.size(); ++i) {
    if (d.one_in(8)) d.b.output(fmt::format("y{}", i), d.values[i]);
  }
  result.graph.remove_dead_nodes();
  result.sizes = d.sizes;
  if (d.sizes[0] == d.sizes[1]) result.sizes.pop_back();
  return result;
}

}  // namespace kiln::test
