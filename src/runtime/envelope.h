// The outside of an engine file, which is the same in every version of the format: a preamble that identifies
// it, a header, aligned weights and a checksum.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/elements.h"

namespace kiln::runtime {

inline constexpr u64 kFormatVersion = 1;
inline constexpr std::string_view kEngineMagic = "KILNENG\n";
/// Of the header, and of each tensor.
inline constexpr i64 kFileAlignment = 64;

/// A whole file as pieces, so that the weights need not be copied to write it.
class Envelope {
 public:
  /// Each of the `weights` is padded to the alignment. They and the header must outlive the envelope.
  Envelope(std::string_view header, const std::vector<std::string_view>& weights);
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  const std::vector<std::string_view>& pieces() const { return pieces_; }
  i64 size() const { return static_cast<i64>(preamble_.file_bytes); }

  struct Contents {
    std::string_view header;
    std::string_view weights;
  };
  /// Throws an Error that starts with `source` unless `file` is whole and of a known version.
  static Contents open(std::string_view file, std::string_view source);

 private:
  struct Preamble {
    char magic[kEngineMagic.size()];
    u64 version;
    u64 header_bytes;
    u64 file_bytes;
  };

  Preamble preamble_{};
  u64 checksum_ = 0;
  std::vector<std::string_view> pieces_;
};

/// The Error for an engine file that has changed since it was written.
[[noreturn]] void fail_as_damaged(std::string_view source, std::string_view evidence);

}  // namespace kiln::runtime
