#include "compiler/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMostBytes = std::uintmax_t{1} << 30;
/// Trimming lists the whole folder, so only one insertion in this many does it.
constexpr u64 kInsertionsPerTrim = 1024;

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
  if (hash_text(key) % kInsertionsPerTrim == 0) trim(kMostBytes);
}

void DiskCache::trim(std::uintmax_t most_bytes) const {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code gone;  // other processes trim too
  for (const fs::directory_entry& file : fs::directory_iterator(folder_, gone)) {
    Entry entry{file.last_write_time(gone), file.file_size(gone), file.path()};
    if (!gone) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes) fs::remove(entry.path, gone);
  }
}

}  // namespace kiln::compiler
