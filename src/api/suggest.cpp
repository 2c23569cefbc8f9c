#include "kiln/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <span>

#include "base/error.h"

namespace kiln {
namespace {

constexpr std::size_t kMostListed = 12;

// Levenshtein's, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(b[j]) ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view name, const std::vector<std::string>& known) {
  if (known.empty()) return "leave it out; there are none";
  const auto distance = [&](const std::string& other) { return edit_distance(name, other); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) * 5 <= std::max(name.size(), nearest.size()) * 2) {
    return fmt::format("did you mean '{}'?", nearest);
  }
  const auto listed = std::span(known).first(std::min(known.size(), kMostListed));
  return fmt::format("use {}'{}'{}", known.size() > 1 ? "one of " : "", fmt::join(listed, "', '"),
                     listed.size() < known.size() ? ", ..." : "");
}

}  // namespace kiln
