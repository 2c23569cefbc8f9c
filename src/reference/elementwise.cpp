#include <algorithm>

#include "base/dispatch.h"
#include "ir/scalar_math.h"
#include "reference/primitives.h"

namespace kiln::reference {
namespace {

// The loops take their function as a pointer, so that each is compiled once for a type, not once for an op.

template <class T, class Result>
void map(Result (*function)(T), const Tensors& operands, const Tensor& result) {
  std::ranges::transform(operands[0].elements<const T>(), result.elements<Result>().begin(), function);
}

template <class T, class Result>
void map(Result (*function)(T, T), const Tensors& operands, const Tensor& result) {
  std::ranges::transform(operands[0].elements<const T>(), operands[1].elements<const T>(),
                         result.elements<Result>().begin(), function);
}

template <class T>
void apply(ScalarOp op, const Tensors& operands, const Tensor& result) {
#define KILN_APPLY(name, Name, domain)                                     \
  if constexpr (kInDomain<Domain::domain, T>) {                            \
    if (op == ScalarOp::Name) return map(math::name<T>, operands, result); \
  }
  KILN_UNARY_OPS(KILN_APPLY)
  KILN_BINARY_OPS(KILN_APPLY)
#undef KILN_APPLY
  internal_error("{} does not take {}", op_of(op).name, operands[0].dtype());
}

Tensor select(const Tensor& condition, const Tensor& yes, const Tensor& no) {
  Tensor result(yes.dtype(), yes.shape());
  const std::size_t width = bytes_of(yes.dtype());
  for (i64 i = 0; i < result.size(); ++i) {
    const Tensor& chosen = condition.elements<const bool>()[i] ? yes : no;
    std::copy_n(static_cast<const u8*>(chosen.data()) + i * width, width,
                static_cast<u8*>(result.data()) + i * width);
  }
  return result;
}

}  // namespace

Tensor run_elementwise(const Node& node, const Tensors& operands) {
  const DType dtype = node.types[0].dtype;
  const Tensor& x = operands[0];
  if (node.is(ops::kCast)) return x.converted(dtype);
  if (node.is(ops::kBitcast)) return {dtype, x.shape(), x.storage()};
  if (node.is(ops::kSelect)) return select(x, operands[1], operands[2]);

  const DType compute = compute_type(x.dtype());
  Tensors wide;
  for (const Tensor& operand : operands) wide.push_back(operand.converted(compute));
  const Tensor result(compute_type(dtype), x.shape());
  dispatch_native(compute, [&]<class T>(T) { apply<T>(node.op->scalar, wide, result); });
  return result.converted(dtype);
}

}  // namespace kiln::reference
