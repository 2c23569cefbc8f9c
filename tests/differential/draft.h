// A random graph while it grows, and the steps that it grows by.
#pragma once

#include <initializer_list>
#include <random>

#include "ir/builder.h"
#include "support/tensors.h"

namespace kiln::test {

class Draft {
 public:
  Draft(Graph& graph, u64 seed) : b(graph), random_(seed) {}

  /// Both ends included. The standard's distributions differ between libraries, so they are not used.
  i64 between(i64 low, i64 high) { return low + static_cast<i64>(random_() % (high - low + 1)); }
  bool one_in(i64 count) { return between(1, count) == 1; }
  template <class T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  int any_axis(Value x) { return static_cast<int>(between(0, x.rank() - 1)); }
  Extents permutation(int rank);

  /// At most `most`: often 1, a whole tile or just past one, and now and then 0.
  i64 extent(i64 most);
  /// The same, or a symbol.
  Dim size(i64 most);
  i64 channels(i64 most);
  /// The larger of the values that the size takes in the two runs.
  i64 largest(const Dim& size) const;

  Value input(Shape shape, DType dtype);
  Value weight(const Shape& shape, DType dtype, double scale = 1);
  /// An earlier value, an input or a weight that broadcasts to the shape of x.
  Value partner(Value x);
  /// A constant that varies along one axis of x.
  Value per_channel(Value x, int axis);

  Builder b;
  std::vector<Value> values;
  std::vector<Sizes> sizes{{}, {}};
  bool symbolic = false;

 private:
  std::mt19937_64 random_;
  Bindings bindings_[2];
};

/// Adds some nodes after x and gives their result, or null if x does not suit.
using Step = Value (*)(Draft& d, Value x);

// Views, indexing, arithmetic and reductions, for any type of number.
Value random_view(Draft& d, Value x);
Value random_join(Draft& d, Value x);
Value random_indexing(Draft& d, Value x);
Value random_arithmetic(Draft& d, Value x);
Value random_reduction(Draft& d, Value x);
Value random_conversion(Draft& d, Value x);

// Branches, loops and sizes that depend on data.
Value random_control(Draft& d, Value x);

// Layers, for floats.
Value random_activation(Draft& d, Value x);
Value random_conv(Draft& d, Value x);
Value random_resampling(Draft& d, Value x);
Value random_matmul(Draft& d, Value x);
Value random_norm(Draft& d, Value x);
Value random_attention(Draft& d, Value x);

}  // namespace kiln::test
