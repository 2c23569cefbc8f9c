#include "network/network.h"

#include <algorithm>
#include <array>

namespace kiln::network {
namespace {

struct OnnxType {
  i64 code;
  DType dtype;
};

constexpr auto kOnnxTypes = std::to_array<OnnxType>({
    {1, DType::F32},         {2, DType::U8},      {3, DType::I8},          {4, DType::U16},
    {5, DType::I16},         {6, DType::I32},     {7, DType::I64},         {9, DType::Bool},
    {10, DType::F16},        {11, DType::F64},    {12, DType::U32},        {13, DType::U64},
    {16, DType::BF16},       {17, DType::F8E4M3}, {18, DType::F8E4M3FNUZ}, {19, DType::F8E5M2},
    {20, DType::F8E5M2FNUZ}, {21, DType::U4},     {22, DType::I4},         {23, DType::F4E2M1},
    {24, DType::F8E8M0},     {25, DType::U2},     {26, DType::I2},
});

}  // namespace

std::optional<DType> dtype_of_onnx(i64 code) {
  const auto* found = std::ranges::find(kOnnxTypes, code, &OnnxType::code);
  return found == kOnnxTypes.end() ? std::nullopt : std::optional(found->dtype);
}

std::string why_no_dtype(i64 code) {
  if (code == 8) return "strings are not supported";
  if (code == 14 || code == 15) return "complex numbers are not supported";
  return "element type " + std::to_string(code) + " is not supported";
}

i64 onnx_code_of(DType dtype) { return std::ranges::find(kOnnxTypes, dtype, &OnnxType::dtype)->code; }

}  // namespace kiln::network
