#include "tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "kiln/packing.h"
#include "network/limits.h"

namespace kiln::network {
namespace {

namespace fs = std::filesystem;

/// A few bytes of a file can describe a sparse tensor of any size.
constexpr i64 kMostExpandedBytes = i64{1} << 30;

void require_bytes(i64 found, i64 expected) {
  require(found == expected, "it has {} bytes of data, not {}", found, expected);
}

Tensor adopt_raw_data(onnx::TensorProto& proto) {
  const auto text = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
  return {DType::U8, {std::ssize(*text)}, {text, text->data()}};
}

/// Each number of a typed field holds the bits of `width` bytes, which are its low ones.
template <class Field>
Tensor bytes_of_field(const Field& field, std::size_t width) {
  Tensor bytes(DType::U8, {static_cast<i64>(field.size() * width)});
  for (int i = 0; i < field.size(); ++i)
    std::memcpy(bytes.elements<u8>().data() + i * width, &field[i], width);
  return bytes;
}

Tensor typed_data(const onnx::TensorProto& proto, DType dtype) {
  switch (dtype) {
    case DType::F32: return bytes_of_field(proto.float_data(), 4);
    case DType::F64: return bytes_of_field(proto.double_data(), 8);
    case DType::I64: return bytes_of_field(proto.int64_data(), 8);
    case DType::U32:
    case DType::U64: return bytes_of_field(proto.uint64_data(), bytes_of(dtype));
    default: return bytes_of_field(proto.int32_data(), bytes_of(dtype));
  }
}

std::string external_entry(const onnx::TensorProto& proto, std::string_view key) {
  const auto found =
      std::ranges::find_if(proto.external_data(), [&](const auto& entry) { return entry.key() == key; });
  return found == proto.external_data().end() ? "" : found->value();
}

i64 external_number(const onnx::TensorProto& proto, std::string_view key, i64 fallback) {
  const std::string text = external_entry(proto, key);
  i64 number = fallback;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(text.empty() || (error == std::errc() && end == text.data() + text.size() && number >= 0),
          "its external data has the {} '{}'", key, text);
  return number;
}

}  // namespace

Tensor TensorReader::read_external(const onnx::TensorProto& proto, i64 expected_bytes) const {
  // The name is checked as written, not as resolved: model caches hold links to files elsewhere.
  const fs::path location = external_entry(proto, "location");
  require(!location.empty() && location.is_relative() && std::ranges::count(location, fs::path("..")) == 0 &&
              location.native().find('\0') == std::string::npos,
          "its external data '{}' is not inside the model's folder", location.string());
  require(!folder_.empty(), "its data is in the file '{}', so the model must be loaded by its path",
          location.string());
  const fs::path path = folder_ / location;
  std::error_code error;
  const auto size = static_cast<i64>(fs::file_size(path, error));
  require(!error, "cannot read {}: {}", path.string(), error.message());
  if (files_ != nullptr) files_->insert(path);

  const i64 offset = external_number(proto, "offset", 0);
  const i64 length = external_number(proto, "length", 0);
  if (length != 0) require_bytes(length, expected_bytes);
  require(offset <= size && expected_bytes <= size - offset,
          "{} is cut short: it has {} bytes, but {} are needed at offset {}", path.string(), size,
          expected_bytes, offset);
  Tensor bytes(DType::U8, {expected_bytes});
  std::ifstream file(path, std::ios::binary);
  require(file.seekg(offset).read(static_cast<char*>(bytes.data()), expected_bytes).good(), "cannot read {}",
          path.string());
  return bytes;
}

TensorReader::Result TensorReader::read(onnx::TensorProto& proto) const {
  const std::optional<DType> dtype = dtype_of_onnx(proto.data_type());
  if (!dtype) return Unrepresentable{why_no_dtype(proto.data_type())};
  try {
    const Extents shape(proto.dims().begin(), proto.dims().end());
    const auto expected_bytes = static_cast<i64>(packed_bytes(*dtype, shape));
    const Tensor bytes = proto.data_location() == onnx::TensorProto::EXTERNAL
                             ? read_external(proto, expected_bytes)
                         : proto.raw_data().empty() ? typed_data(proto, *dtype)
                                                    : adopt_raw_data(proto);
    require_bytes(bytes.size(), expected_bytes);
    if (*dtype == DType::Bool) return bytes.converted(DType::Bool).reshaped(shape);
    return unpack(bytes, *dtype, shape);
  } catch (const Error& error) {
    fail("tensor '{}': {}", proto.name(), error.cause());
  }
}

TensorReader::Result TensorReader::read(onnx::SparseTensorProto& proto) const {
  Result given = read(*proto.mutable_values());
  const auto* values = std::get_if<Tensor>(&given);
  if (values == nullptr) return given;
  const Extents shape(proto.dims().begin(), proto.dims().end());
  expanded_bytes_ += static_cast<i64>(Tensor(values->dtype(), shape, nullptr).bytes());
  at_most(kMostExpandedBytes, expanded_bytes_, "the dense size of the sparse tensors in bytes");
  const Tensor dense = Tensor::zeros(values->dtype(), shape);
  if (values->size() == 0) return dense;

  // The indices are flat positions, or one row of coordinates for each value.
  const Result listed = read(*proto.mutable_indices());
  const auto* indices = std::get_if<Tensor>(&listed);
  const Extents limits = indices != nullptr && indices->rank() == 2 ? dense.shape() : Extents{dense.size()};
  require(indices != nullptr && indices->size() == values->size() * limits.size(),
          "sparse tensor '{}': its indices do not match its values", proto.values().name());
  const Extents coordinates = indices->to_integers();
  const std::size_t width = bytes_of(dense.dtype());
  for (i64 i = 0; i < values->size(); ++i) {
    i64 position = 0;
    for (std::size_t axis = 0; axis < limits.size(); ++axis) {
      const i64 index = coordinates[i * limits.size() + axis];
      require(index >= 0 && index < limits[axis], "sparse tensor '{}': index {} is out of range",
              proto.values().name(), index);
      position = position * limits[axis] + index;
    }
    std::memcpy(static_cast<u8*>(dense.data()) + position * width,
                static_cast<u8*>(values->data()) + i * width, width);
  }
  return dense;
}

}  // namespace kiln::network
