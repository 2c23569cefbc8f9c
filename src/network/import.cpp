#include "network/import.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/module.h"
#include "network/importer_module.h"

namespace kiln::network {
namespace {

/// Parsing copies the weights, so reading the file first would take twice the time and memory.
Tensor map_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  const int file = error ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return read_file(path);  // which says why
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return read_file(path);
  return {DType::U8, {static_cast<i64>(size)}, {bytes, [size](void* start) { munmap(start, size); }}};
}

Network import_source(const OnnxSource& source) {
  Network network;
  reinterpret_cast<decltype(&kiln_import_onnx)>(module_symbol("onnx", "kiln_import_onnx"))(source, network);
  return network;
}

}  // namespace

Network import_onnx(const std::filesystem::path& path, std::set<std::filesystem::path>* data_files) {
  const Tensor bytes = map_file(path);
  return import_source(
      {as_text(bytes), path.string(), std::filesystem::absolute(path).parent_path(), data_files});
}

Network import_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder) {
  return import_source({bytes, "the model", folder});
}

}  // namespace kiln::network
