#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace kiln {

u64 hash_bytes(const void* data, std::size_t size) { return XXH3_64bits(data, size); }

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace kiln
