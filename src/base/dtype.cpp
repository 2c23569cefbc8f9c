#include "kiln/dtype.h"

#include "base/dispatch.h"

namespace kiln {

std::string_view name_of(DType dtype) {
#define KILN_CASE(enumerator, Stored, bits) \
  case DType::enumerator: return #Stored;
  switch (dtype) { KILN_DTYPES(KILN_CASE) }
#undef KILN_CASE
  return "invalid";
}

std::optional<DType> dtype_named(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int bits_of(DType dtype) {
#define KILN_CASE(enumerator, Stored, bits) \
  if (dtype == DType::enumerator) return bits;
  KILN_DTYPES(KILN_CASE)
#undef KILN_CASE
  return 0;
}

DType compute_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::F64 ? dtype : DType::F32;
  if (bits_of(dtype) < 8) return is_signed_integer(dtype) ? DType::I8 : DType::U8;
  return dtype;
}

}  // namespace kiln
