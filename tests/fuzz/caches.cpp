#include "base/hash.h"
#include "base/sealed.h"
#include "compiler/disk_cache.h"
#include "fuzzer.h"
#include "kiln/file.h"
#include "kiln/timing_cache.h"
#include "passes/calibration/ranges.h"
#include "runtime/engine_file.h"

namespace kiln::fuzz {
namespace {

void read_as_disk_entry(std::string_view bytes) {
  const compiler::DiskCache disk("cache");
  const std::string path = "cache/v1/" + digest("key");
  write_file(path, std::span(&bytes, 1), Durability::Process);
  // A fuzzer sees what its input is compared with, and so can seal an entry.
  if (const std::optional<std::string> value = disk.find("key")) {
    disk.insert("key", *value);
    expect(as_text(read_file(path)) == bytes, "an entry is a miss unless it is as it would be written");
  }
}

void read_as_timing_cache(std::string_view bytes) {
  TimingCache cache, copy;
  cache.merge(sealed("timing cache", bytes));
  copy.merge(cache.serialize());
  expect(copy.serialize() == cache.serialize(), "a timing cache survives being saved");
  cache.merge(bytes);
}

}  // namespace

// The first byte chooses the kind of cache.
void read_input(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string rest(bytes.substr(1));
  switch (bytes[0]) {
    case 'd': return read_as_disk_entry(rest);
    case 't': return read_as_timing_cache(rest);
    case 'k': runtime::parse_sections(rest); return;
    default: passes::CalibrationCache::parse(rest);
  }
}

}  // namespace kiln::fuzz
