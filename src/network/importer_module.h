// What the ONNX module gives the core library.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "network/network.h"

namespace kiln::network {

struct OnnxSource {
  std::string_view bytes;        ///< at most INT_MAX
  std::string name;              ///< for messages
  std::filesystem::path folder;  ///< of external data; empty if there is none to look in
  /// If given, receives the files of external data that were read.
  std::set<std::filesystem::path>* data_files = nullptr;
};

extern "C" void kiln_import_onnx(const OnnxSource& source, Network& network);

}  // namespace kiln::network
