#include "base/hash.h"
#include "compiler/disk_cache.h"
#include "fuzzer.h"
#include "kiln/file.h"
#include "kiln/timing_cache.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  const compiler::DiskCache disk("cache");
  write_file("cache/v1/" + digest("key"), std::span(&bytes, 1), Durability::Process);
  expect(!disk.find("key"), "an entry that was not sealed for its key is a miss");

  TimingCache cache, copy;
  const std::string heading = cache.serialize().substr(0, cache.serialize().find('\n') + 1);
  cache.merge(heading + digest(bytes) + "\n" + std::string(bytes));
  copy.merge(cache.serialize());
  expect(copy.serialize() == cache.serialize(), "a timing cache survives being saved");
  cache.merge(bytes);
}
