#include "base/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "base/error.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

std::string last_error() { return std::generic_category().message(errno); }

bool write_pieces(const File& file, std::span<const std::string_view> pieces) {
  if (!file) return false;
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), 1, piece.size(), file.get()) != piece.size())
      return false;
  }
  return std::fflush(file.get()) == 0;
}

}  // namespace

Tensor read_file(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(!error, "cannot read {}: {}", path.string(), error.message());
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail("cannot read {}: {}", path.string(), last_error());
  Tensor bytes(DType::U8, {static_cast<std::int64_t>(size)});
  require(std::fread(bytes.data(), 1, size, file.get()) == size, "cannot read all of {}", path.string());
  if (as_text(bytes).starts_with("version https://git-lfs")) {
    throw Error(path.string() + " is a Git LFS pointer, not the file itself",
                "run `git lfs pull` in its repository");
  }
  return bytes;
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces, Durability durability) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {  // a device or a pipe must be written to, not replaced
    const File file(std::fopen(path.c_str(), "wbe"));
    if (!write_pieces(file, pieces)) fail("cannot write {}: {}", path.string(), last_error());
    return;
  }
  const fs::path target = fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored) : path;
  const fs::path draft =
      target.parent_path() / fmt::format(".kiln-{}-{:x}", getpid(), std::random_device()());
  const File file(std::fopen(draft.c_str(), "wbxe"));
  const fs::file_status old = fs::status(target, ignored);
  if (file && fs::is_regular_file(old)) fs::permissions(draft, old.permissions(), ignored);
  if (write_pieces(file, pieces) && (durability == Durability::Process || fsync(fileno(file.get())) == 0) &&
      std::rename(draft.c_str(), target.c_str()) == 0) {
    return;
  }
  const std::string cause = last_error();
  fs::remove(draft, ignored);
  fail("cannot write {}: {}", path.string(), cause);
}

}  // namespace kiln
