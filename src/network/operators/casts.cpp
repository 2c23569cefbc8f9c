#include <cmath>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// The cast op rounds a power of two up, so the other modes first move the value down to one.
Value cast_to_exponent(Builder& b, const Call& c) {
  constexpr i64 kExponentBits = 0x7f800000;
  constexpr i64 kHalfStep = 0x00400000;
  const std::string mode = c.choice("round_mode", {"up", "down", "nearest"});
  Value x = b.abs(b.cast(c[0], DType::F32));
  if (c.flag("saturate", true)) x = b.min(x, std::ldexp(1, 127));
  if (mode != "up") {
    const Value bits = b.add(b.bitcast(x, DType::U32), mode == "nearest" ? kHalfStep : 0);
    x = b.select(b.is_nan(x), x, b.bitcast(b.bit_and(bits, kExponentBits), DType::F32));
  }
  return b.cast(x, DType::F8E8M0);
}

/// Before opset 24, an infinity does not saturate in the types without a negative zero.
Value saturable(Builder& b, const Call& c, DType dtype) {
  if (c.opset() >= 24 || !is_float(c[0].dtype()) ||
      (dtype != DType::F8E4M3FNUZ && dtype != DType::F8E5M2FNUZ))
    return c[0];
  const Value x = widened(b, c[0]);
  return b.select(b.equal(b.abs(x), kInfinity), std::nan(""), x);
}

Value cast_to(Builder& b, const Call& c, DType dtype) {
  if (dtype == c[0].dtype()) return c[0];
  if (dtype == DType::F8E8M0) return cast_to_exponent(b, c);
  const bool saturates = is_float(dtype) && bits_of(dtype) == 8 && c.flag("saturate", true);
  if (saturates) return saturating_cast(b, saturable(b, c, dtype), dtype);
  // ONNX wraps what is too large for a sub-byte integer, where the cast op would saturate it to a byte first.
  const bool wraps = is_integer(dtype) && bits_of(dtype) < 8 && is_float(c[0].dtype());
  return b.cast(wraps ? b.cast(c[0], DType::I32) : c[0], dtype);
}

Results cast(Builder& b, const Call& c) { return cast_to(b, c, c.dtype("to")); }
Results cast_like(Builder& b, const Call& c) { return cast_to(b, c, c[1].dtype()); }
Results bit_cast(Builder& b, const Call& c) { return b.bitcast(c[0], c.dtype("to")); }

const Family kCasts("Casts", {
                                 {"BitCast", bit_cast, 1, "to"},
                                 {"Cast", cast, 1, "round_mode saturate to",
                                  "A float beyond an integer type's range saturates, and NaN gives 0."},
                                 {"CastLike", cast_like, 2, "round_mode saturate"},
                             });

}  // namespace
}  // namespace kiln::network
