#include "network/import.h"

#include <climits>

#include "base/error.h"
#include "base/file.h"
#include "base/mapped_file.h"
#include "base/module.h"
#include "network/importer_module.h"

namespace kiln::network {
namespace {

void require_parsable_size(std::uintmax_t bytes, const std::string& name) {
  if (bytes <= INT_MAX) return;
  throw Error(name + " is larger than the 2 GB that an ONNX file can hold",
              "save the model with external data");
}

Network import_source(const OnnxSource& source) {
  require_parsable_size(source.bytes.size(), source.name);
  Network network;
  reinterpret_cast<decltype(&kiln_import_onnx)>(module_symbol("onnx", "kiln_import_onnx"))(source, network);
  return network;
}

}  // namespace

Network import_onnx(const std::filesystem::path& path, std::set<std::filesystem::path>* data_files) {
  std::error_code unreadable;
  const std::uintmax_t size = std::filesystem::file_size(path, unreadable);
  if (!unreadable) require_parsable_size(size, path.string());  // before it is read
  // Parsing copies the weights, so reading a large file first would take twice the time and memory.
  const Tensor bytes = map_file(path);
  return import_source(
      {as_text(bytes), path.string(), std::filesystem::absolute(path).parent_path(), data_files});
}

Network import_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder) {
  return import_source({bytes, "the model", folder});
}

}  // namespace kiln::network
