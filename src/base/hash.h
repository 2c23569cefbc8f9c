#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/elements.h"

namespace kiln {

/// Hashes are the same in every process and release, so they may be stored.
u64 hash_bytes(const void* data, std::size_t size);
inline u64 hash_text(std::string_view text) { return hash_bytes(text.data(), text.size()); }

constexpr u64 hash_combine(u64 seed, u64 value) {
  const u64 mixed = (seed ^ (value + 0x9e3779b97f4a7c15UL + (seed << 6))) * 0xff51afd7ed558ccdUL;
  return mixed ^ (mixed >> 32);
}

/// 128 bits as hexadecimal digits: wide enough to name a cache entry.
std::string digest(std::string_view text);

}  // namespace kiln
