// Reading inputs from files and writing outputs to them. A "request" is NAME=FILE, or FILE alone for the
// first tensor that no other request names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/picture_tensor.h"
#include "kiln/engine.h"

namespace kiln::tools {

struct TensorFile {
  std::string name;  ///< empty if the request gave none
  std::filesystem::path path;
};

/// Throws Error, with a suggestion, for a name that none of the ports has.
std::vector<TensorFile> parse_requests(const std::vector<std::string>& requests,
                                       const std::vector<PortInfo>& ports, std::string_view role);

/// By the name's extension.
bool is_tensor_file(const std::filesystem::path& path);
bool is_picture_file(const std::filesystem::path& path);

/// Reads .npy, .npz, ONNX .pb, PNG, JPEG and raw files. A raw file needs its port's shape to be known.
std::vector<NamedTensor> read_tensors(const std::vector<TensorFile>& files,
                                      const std::vector<PortInfo>& ports, const PictureOptions& pictures);

/// Whatever the file is called, it holds exactly the elements of that tensor.
Tensor read_raw(const std::filesystem::path& path, const std::string& name, DType dtype,
                const Extents& shape);

/// Throws Error, before any work is done, unless the files are of kinds that write_tensors() knows.
void require_known_formats(const std::vector<TensorFile>& files, const std::vector<PortInfo>& ports);

/// The extension chooses the format; a .npz without a name takes every tensor. If one of the files cannot be
/// encoded, none is written.
void write_tensors(const std::vector<TensorFile>& files, const std::vector<NamedTensor>& tensors,
                   const PictureOptions& pictures);

/// Throws Error if a file to be written has no folder, is named twice, or is also read.
void require_writable(const std::vector<std::filesystem::path>& written,
                      const std::vector<std::filesystem::path>& read);

}  // namespace kiln::tools
