#include "common/npy.h"

#include <miniz.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>

#include "common/messages.h"
#include "kiln/file.h"

namespace kiln::tools {
namespace {

struct NumpyType {
  std::string_view code;
  DType dtype;
};

constexpr NumpyType kTypes[] = {{"b1", DType::Bool}, {"i1", DType::I8},  {"i2", DType::I16},
                                {"i4", DType::I32},  {"i8", DType::I64}, {"u1", DType::U8},
                                {"u2", DType::U16},  {"u4", DType::U32}, {"u8", DType::U64},
                                {"f2", DType::F16},  {"f4", DType::F32}, {"f8", DType::F64}};
constexpr std::size_t kHeaderAlignment = 64;
constexpr std::size_t kMostDeflation = 1032;  // two bits for a match of 258 bytes

[[noreturn]] void bad_header() { fail("its NumPy header is damaged"); }

// The header is a Python dict. This gives the text from a key's value onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = header.find_first_not_of(": ", colon);
  if (start == std::string_view::npos) bad_header();
  return header.substr(start);
}

Extents parse_tuple(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) bad_header();
  Extents shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) < close;) {
    const auto [end, error] = std::from_chars(&text[at], &text[close], shape.emplace_back());
    if (error != std::errc()) bad_header();
    at = end - text.data();
  }
  return shape;
}

void copy_from_fortran_order(const char* from, const Tensor& to) {
  const std::size_t width = bytes_of(to.dtype());
  Extents index(to.rank()), strides(to.rank(), 1);
  for (int axis = to.rank() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * to.shape()[axis];
  std::int64_t position = 0;
  for (std::int64_t i = 0; i < to.size(); ++i) {
    std::memcpy(static_cast<char*>(to.data()) + position * width, from + i * width, width);
    for (int axis = 0; axis < to.rank(); ++axis) {
      position += strides[axis];
      if (++index[axis] < to.shape()[axis]) break;
      position -= strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

void swap_bytes(const Tensor& tensor) {
  const std::size_t width = bytes_of(tensor.dtype());
  char* bytes = static_cast<char*>(tensor.data());
  for (std::size_t at = 0; at < tensor.bytes(); at += width) std::reverse(bytes + at, bytes + at + width);
}

class Zip {
 public:
  Zip() = default;
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;
  ~Zip() { mz_zip_end(&archive_); }

  mz_zip_archive* get() { return &archive_; }
  void check(bool succeeded) {
    if (succeeded) return;
    fail("not a usable .npz archive: {}", mz_zip_get_error_string(mz_zip_get_last_error(&archive_)));
  }

 private:
  mz_zip_archive archive_{};
};

using ZipMemory = std::unique_ptr<void, decltype(&mz_free)>;

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(kNpyMagic) || bytes.size() < 12) fail("not a NumPy array");
  const std::size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  std::size_t header_bytes = 0;
  std::memcpy(&header_bytes, &bytes[8], length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (header_bytes > bytes.size()) bad_header();
  const std::string_view header = bytes.substr(0, header_bytes), data = bytes.substr(header_bytes);

  std::string_view descr = value_of(header, "descr").substr(1);
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto* type = std::ranges::find(kTypes, descr.substr(descr.empty() ? 0 : 1), &NumpyType::code);
  if (type == std::end(kTypes)) {
    throw Error(fmt::format("its elements are of NumPy's type '{}', which is not a plain number", descr),
                "save it as an array of floats, integers or booleans");
  }
  const Extents shape = parse_tuple(value_of(header, "shape"));
  const Tensor described(type->dtype, shape, nullptr);
  if (described.bytes() != data.size()) {
    fail("an array of {} needs {} bytes, but it holds {}", type_text(described), described.bytes(),
         data.size());
  }
  Tensor tensor(type->dtype, shape);
  if (value_of(header, "fortran_order").starts_with("True")) {
    copy_from_fortran_order(data.data(), tensor);
  } else {
    std::memcpy(tensor.data(), data.data(), data.size());
  }
  if (descr.starts_with('>')) swap_bytes(tensor);
  return tensor;
}

std::string format_npy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const auto* type = std::ranges::find(kTypes, dtype, &NumpyType::dtype);
  if (type == std::end(kTypes)) {
    if (is_float(dtype)) return format_npy(tensor.converted(DType::F32));
    return format_npy(tensor.converted(is_signed_integer(dtype) ? DType::I8 : DType::U8));
  }
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", type->code,
                                   fmt::join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  const std::size_t preamble_bytes = kNpyMagic.size() + 4;
  header.append(kHeaderAlignment - 1 - (preamble_bytes + header.size()) % kHeaderAlignment, ' ') += '\n';

  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes += as_text(tensor);
  return bytes;
}

std::vector<NamedTensor> parse_npz(std::string_view bytes) {
  Zip zip;
  zip.check(mz_zip_reader_init_mem(zip.get(), bytes.data(), bytes.size(), 0));
  std::vector<NamedTensor> tensors;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(zip.get()); ++i) {
    mz_zip_archive_file_stat entry;
    zip.check(mz_zip_reader_file_stat(zip.get(), i, &entry));
    std::string_view name = entry.m_filename;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    if (entry.m_uncomp_size / kMostDeflation > bytes.size())
      fail("not a usable .npz archive: a size in it is wrong");
    std::size_t size = 0;
    const ZipMemory data(mz_zip_reader_extract_to_heap(zip.get(), i, &size, 0), mz_free);
    zip.check(data != nullptr);
    const auto parse = [&] { return parse_npy({static_cast<char*>(data.get()), size}); };
    tensors.push_back({std::string(name), concerning(fmt::format("'{}'", name), parse)});
  }
  return tensors;
}

std::string format_npz(const std::vector<NamedTensor>& tensors) {
  std::string bytes;
  Zip zip;
  zip.get()->m_pIO_opaque = &bytes;
  zip.get()->m_pWrite = [](void* opaque, mz_uint64 offset, const void* data, std::size_t size) {
    std::string& text = *static_cast<std::string*>(opaque);
    text.resize(std::max<std::size_t>(text.size(), offset + size));
    std::memcpy(&text[offset], data, size);
    return size;
  };
  zip.check(mz_zip_writer_init(zip.get(), 0));
  for (const auto& [name, tensor] : tensors) {
    // A zip entry may not start with a slash, as the names from PyTorch's exporter do.
    const std::string entry = name.substr(std::min(name.find_first_not_of('/'), name.size())) + ".npy";
    const std::string npy = format_npy(tensor);
    zip.check(mz_zip_writer_add_mem(zip.get(), entry.c_str(), npy.data(), npy.size(), MZ_NO_COMPRESSION));
  }
  zip.check(mz_zip_writer_finalize_archive(zip.get()));
  return bytes;
}

}  // namespace kiln::tools
