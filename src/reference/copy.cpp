#include "reference/copy.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/error.h"

namespace kiln::reference {
namespace {

struct Axis {
  i64 size = 1;
  i64 from = 0;
  i64 to = 0;
};

/// The fewest axes that describe the copy, and at least two. The result is densest along the last, and the
/// source along one of the last two.
std::vector<Axis> loop_order(const Extents& shape, const Strided& from, const Strided& to) {
  std::vector<Axis> given;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) given.push_back({shape[i], from.strides[i], to.strides[i]});
  }
  std::ranges::sort(given, std::greater(), [](const Axis& axis) { return std::abs(axis.to); });
  std::vector<Axis> axes;
  for (const Axis& axis : given) {
    if (!axes.empty() && axes.back().from == axis.size * axis.from && axes.back().to == axis.size * axis.to) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{});
  const auto dense = std::ranges::find(axes, 1, &Axis::from);
  if (dense < axes.end() - 2) std::rotate(dense, dense + 1, axes.end() - 1);
  return axes;
}

template <class T>
void copy_plane(const Axis rows, const Axis columns, const T* from, T* to) {
  if (columns.from == 1 && columns.to == 1) {
    for (i64 row = 0; row < rows.size; ++row)
      std::copy_n(from + row * rows.from, columns.size, to + row * rows.to);
    return;
  }
  constexpr i64 kTile = 32;  // both sides of a transposed tile stay in the first-level cache
  for (i64 top = 0; top < rows.size; top += kTile) {
    for (i64 left = 0; left < columns.size; left += kTile) {
      const i64 bottom = std::min(top + kTile, rows.size);
      const i64 right = std::min(left + kTile, columns.size);
      for (i64 row = top; row < bottom; ++row) {
        for (i64 column = left; column < right; ++column) {
          to[row * rows.to + column * columns.to] = from[row * rows.from + column * columns.from];
        }
      }
    }
  }
}

template <class T>
void copy_axes(std::span<const Axis> axes, const T* from, T* to) {
  if (axes.size() == 2) return copy_plane(axes[0], axes[1], from, to);
  for (i64 i = 0; i < axes[0].size; ++i)
    copy_axes(axes.subspan(1), from + i * axes[0].from, to + i * axes[0].to);
}

template <class T>
void copy_as(const Extents& shape, const Strided& from, const Strided& to) {
  copy_axes(loop_order(shape, from, to), from.tensor.elements<const T>().data() + from.offset,
            to.tensor.elements<T>().data() + to.offset);
}

void ensure_inside(const Extents& shape, const Strided& array) {
  ensure(array.strides.size() == shape.size(), "strides {} do not suit shape {}", array.strides, shape);
  i64 first = array.offset;
  i64 last = array.offset;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    (array.strides[i] < 0 ? first : last) += (shape[i] - 1) * array.strides[i];
  }
  ensure(first >= 0 && last < array.tensor.size(), "a copy reaches elements {} to {} of {}", first, last,
         array.tensor.size());
}

}  // namespace

Extents strides_of(const Extents& shape) {
  Extents strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), i64{1}, std::multiplies());
  return strides;
}

void strided_copy(const Extents& shape, const Strided& from, const Strided& to) {
  if (std::ranges::count(shape, 0) > 0) return;
  ensure_inside(shape, from);
  ensure_inside(shape, to);
  const std::size_t width = bytes_of(from.tensor.dtype());
  ensure(width == bytes_of(to.tensor.dtype()), "cannot copy {} to {}", from.tensor.dtype(),
         to.tensor.dtype());
  switch (width) {
    case 1: return copy_as<u8>(shape, from, to);
    case 2: return copy_as<u16>(shape, from, to);
    case 4: return copy_as<u32>(shape, from, to);
    default: return copy_as<u64>(shape, from, to);
  }
}

Tensor gathered(const Extents& shape, const Strided& from) {
  Tensor result(from.tensor.dtype(), shape);
  strided_copy(shape, from, {result});
  return result;
}

Tensor transposed(const Tensor& x, const Extents& perm) {
  const Extents own_strides = strides_of(x.shape());
  Extents shape;
  Extents strides;
  for (const i64 axis : perm) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(own_strides[axis]);
  }
  return gathered(shape, {x, strides});
}

Tensor padded(const Tensor& x, const Extents& shape, const Extents& before, const Tensor& fill) {
  Tensor result = gathered(shape, {fill, Extents(shape.size(), 0)});
  const Extents strides = strides_of(shape);
  const i64 offset = std::inner_product(before.begin(), before.end(), strides.begin(), i64{0});
  strided_copy(x.shape(), {x}, {result, strides, offset});
  return result;
}

}  // namespace kiln::reference
