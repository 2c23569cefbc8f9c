// An engine file, from its envelope to a plan for the CPU.
#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "builder/build.h"
#include "fuzzer.h"
#include "kiln/file.h"
#include "network/lower.h"
#include "network/serialize.h"
#include "runtime/engine_file.h"

namespace kiln::fuzz {
namespace {

/// With the right length and checksum, a change gets past the envelope.
Tensor resealed(std::string_view bytes) {
  Tensor file(DType::U8, {std::ssize(bytes)});
  char* start = static_cast<char*>(file.data());
  bytes.copy(start, bytes.size());
  if (constexpr std::size_t kLengthAt = 24; bytes.size() >= kLengthAt + 2 * sizeof(u64)) {
    const u64 length = bytes.size();
    std::memcpy(start + kLengthAt, &length, sizeof length);
    const u64 checksum = hash_bytes(start, length - sizeof(u64));
    std::memcpy(start + length - sizeof(u64), &checksum, sizeof checksum);
  }
  return file;
}

/// An engine may rightly ask for gigabytes, which a fuzzer would take for a finding.
bool is_small(const Graph& graph) {
  constexpr i64 kMostElements = 1 << 20;
  return std::ranges::all_of(graph.nodes(), [](const auto& node) {
    return std::ranges::all_of(
        node->types, [](const Type& type) { return product(type.shape).bounds().low <= kMostElements; });
  });
}

}  // namespace

void read_input(std::string_view bytes) {
  const Tensor file = resealed(bytes);
  const runtime::EngineContents contents = runtime::parse_engine(file, "the input");
  const auto& [network, tensors] = contents.deferred;
  if (contents.graph ? !is_small(*contents.graph)
                     : !is_small(network::lower(network::deserialize(network, tensors)))) {
    return;
  }
  const runtime::EnginePtr engine = builder::load_engine_bytes(
      as_text(file), {.device = "cpu", .tuning = {.level = 0, .use_disk_cache = false}});
  runtime::parse_engine(runtime::serialize_engine(engine->contents()), "the copy");
  if (engine->has_plan()) engine->layers();
}

}  // namespace kiln::fuzz
