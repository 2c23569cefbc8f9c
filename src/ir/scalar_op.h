#pragma once

#include "base/elements.h"
#include "kiln/dtype.h"

// The elementwise ops whose operands share one type: the name (also of the function in scalar_math.h), the
// enumerator, and the types accepted. Declarations, Builder methods and back ends' loops expand these lists.
#define KILN_UNARY_OPS(X)      \
  X(neg, Neg, Number)          \
  X(abs, Abs, Number)          \
  X(sign, Sign, Number)        \
  X(floor, Floor, Float)       \
  X(ceil, Ceil, Float)         \
  X(round, Round, Float)       \
  X(sqrt, Sqrt, Float)         \
  X(rsqrt, Rsqrt, Float)       \
  X(exp, Exp, Float)           \
  X(log, Log, Float)           \
  X(sin, Sin, Float)           \
  X(cos, Cos, Float)           \
  X(tan, Tan, Float)           \
  X(asin, Asin, Float)         \
  X(acos, Acos, Float)         \
  X(atan, Atan, Float)         \
  X(sinh, Sinh, Float)         \
  X(cosh, Cosh, Float)         \
  X(tanh, Tanh, Float)         \
  X(asinh, Asinh, Float)       \
  X(acosh, Acosh, Float)       \
  X(atanh, Atanh, Float)       \
  X(erf, Erf, Float)           \
  X(sigmoid, Sigmoid, Float)   \
  X(softplus, Softplus, Float) \
  X(gelu, Gelu, Float)         \
  X(is_nan, IsNan, Float)      \
  X(bit_not, BitNot, Bits)
#define KILN_BINARY_OPS(X)            \
  X(add, Add, Number)                 \
  X(sub, Sub, Number)                 \
  X(mul, Mul, Number)                 \
  X(div, Div, Number)                 \
  X(rem, Rem, Number)                 \
  X(pow, Pow, Number)                 \
  X(min, Min, Any)                    \
  X(max, Max, Any)                    \
  X(bit_and, BitAnd, Bits)            \
  X(bit_or, BitOr, Bits)              \
  X(bit_xor, BitXor, Bits)            \
  X(shift_left, ShiftLeft, Integer)   \
  X(shift_right, ShiftRight, Integer) \
  X(equal, Equal, Any)                \
  X(less, Less, Any)                  \
  X(less_equal, LessEqual, Any)

namespace kiln {

enum class ScalarOp : u8 {
  None,
#define KILN_ENUMERATOR(name, Name, domain) Name,
  KILN_UNARY_OPS(KILN_ENUMERATOR) KILN_BINARY_OPS(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
      Select,
  Cast,
  Bitcast,
};

/// The element types that an op accepts. Bits are integers and bool.
enum class Domain : u8 { Any, Number, Float, Integer, Bits };

constexpr bool domain_accepts(Domain domain, bool floating, bool boolean) {
  switch (domain) {
    case Domain::Number: return !boolean;
    case Domain::Float: return floating;
    case Domain::Integer: return !floating && !boolean;
    case Domain::Bits: return !floating;
    default: return true;
  }
}

template <Domain kDomain, class T>
inline constexpr bool kInDomain = domain_accepts(kDomain, kIsFloat<T>, kIsBool<T>);

constexpr bool gives_bool(ScalarOp op) {
  return op == ScalarOp::IsNan || op == ScalarOp::Equal || op == ScalarOp::Less || op == ScalarOp::LessEqual;
}

}  // namespace kiln
