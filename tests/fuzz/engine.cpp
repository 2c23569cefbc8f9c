#include <cstring>

#include "base/hash.h"
#include "fuzzer.h"
#include "network/lower.h"
#include "network/serialize.h"
#include "runtime/engine_file.h"

void kiln::fuzz::read_input(std::string_view bytes) {
  const Tensor file(DType::U8, {std::ssize(bytes)});
  char* start = static_cast<char*>(file.data());
  bytes.copy(start, bytes.size());
  // With the right length and checksum, a change gets past the envelope.
  if (constexpr std::size_t kLengthAt = 24; bytes.size() >= kLengthAt + 2 * sizeof(u64)) {
    const u64 length = bytes.size();
    std::memcpy(start + kLengthAt, &length, sizeof length);
    const u64 checksum = hash_bytes(start, length - sizeof(u64));
    std::memcpy(start + length - sizeof(u64), &checksum, sizeof checksum);
  }
  const runtime::EngineContents contents = runtime::parse_engine(file, "the input");
  if (!contents.graph)
    network::lower(network::deserialize(contents.deferred.bytes, contents.deferred.tensors));
}
