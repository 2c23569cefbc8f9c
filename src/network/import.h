// Reading ONNX files, by way of the loadable module that holds protobuf.
#pragma once

#include <filesystem>
#include <set>
#include <string_view>

#include "network/network.h"

namespace kiln::network {

/// Throws Error, naming the file, unless it is a whole ONNX model. Operators are not checked until lowering.
/// `data_files`, if given, receives the files of its external data.
Network import_onnx(const std::filesystem::path& path, std::set<std::filesystem::path>* data_files = nullptr);

/// The same for a model in memory, which may be freed afterwards. Its external data, if any, is in `folder`.
Network import_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder = {});

}  // namespace kiln::network
