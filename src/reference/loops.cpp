// Indexing, and the ops that combine many elements. Those work on 64 bits and round once at the end.
#include <algorithm>
#include <numeric>

#include "base/dispatch.h"
#include "ir/scalar_math.h"
#include "reference/copy.h"
#include "reference/primitives.h"

namespace kiln::reference {
namespace {

/// Calls `compute` with a value of the widest type of dtype's kind, and that type's DType.
template <class Compute>
Tensor in_widest_type(DType dtype, const Compute& compute) {
  if (is_float(dtype)) return compute(f64{}, DType::F64);
  return is_signed_integer(dtype) ? compute(i64{}, DType::I64) : compute(u64{}, DType::U64);
}

template <class T>
T combined(ScalarOp combiner, T total, T next) {
  switch (combiner) {
    case ScalarOp::Add: return math::add(total, next);
    case ScalarOp::Mul: return math::mul(total, next);
    case ScalarOp::Min: return math::min(total, next);
    case ScalarOp::Max: return math::max(total, next);
    default: return next;
  }
}

/// The position in `data` of each element that the indices name.
std::vector<i64> flat_positions(const Node& node, const Tensor& data, std::span<const Tensor> indices) {
  std::vector<i64> positions(indices[0].size());
  for (int axis = 0; axis < data.rank(); ++axis) {
    const i64 size = data.shape()[axis];
    for (std::size_t i = 0; const i64 index : indices[axis].elements<const i64>()) {
      if (index < 0 || index >= size) {
        fail("{}: index {} is out of range for an axis of size {}", describe(node), index, size);
      }
      positions[i] = positions[i] * size + index;
      ++i;
    }
  }
  return positions;
}

/// A tensor's elements as rows that run along some of its axes.
struct Rows {
  Rows(const Extents& shape, const Extents& axes) {
    for (i64 axis = 0; axis < shape.size(); ++axis) {
      const bool along = std::ranges::count(axes, axis) > 0;
      (along ? length : count) *= shape[axis];
      if (!along) order.push_back(axis);
    }
    order.insert(order.end(), axes.begin(), axes.end());
  }

  Tensor from(const Tensor& x) const { return transposed(x, order); }
  Tensor restored(const Tensor& rows) const {
    Extents inverse(order.size());
    for (i64 i = 0; i < order.size(); ++i) inverse[order[i]] = i;
    return transposed(rows, inverse);
  }

  Extents order;
  i64 count = 1;
  i64 length = 1;
};

}  // namespace

Tensor run_gather(const Node& node, const Tensors& operands) {
  const Tensor& data = operands[0];
  Tensor result(data.dtype(), operands[1].shape());
  const std::size_t width = bytes_of(data.dtype());
  u8* next = static_cast<u8*>(result.data());
  for (const i64 position : flat_positions(node, data, std::span(operands).subspan(1))) {
    next = std::copy_n(static_cast<const u8*>(data.data()) + position * width, width, next);
  }
  return result;
}

Tensor run_scatter(const Node& node, const Tensors& operands) {
  const Tensor& data = operands[0];
  const std::vector<i64> positions = flat_positions(node, data, std::span(operands).subspan(2));
  const ScalarOp combiner = combiner_of(node);
  return in_widest_type(data.dtype(), [&]<class T>(T, DType wide) {
    const Tensor result = gathered(data.shape(), {data.converted(wide)});
    const Tensor updates = operands[1].converted(wide);
    for (std::size_t i = 0; i < positions.size(); ++i) {
      T& element = result.elements<T>()[positions[i]];
      element = combined(combiner, element, updates.elements<T>()[i]);
    }
    return result.converted(data.dtype());
  });
}

Tensor run_reduce(const Node& node, const Tensor& x) {
  const Extents axes = node.attrs.integers("axes");
  const ScalarOp combiner = combiner_of(node);
  const Rows rows(x.shape(), axes);
  Extents shape = x.shape();
  for (const i64 axis : axes) shape[axis] = 1;
  return in_widest_type(x.dtype(), [&]<class T>(T, DType wide) {
    const Tensor source = rows.from(x).converted(wide);
    const Tensor identity = identity_of(combiner, x.dtype()).converted(wide);
    const Tensor result(wide, shape);
    for (i64 row = 0; row < rows.count; ++row) {
      T total = identity.elements<T>()[0];
      for (const T next : source.elements<T>().subspan(row * rows.length, rows.length)) {
        total = combined(combiner, total, next);
      }
      result.elements<T>()[row] = total;
    }
    return result.converted(x.dtype());
  });
}

Tensor run_scan(const Node& node, const Tensor& x) {
  const ScalarOp combiner = combiner_of(node);
  const Rows rows(x.shape(), {node.attrs.integer("axis")});
  return in_widest_type(x.dtype(), [&]<class T>(T, DType wide) {
    const Tensor result = rows.from(x).converted(wide);
    const std::span<T> elements = result.elements<T>();
    for (i64 i = 0; i < result.size(); ++i) {
      if (i % rows.length != 0) elements[i] = combined(combiner, elements[i - 1], elements[i]);
    }
    return rows.restored(result.converted(x.dtype()));
  });
}

Tensor run_argsort(const Node& node, const Tensor& x) {
  const bool descending = node.attrs.flag("descending");
  const Rows rows(x.shape(), {node.attrs.integer("axis")});
  return in_widest_type(x.dtype(), [&]<class T>(T, DType wide) {
    const Tensor keys = rows.from(x).converted(wide);
    const Tensor result(DType::I64, keys.shape());
    for (i64 row = 0; row < rows.count; ++row) {
      const T* key = keys.elements<T>().data() + row * rows.length;
      const std::span<i64> order = result.elements<i64>().subspan(row * rows.length, rows.length);
      std::iota(order.begin(), order.end(), i64{0});
      std::ranges::stable_sort(order, [&](i64 i, i64 j) {
        if (descending) std::swap(i, j);
        return key[i] < key[j] || (math::is_nan(key[j]) && !math::is_nan(key[i]));
      });
    }
    return rows.restored(result);
  });
}

Tensor run_matmul(const Node& node, const Tensors& operands) {
  const DType dtype = node.types[0].dtype;
  Extents shape = operands[0].shape();
  const i64 height = shape[shape.size() - 2];
  const i64 depth = shape.back();
  const i64 width = shape.back() = operands[1].shape().back();
  return in_widest_type(dtype, [&]<class T>(T, DType wide) {
    const Tensor a = operands[0].converted(compute_type(dtype)).converted(wide);
    const Tensor b = operands[1].converted(compute_type(dtype)).converted(wide);
    const Tensor result = Tensor::zeros(wide, shape);
    for (i64 row = 0; row * width < result.size(); ++row) {
      T* sums = result.elements<T>().data() + row * width;
      for (i64 k = 0; k < depth; ++k) {
        const T left = a.elements<T>()[row * depth + k];
        const T* right = b.elements<T>().data() + (row / height * depth + k) * width;
        for (i64 column = 0; column < width; ++column) {
          sums[column] = math::add(sums[column], math::mul(left, right[column]));
        }
      }
    }
    return result.converted(dtype);
  });
}

}  // namespace kiln::reference
