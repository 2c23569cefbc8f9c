#include "common/tensor_files.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "common/messages.h"
#include "common/npy.h"
#include "kiln/file.h"
#include "kiln/onnx_tensor.h"
#include "kiln/packing.h"
#include "kiln/profile.h"
#include "kiln/suggest.h"

namespace kiln::tools {
namespace {

namespace fs = std::filesystem;

enum class Format : std::uint8_t { Unknown, Npy, Npz, Protobuf, Png, Jpeg, Raw };

constexpr std::string_view kExtensions = ".npy, .npz, .pb, .png, .jpg, or .raw or .bin for bare elements";

Format format_named(const fs::path& path) {
  const std::map<std::string, Format> formats = {
      {".npy", Format::Npy},  {".npz", Format::Npz},   {".pb", Format::Protobuf}, {".png", Format::Png},
      {".jpg", Format::Jpeg}, {".jpeg", Format::Jpeg}, {".raw", Format::Raw},     {".bin", Format::Raw}};
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return formats.contains(extension) ? formats.at(extension) : Format::Unknown;
}

// The contents decide, except for the two formats that have no mark of their own.
Format format_of(const fs::path& path, std::string_view bytes) {
  const Format named = format_named(path);
  if (named == Format::Raw) return named;
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with(kNpyMagic)) return Format::Npy;
  if (bytes.starts_with(kNpzMagic)) return Format::Npz;
  if (bytes.starts_with(kPngMagic)) return Format::Png;
  if (bytes.starts_with(kJpegMagic)) return Format::Jpeg;
  if (named == Format::Protobuf) return named;
  throw Error("this is not a NumPy array or archive, an ONNX tensor, or a PNG or JPEG picture",
              fmt::format("use {}", kExtensions));
}

// The elements of a sequence x go by the names x[0], x[1] and so on.
const PortInfo* find_port(const std::vector<PortInfo>& ports, std::string_view name) {
  const auto found = std::ranges::find_if(ports, [&](const PortInfo& port) {
    return port.name == name || (port.sequence && port.name == name.substr(0, name.rfind('[')));
  });
  return found == ports.end() ? nullptr : &*found;
}

// Hands out, in order, the names that no request has claimed.
class UnclaimedNames {
 public:
  UnclaimedNames(std::vector<std::string> names, const std::vector<TensorFile>& files)
      : count_(names.size()), names_(std::move(names)) {
    for (const TensorFile& file : files) claim(file.name);
  }

  void claim(const std::string& name) { std::erase(names_, name); }

  std::string next() {
    if (names_.empty()) fail("no tensor is left for this file: the model has {}", count_);
    std::string name = names_.front();
    claim(name);
    return name;
  }

 private:
  std::size_t count_;
  std::vector<std::string> names_;
};

Tensor parse_raw(const Tensor& bytes, const PortInfo& port) {
  if (std::ranges::count(port.shape, kUnknownExtent) > 0) {
    throw Error(
        fmt::format("a raw file does not tell the shape of '{}', which is {}", port.name, type_text(port)),
        fmt::format("give it with --shape {}={}", port.name, shape_text(port.shape)));
  }
  const std::size_t needed = packed_bytes(port.dtype, port.shape);
  if (needed != bytes.bytes()) {
    fail("'{}' is {} {} and needs {} bytes, but the file holds {}", port.name, name_of(port.dtype),
         shape_text(port.shape), needed, bytes.bytes());
  }
  return unpack(bytes, port.dtype, port.shape);
}

// Entries that numpy.savez was given no names for are left unnamed.
std::vector<NamedTensor> read_archive(std::string_view bytes, const std::string& wanted,
                                      const std::vector<PortInfo>& ports) {
  std::vector<NamedTensor> entries = parse_npz(bytes);
  for (NamedTensor& entry : entries) {
    if (find_port(ports, entry.name) == nullptr && find_port(ports, "/" + entry.name))
      entry.name.insert(0, "/");
  }
  if (!wanted.empty()) {
    const auto found =
        entries.size() == 1 ? entries.begin() : std::ranges::find(entries, wanted, &NamedTensor::name);
    if (found == entries.end()) fail("it has no array '{}', only {}", wanted, names_of(entries));
    return {{wanted, found->tensor}};
  }
  for (NamedTensor& entry : entries) {
    if (find_port(ports, entry.name)) continue;
    if (!entry.name.starts_with("arr_")) {
      throw Error(fmt::format("the model has no tensor for its array '{}'", entry.name),
                  suggest(entry.name, names_of(ports)));
    }
    entry.name.clear();
  }
  return entries;
}

std::vector<NamedTensor> read_one(const TensorFile& file, const Tensor& contents,
                                  const std::vector<PortInfo>& ports, const PictureOptions& pictures,
                                  UnclaimedNames& unclaimed) {
  const std::string_view bytes = as_text(contents);
  const Format format = format_of(file.path, bytes);
  if (format == Format::Npz) return read_archive(bytes, file.name, ports);
  if (format == Format::Npy) return {{file.name, parse_npy(bytes)}};
  if (format == Format::Protobuf) {
    const NamedTensor stored = parse_onnx_tensor(bytes);
    return {{file.name.empty() && find_port(ports, stored.name) ? stored.name : file.name, stored.tensor}};
  }
  const std::string name = file.name.empty() ? unclaimed.next() : file.name;
  const PortInfo& port = *find_port(ports, name);
  if (format == Format::Raw) return {{name, parse_raw(contents, port)}};
  return {{name, picture_to_tensor(decode_picture(bytes), port, pictures)}};
}

std::string encode(const NamedTensor& named, Format format, const PictureOptions& pictures) {
  switch (format) {
    case Format::Npy: return format_npy(named.tensor);
    case Format::Npz: return format_npz({named});
    case Format::Protobuf: return serialize_onnx_tensor(named);
    case Format::Png: return encode_png(tensor_to_picture(named.tensor, pictures));
    case Format::Jpeg: return encode_jpeg(tensor_to_picture(named.tensor, pictures));
    default: return pack(named.tensor);
  }
}

bool takes_all(const TensorFile& file) { return file.name.empty() && format_named(file.path) == Format::Npz; }

}  // namespace

std::vector<TensorFile> parse_requests(const std::vector<std::string>& requests,
                                       const std::vector<PortInfo>& ports, std::string_view role) {
  std::vector<TensorFile> files;
  for (const std::string& request : requests) {
    // Both a name and a path may hold an equals sign.
    std::size_t sign = request.rfind('=');
    while (sign != std::string::npos && find_port(ports, request.substr(0, sign)) == nullptr) {
      sign = sign == 0 ? std::string::npos : request.rfind('=', sign - 1);
    }
    const std::string before_sign = request.substr(0, request.find('='));
    std::error_code ignored;
    if (sign != std::string::npos) {
      files.push_back({request.substr(0, sign), request.substr(sign + 1)});
    } else if (before_sign == request || fs::exists(request, ignored)) {
      files.push_back({"", request});
    } else {
      throw Error(fmt::format("the model has no {} named '{}'", role, before_sign),
                  suggest(before_sign, names_of(ports)));
    }
  }
  return files;
}

bool is_tensor_file(const fs::path& path) { return format_named(path) != Format::Unknown; }

bool is_picture_file(const fs::path& path) {
  return format_named(path) == Format::Png || format_named(path) == Format::Jpeg;
}

std::vector<NamedTensor> read_tensors(const std::vector<TensorFile>& files,
                                      const std::vector<PortInfo>& ports, const PictureOptions& pictures) {
  std::vector<NamedTensor> tensors;
  UnclaimedNames unclaimed(names_of(ports), files);
  for (const TensorFile& file : files) {
    const Tensor contents = read_file(file.path);
    concerning(file.path.string(), [&] {
      for (NamedTensor& named : read_one(file, contents, ports, pictures, unclaimed)) {
        if (named.name.empty()) named.name = unclaimed.next();
        if (std::ranges::count(tensors, named.name, &NamedTensor::name) > 0)
          fail("'{}' is given twice", named.name);
        unclaimed.claim(named.name);
        tensors.push_back(std::move(named));
      }
    });
  }
  return tensors;
}

Tensor read_raw(const fs::path& path, const std::string& name, DType dtype, const Extents& shape) {
  const Tensor bytes = read_file(path);
  return concerning(path.string(), [&] { return parse_raw(bytes, {name, dtype, shape}); });
}

void require_known_formats(const std::vector<TensorFile>& files, const std::vector<PortInfo>& ports) {
  UnclaimedNames unclaimed(names_of(ports), files);
  const bool has_sequence = std::ranges::any_of(ports, &PortInfo::sequence);
  for (const TensorFile& file : files) {
    concerning(file.path.string(), [&] {
      if (format_named(file.path) == Format::Unknown) {
        throw Error("its name does not tell what format to write", fmt::format("end it in {}", kExtensions));
      }
      if (file.name.empty() && !takes_all(file) && !has_sequence) unclaimed.next();
    });
  }
}

void write_tensors(const std::vector<TensorFile>& files, const std::vector<NamedTensor>& tensors,
                   const PictureOptions& pictures) {
  UnclaimedNames unclaimed(names_of(tensors), files);
  std::vector<std::string> encoded;
  encoded.reserve(files.size());
  for (const TensorFile& file : files) {
    encoded.push_back(concerning(file.path.string(), [&] {
      if (takes_all(file)) return format_npz(tensors);
      const std::string name = file.name.empty() ? unclaimed.next() : file.name;
      const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
      if (found == tensors.end()) {
        throw Error(fmt::format("the run gave no tensor '{}'", name), suggest(name, names_of(tensors)));
      }
      return encode(*found, format_named(file.path), pictures);
    }));
  }
  for (std::size_t i = 0; i < files.size(); ++i) write_file(files[i].path, encoded[i]);
}

void require_writable(const std::vector<fs::path>& written, const std::vector<fs::path>& read) {
  std::error_code ignored;
  std::set<fs::path> seen;
  for (const fs::path& path : written) {
    if (path.empty()) fail("the name of a file to write is empty");
    const fs::path full = fs::weakly_canonical(fs::absolute(path), ignored);
    if (fs::is_other(path, ignored)) continue;
    if (fs::is_directory(path, ignored)) fail("cannot write {}: it is a folder", path.string());
    if (!fs::is_directory(full.parent_path(), ignored)) {
      fail("cannot write {}: there is no folder {}", path.string(), path.parent_path().string());
    }
    if (!seen.insert(full).second) fail("{} would be written twice", path.string());
    if (std::ranges::any_of(read,
                            [&](const fs::path& input) { return fs::equivalent(input, path, ignored); })) {
      throw Error(fmt::format("{} is read by this command, and would be overwritten", path.string()),
                  "write to another file");
    }
  }
}

}  // namespace kiln::tools
