#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace kiln {
namespace {

/// A smaller file is cheap to copy.
constexpr off_t kLeastMappedBytes = 32 << 20;

/// The deleter of a mapping, by which it is also recognised.
struct Mapping {
  int file;
  struct stat status;
  std::string path;

  void operator()(void* start) const {
    munmap(start, status.st_size);
    close(file);
  }
};

const Mapping* mapping_of(const Tensor& tensor) { return std::get_deleter<Mapping>(tensor.storage()); }

}  // namespace

Tensor map_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return read_file(path);
  Mapping mapping{.file = open(path.c_str(), O_RDONLY | O_CLOEXEC), .path = path.string()};
  const bool is_large =
      fstat(mapping.file, &mapping.status) == 0 && mapping.status.st_size >= kLeastMappedBytes;
  void* start =
      is_large ? mmap(nullptr, mapping.status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, mapping.file, 0)
               : MAP_FAILED;
  if (start != MAP_FAILED)
    return {DType::U8, {mapping.status.st_size}, std::shared_ptr<void>(start, mapping)};
  if (mapping.file >= 0) close(mapping.file);
  return read_file(path);  // which also says what is wrong
}

bool is_mapped(const Tensor& tensor) { return mapping_of(tensor) != nullptr; }

void require_intact(const Tensor& tensor) {
  const Mapping* mapping = mapping_of(tensor);
  if (!mapping) return;
  const struct stat& then = mapping->status;
  struct stat now{};
  if (fstat(mapping->file, &now) != 0 || now.st_size != then.st_size ||
      now.st_mtim.tv_sec != then.st_mtim.tv_sec || now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    throw Error(fmt::format("{} has been changed since it was opened, and its old contents are needed",
                            mapping->path),
                "load it again; to replace a file that is in use, rename the new one over it");
  }
}

void finish_reading(const Tensor& tensor) {
  if (!is_mapped(tensor)) return;
  require_intact(tensor);
  const std::size_t in_page = reinterpret_cast<std::uintptr_t>(tensor.data()) % getpagesize();
  madvise(static_cast<char*>(tensor.data()) - in_page, in_page + tensor.bytes(), MADV_DONTNEED);
}

Tensor detached(const Tensor& tensor) {
  if (!is_mapped(tensor)) return tensor;
  require_intact(tensor);
  Tensor copy(tensor.dtype(), tensor.shape());
  // In pieces, so that the two are never in memory together.
  constexpr std::size_t kPieceBytes = 4 << 20;
  for (std::size_t done = 0; done < tensor.bytes(); done += kPieceBytes) {
    const std::size_t bytes = std::min(kPieceBytes, tensor.bytes() - done);
    char* const piece = static_cast<char*>(tensor.data()) + done;
    std::memcpy(static_cast<char*>(copy.data()) + done, piece, bytes);
    finish_reading({DType::U8, {static_cast<std::int64_t>(bytes)}, {tensor.storage(), piece}});
  }
  return copy;
}

}  // namespace kiln
