#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

/// An element type. In memory every element takes whole bytes: one of under 8 bits sits in a byte's low bits.
enum class DType : std::uint8_t {
  Bool,
  I2,
  I4,
  I8,
  I16,
  I32,
  I64,
  U2,
  U4,
  U8,
  U16,
  U32,
  U64,
  F4E2M1,
  F8E4M3,
  F8E4M3FNUZ,
  F8E5M2,
  F8E5M2FNUZ,
  F8E8M0,
  F16,
  BF16,
  F32,
  F64,
};

/// "f32", "i64", "bool" and so on.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

int bits_of(DType dtype);
inline std::size_t bytes_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }

constexpr bool is_float(DType dtype) { return dtype >= DType::F4E2M1; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I2 && dtype <= DType::I64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::I2 && dtype <= DType::U64; }

}  // namespace kiln
