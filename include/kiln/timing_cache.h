#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// The winners of past tuning, in a form that users can keep, merge and carry to other machines. Builds that
/// find every region in one make the same choices. Thread-safe.
class TimingCache {
 public:
  /// Adds the entries of a serialize()d cache, keeping its own where both have one. Empty bytes add nothing.
  /// Throws Error if they are damaged.
  void merge(std::string_view bytes);
  std::string serialize() const;
  std::size_t size() const;
  void clear();

  /// A key stands for a layer at some sizes on one device. Its entry is the number of kernels that were
  /// timed, a space, and the winner's name.
  std::vector<std::string> keys() const;
  std::optional<std::string> find(const std::string& key) const;
  void insert(const std::string& key, const std::string& winner);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::string> winners_;
};

}  // namespace kiln
