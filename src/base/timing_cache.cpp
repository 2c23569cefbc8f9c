#include "kiln/timing_cache.h"

#include <ranges>

#include "base/error.h"
#include "base/sealed.h"

namespace kiln {
namespace {

// Its contents are a line of "key winner" for each entry.
constexpr std::string_view kKind = "timing cache";

}  // namespace

void TimingCache::merge(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string_view entries = unsealed(kKind, bytes);
  const std::scoped_lock lock(mutex_);
  for (const auto characters : std::views::split(entries, '\n')) {
    const std::string_view line(characters.begin(), characters.end());
    const std::size_t space = line.find(' ');
    if (space != std::string_view::npos) winners_.emplace(line.substr(0, space), line.substr(space + 1));
  }
}

std::string TimingCache::serialize() const {
  const std::scoped_lock lock(mutex_);
  std::string entries;
  for (const auto& [key, winner] : winners_) entries += fmt::format("{} {}\n", key, winner);
  return sealed(kKind, entries);
}

std::size_t TimingCache::size() const {
  const std::scoped_lock lock(mutex_);
  return winners_.size();
}

void TimingCache::clear() {
  const std::scoped_lock lock(mutex_);
  winners_.clear();
}

std::vector<std::string> TimingCache::keys() const {
  const std::scoped_lock lock(mutex_);
  const auto keys = std::views::keys(winners_);
  return {keys.begin(), keys.end()};
}

std::optional<std::string> TimingCache::find(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = winners_.find(key);
  return found == winners_.end() ? std::nullopt : std::optional(found->second);
}

void TimingCache::insert(const std::string& key, const std::string& winner) {
  const std::scoped_lock lock(mutex_);
  winners_[key] = winner;
}

}  // namespace kiln
