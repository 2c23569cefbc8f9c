#include "kiln/packing.h"

#include "base/elements.h"
#include "kiln/file.h"

namespace kiln {
namespace {

bool shares_bytes(DType dtype) { return dtype != DType::Bool && bits_of(dtype) < 8; }

}  // namespace

std::size_t packed_bytes(DType dtype, const Extents& shape) {
  const Tensor described(dtype, shape, nullptr);
  return shares_bytes(dtype) ? (described.size() * bits_of(dtype) + 7) / 8 : described.bytes();
}

std::string pack(const Tensor& tensor) {
  if (!shares_bytes(tensor.dtype())) return std::string(as_text(tensor));
  const int bits = bits_of(tensor.dtype());
  std::string packed(packed_bytes(tensor.dtype(), tensor.shape()), '\0');
  for (i64 i = 0; i < tensor.size(); ++i) {
    packed[i * bits / 8] |=
        static_cast<char>((tensor.elements<u8>()[i] & ((1 << bits) - 1)) << (i * bits % 8));
  }
  return packed;
}

Tensor unpack(const Tensor& bytes, DType dtype, const Extents& shape) {
  if (!shares_bytes(dtype)) return {dtype, shape, bytes.storage()};
  const int bits = bits_of(dtype);
  const Tensor tensor(dtype, shape);
  for (i64 i = 0; i < tensor.size(); ++i) {
    tensor.elements<u8>()[i] = bytes.elements<u8>()[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
  }
  return tensor;
}

}  // namespace kiln
