#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "kiln/tensor.h"

namespace kiln {

/// A file's bytes, as an aligned u8 tensor that is independent of the file from then on.
Tensor read_file(const std::filesystem::path& path);

inline std::string_view as_text(const Tensor& bytes) {
  return {static_cast<char*>(bytes.data()), bytes.bytes()};
}

/// What a write must outlast: a power failure, or only the end of this process, which is much cheaper.
enum class Durability : bool { Power, Process };

/// Writes the pieces one after another. Whatever happens, `path` holds either its old contents or all of the
/// new.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                Durability durability = Durability::Power);
inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  write_file(path, std::span(&contents, 1));
}

}  // namespace kiln
