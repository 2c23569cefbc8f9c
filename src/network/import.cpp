#include "network/import.h"

#include "base/file.h"
#include "base/mapped_file.h"
#include "base/module.h"
#include "network/importer_module.h"

namespace kiln::network {
namespace {

Network import_source(const OnnxSource& source) {
  Network network;
  reinterpret_cast<decltype(&kiln_import_onnx)>(module_symbol("onnx", "kiln_import_onnx"))(source, network);
  return network;
}

}  // namespace

Network import_onnx(const std::filesystem::path& path, std::set<std::filesystem::path>* data_files) {
  // Parsing copies the weights, so reading a large file first would take twice the time and memory.
  const Tensor bytes = map_file(path);
  return import_source(
      {as_text(bytes), path.string(), std::filesystem::absolute(path).parent_path(), data_files});
}

Network import_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder) {
  return import_source({bytes, "the model", folder});
}

}  // namespace kiln::network
