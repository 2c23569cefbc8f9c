#include "base/sealed.h"

#include <charconv>

#include "base/error.h"
#include "base/hash.h"

namespace kiln {
namespace {

constexpr u64 kVersion = 1;

}  // namespace

std::string sealed(std::string_view kind, std::string_view contents) {
  return fmt::format("kiln {} {}\n{}\n{}", kind, kVersion, digest(contents), contents);
}

std::string_view unsealed(std::string_view kind, std::string_view bytes) {
  constexpr const char* kRemedy = "delete it; the next build makes a new one";
  const auto next_line = [&] {
    const std::string_view line = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    return line;
  };
  const std::string_view heading = next_line();
  const std::string title = fmt::format("kiln {} ", kind);
  u64 version = 0;
  if (heading.starts_with(title)) std::from_chars(heading.begin() + title.size(), heading.end(), version);
  if (version == 0) throw Error(fmt::format("this is not a {} of kiln's", kind), kRemedy);
  if (version > kVersion) {
    throw Error(
        fmt::format("this {} is from a newer kiln: its format is version {}, and this release reads up to {}",
                    kind, version, kVersion),
        "update kiln, or use another file");
  }
  const std::string_view seal = next_line();
  if (seal != digest(bytes)) throw Error(fmt::format("the {} is damaged", kind), kRemedy);
  return bytes;
}

}  // namespace kiln
