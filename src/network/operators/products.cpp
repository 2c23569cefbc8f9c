// Matrix products and determinants.
#include "ir/loops.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Value transposed_if(Builder& b, bool condition, Value x) {
  return condition && x.rank() > 1 ? move_axis(b, x, -2, -1) : x;
}

Results matmul(Builder& b, const Call& c) { return b.matmul(c[0], c[1]); }

Results gemm(Builder& b, const Call& c) {
  const Value left = transposed_if(b, c.flag("transA"), c.ranked(0, 2));
  const Value right = transposed_if(b, c.flag("transB"), c.ranked(1, 2));
  Value y = scaled(b, b.matmul(left, right), c.real("alpha", 1));
  if (c.has(2) && c.real("beta", 1) != 0)
    y = b.add(y, b.broadcast_to(scaled(b, c[2], c.real("beta", 1)), y.shape()));
  if (!c.has("activation")) return y;
  return activate(b, c.text("activation"), y, c.optional_real("activation_alpha"),
                  c.optional_real("activation_beta"));
}

Results fused_matmul(Builder& b, const Call& c) {
  const auto operand = [&](int input, const std::string& suffix) {
    const Value x = c.flag("transBatch" + suffix) ? move_axis(b, c[input], 0, -2) : c[input];
    return transposed_if(b, c.flag("trans" + suffix), x);
  };
  const Value left = operand(0, "A");
  return scaled(b, b.matmul(left, operand(1, "B")), c.real("alpha", 1));
}

/// One step of Gaussian elimination with partial pivoting, on matrices [batch, n, n] and their determinants
/// so far.
std::vector<Value> eliminate_column(Builder& b, const Trip& trip) {
  const Value step = trip.number;
  const auto column_of = [&](Value matrices) { return b.unsqueeze(b.take(matrices, step, 2), 2); };
  const Value row = b.iota(trip.carried[0].shape(), 1);
  const Value column = column_of(trip.carried[0]);
  const Value candidates = b.select(b.less(b.iota(column.shape(), 1), step), -1, b.abs(column));
  const Value best = position_of_best(b, ScalarOp::Max, candidates, 1);
  const Value source_row = b.select(b.equal(row, step), best, b.select(b.equal(row, best), step, row));
  const Value swapped = b.take_along(trip.carried[0], source_row, 1);

  const Value pivot_row = b.unsqueeze(b.take(swapped, step, 1), 1);
  const Value pivot = column_of(pivot_row);
  const Value factor = b.select(b.equal(pivot, 0), 0, b.div(column_of(swapped), pivot));
  return {b.select(b.less(step, row), b.sub(swapped, b.mul(factor, pivot_row)), swapped),
          b.mul(trip.carried[1], b.select(b.equal(best, step), pivot, b.neg(pivot)))};
}

Results determinant(Builder& b, const Call& c) {
  const Value x = c[0];
  require(x.rank() >= 2, "expected matrices, not shape {}", x.shape());
  const Shape batch = part_of(x.shape(), 0, x.rank() - 2);
  const Value matrices = b.reshape(widened(b, x), {product(batch), x.dim(-1), x.dim(-1)});
  const Value ones = b.full({product(batch), 1, 1}, 1, matrices.dtype());
  return b.cast(b.reshape(counted_loop(b, x.dim(-1), {matrices, ones}, {}, eliminate_column)[1], batch),
                x.dtype());
}

const Family kProducts("Matrix products",
                       {
                           {"Det", determinant, 1},
                           {"Gemm", gemm, 3, "alpha beta transA transB"},
                           {"MatMul", matmul, 2},
                           {"com.microsoft.FusedGemm", gemm, 3,
                            "activation activation_alpha activation_beta alpha beta transA transB"},
                           {"com.microsoft.FusedMatMul", fused_matmul, 2,
                            "alpha transA transB transBatchA transBatchB"},
                       });

}  // namespace
}  // namespace kiln::network
