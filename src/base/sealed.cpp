#include "base/sealed.h"

#include "base/error.h"
#include "base/hash.h"

namespace kiln {
namespace {

std::string heading_of(std::string_view kind) { return fmt::format("kiln {} 1\n", kind); }

}  // namespace

std::string sealed(std::string_view kind, std::string_view contents) {
  return fmt::format("{}{}\n{}", heading_of(kind), digest(contents), contents);
}

std::string_view unsealed(std::string_view kind, std::string_view bytes) {
  constexpr const char* kRemedy = "delete it; the next build makes a new one";
  const std::string heading = heading_of(kind);
  if (!bytes.starts_with(heading))
    throw Error(fmt::format("this is not a {} of this version of kiln", kind), kRemedy);
  bytes.remove_prefix(heading.size());
  const std::size_t digest_end = bytes.find('\n');
  const std::string_view contents = bytes.substr(digest_end + 1);
  if (bytes.substr(0, digest_end) != digest(contents))
    throw Error(fmt::format("the {} is damaged", kind), kRemedy);
  return contents;
}

}  // namespace kiln
