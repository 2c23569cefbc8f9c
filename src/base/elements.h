// How each element type is stored, and converted to the type that arithmetic on it uses.
// Both the host compiler and NVRTC read this file, so it includes nothing.
#pragma once

namespace kiln {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using f32 = float;
using f64 = double;

template <class To, class From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

template <class T>
inline constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);
template <class T>
inline constexpr bool kIsBool = T(2) == T(1);
template <class T>
inline constexpr bool kIsSigned = T(-1) < T(1) && !kIsBool<T>;

/// What a small float format does with its largest exponent and its negative zero.
enum class Specials { Ieee, NanOnly, NanForNegativeZero, None };

/// A float of fewer than 32 bits. Rounds to nearest even. What is too large becomes infinity if the format
/// has one, else NaN if it has that, else the largest value.
template <class Bits, int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
struct SmallFloat {
  using Compute = float;
  Bits bits;

  static constexpr u32 kSign = 1u << (kExponentBits + kMantissaBits);
  static constexpr u32 kInfinity = kSign - (1u << kMantissaBits);
  static constexpr u32 kLargest = kSpecials == Specials::Ieee      ? kInfinity - 1
                                  : kSpecials == Specials::NanOnly ? kSign - 2
                                                                   : kSign - 1;
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr u32 kRebias = u32{127 - kBias} << 23;
  /// The float whose last place is worth one step of this format's subnormals.
  static constexpr u32 kSubnormalUnit = kRebias + (u32{kDropped + 1} << 23);

  static SmallFloat from(float value) {
    const u32 sign = bit_cast<u32>(value) >> 31 ? kSign : 0;
    const u32 magnitude = bit_cast<u32>(value) & 0x7fffffffu;
    u32 rounded = 0;
    if (kRebias != 0 && magnitude < kRebias + (1u << 23)) {
      rounded = bit_cast<u32>(bit_cast<float>(magnitude) + bit_cast<float>(kSubnormalUnit)) - kSubnormalUnit;
    } else {
      rounded = (magnitude - kRebias + (1u << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
    }
    if constexpr (kSpecials == Specials::NanForNegativeZero) {
      return {Bits(rounded > kLargest ? kSign : rounded == 0 ? 0 : sign | rounded)};
    } else {
      constexpr u32 kOverflow = kSpecials == Specials::None ? kLargest : kLargest + 1;
      if (magnitude > 0x7f800000u) return {Bits(kSpecials == Specials::None ? kSign : sign | (kSign - 1))};
      return {Bits(sign | (rounded > kLargest ? kOverflow : rounded))};
    }
  }

  float get() const {
    const u32 magnitude = bits & (kSign - 1);
    u32 wide = (magnitude << kDropped) + kRebias;
    if (kRebias != 0 && magnitude < (1u << kMantissaBits)) {
      wide = bit_cast<u32>(bit_cast<float>(kSubnormalUnit + magnitude) - bit_cast<float>(kSubnormalUnit));
    }
    if (magnitude > kLargest) {
      wide = kSpecials == Specials::Ieee && magnitude == kInfinity ? 0x7f800000u : 0x7fc00000u;
    }
    if (kSpecials == Specials::NanForNegativeZero && bits == kSign) wide = 0x7fc00000u;
    return bit_cast<float>(wide | (bits & kSign ? 0x80000000u : 0));
  }
};

using f16 = SmallFloat<u16, 5, 10, 15, Specials::Ieee>;
using bf16 = SmallFloat<u16, 8, 7, 127, Specials::Ieee>;
using f8e4m3 = SmallFloat<u8, 4, 3, 7, Specials::NanOnly>;
using f8e4m3fnuz = SmallFloat<u8, 4, 3, 8, Specials::NanForNegativeZero>;
using f8e5m2 = SmallFloat<u8, 5, 2, 15, Specials::Ieee>;
using f8e5m2fnuz = SmallFloat<u8, 5, 2, 16, Specials::NanForNegativeZero>;
using f4e2m1 = SmallFloat<u8, 2, 1, 1, Specials::None>;

#ifdef __CUDACC_RTC__
template <>
inline f16 f16::from(float value) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}
template <>
inline float f16::get() const {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}
#endif
template <>
inline float bf16::get() const {
  return bit_cast<float>(u32{bits} << 16);
}

/// A power of two: a float's exponent alone. Rounds magnitudes up.
struct f8e8m0 {
  using Compute = float;
  u8 bits;

  static f8e8m0 from(float value) {
    const u32 magnitude = bit_cast<u32>(value) & 0x7fffffffu;
    const u32 exponent = magnitude <= 0x400000u ? 0 : (magnitude + 0x7fffffu) >> 23;
    return {u8(exponent > 255 ? 255 : exponent)};
  }
  float get() const {
    return bit_cast<float>(bits == 255 ? 0x7fc00000u : bits == 0 ? 0x400000u : u32{bits} << 23);
  }
};

/// An integer in the low bits of a byte. Wraps around.
template <class Byte, int kBits>
struct SmallInteger {
  using Compute = Byte;
  u8 bits;

  static SmallInteger from(Byte value) { return {u8(value & ((1 << kBits) - 1))}; }
  Byte get() const { return Byte(Byte(bits << (8 - kBits)) >> (8 - kBits)); }
};

using i2 = SmallInteger<i8, 2>;
using i4 = SmallInteger<i8, 4>;
using u2 = SmallInteger<u8, 2>;
using u4 = SmallInteger<u8, 4>;

/// A stored element as the type that arithmetic on it uses.
template <class Stored>
inline auto widen(Stored value) {
  if constexpr (requires { typename Stored::Compute; }) {
    return value.get();
  } else {
    return value;
  }
}

template <class Stored>
using ComputeOf = decltype(widen(Stored{}));

/// Converts a number to a stored type. A float becomes an integer by dropping its fraction and saturating,
/// with NaN as 0; an integer becomes a narrower one by wrapping around.
template <class Stored, class From>
inline Stored convert(From value) {
  if constexpr (requires { typename Stored::Compute; }) {
    return Stored::from(convert<typename Stored::Compute>(value));
  } else if constexpr (kIsFloat<From> && !kIsFloat<Stored> && !kIsBool<Stored>) {
    constexpr Stored kLowest = kIsSigned<Stored> ? Stored(u64{1} << (8 * sizeof(Stored) - 1)) : Stored(0);
    constexpr Stored kHighest = Stored(~kLowest);
    if (value >= From(kHighest)) return kHighest;
    if (value <= From(kLowest)) return kLowest;
    return value == value ? Stored(value) : Stored(0);
  } else {
    return Stored(value);
  }
}

}  // namespace kiln
