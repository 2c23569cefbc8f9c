#include "compiler/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kDefaultLimitMiB = 1024;
/// The folder is measured each time a process has written this fraction of the limit.
constexpr int kMeasurementsPerLimit = 16;

struct Entry {
  fs::path path;
  std::uintmax_t bytes;
  std::pair<std::time_t, long> used;
};

/// An entry, or what a kill left of writing one. KILN_CACHE_DIR may name a folder that has other uses.
bool is_ours(const std::string& name) {
  const bool is_digest =
      name.size() == digest("").size() && name.find_first_not_of("0123456789abcdef") == name.npos;
  return is_digest || name.starts_with(".kiln-");
}

std::vector<Entry> entries_in(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    if (!is_ours(file->path().filename())) continue;
    struct stat status{};
    if (lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    entries.emplace_back(file->path(), status.st_size,
                         std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
  }
  return entries;
}

std::uintmax_t limit_bytes() {
  const char* variable = std::getenv("KILN_CACHE_LIMIT");
  const std::string_view text = variable ? variable : "";
  u32 mebibytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mebibytes);
  if (error == std::errc() && end == text.end()) return std::uintmax_t{mebibytes} << 20;
  if (!text.empty()) log(LogLevel::Warning, "ignoring KILN_CACHE_LIMIT: '{}' is not a number of MiB", text);
  return kDefaultLimitMiB << 20;
}

/// Precedes the value in an entry's file.
std::string seal_of(std::string_view key, std::string_view value) {
  return fmt::format("{:016x}\n", hash_combine(hash_text(key), hash_text(value)));
}

fs::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

DiskCache::DiskCache(const fs::path& folder) {
  const fs::path entries = folder / "v1";
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  mkdir(entries.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(entries.c_str(), &status) != 0) {
    log(LogLevel::Info, "tuning results are not kept: cannot create {}", entries.string());
  } else if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    // It holds code that will run.
    log(LogLevel::Warning, "not using the cache in {}: another user can write to it", entries.string());
  } else {
    folder_ = entries;
  }
}

DiskCache DiskCache::of_user() {
  if (const fs::path folder = path_in("KILN_CACHE_DIR"); !folder.empty()) return DiskCache(folder);
  if (const fs::path xdg = path_in("XDG_CACHE_HOME"); xdg.is_absolute()) return DiskCache(xdg / "kiln");
  std::error_code ignored;
  const fs::path home = path_in("HOME");
  return fs::is_directory(home, ignored) ? DiskCache(home / ".cache" / "kiln") : DiskCache();
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const fs::path path = folder_ / digest(key);
  std::error_code ignored;
  if (folder_.empty() || !fs::exists(path, ignored)) return std::nullopt;
  try {
    const Tensor bytes = read_file(path);
    const std::string_view entry = as_text(bytes);
    const std::string_view value = entry.substr(entry.find('\n') + 1);
    require(entry.starts_with(seal_of(key, value)), "{} is damaged", path.string());
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return std::string(value);
  } catch (const Error& error) {
    log(LogLevel::Info, "rebuilding a cache entry: {}", error.cause());
    return std::nullopt;
  }
}

void DiskCache::insert(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  try {
    const std::string seal = seal_of(key, value);
    const std::string_view pieces[] = {seal, value};
    write_file(folder_ / digest(key), pieces, Durability::Process);
  } catch (const Error& error) {
    log(LogLevel::Debug, "not cached: {}", error.cause());
  }
  static std::atomic<i64> room = 0;
  if ((room -= std::ssize(value)) >= 0) return;
  const std::uintmax_t limit = limit_bytes();
  room = static_cast<i64>(limit / kMeasurementsPerLimit);
  trim(limit - limit / kMeasurementsPerLimit);
}

CacheUsage DiskCache::usage() const {
  CacheUsage usage{.folder = folder_.parent_path(), .limit_bytes = limit_bytes()};
  for (const Entry& entry : entries_in(folder_)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

void DiskCache::trim(std::uintmax_t most_bytes) const {
  std::vector<Entry> entries = entries_in(folder_);
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::uintmax_t total = 0;
  std::error_code ignored;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes) fs::remove(entry.path, ignored);
  }
}

}  // namespace kiln::compiler
