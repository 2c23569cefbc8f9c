#include "runtime/envelope.h"

#define XXH_STATIC_LINKING_ONLY  // for a hash state on the stack
#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/hash.h"
#include "ir/dim.h"

namespace kiln::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

constexpr const char* kRebuild = "copy it again, or rebuild it from the model";

template <class T>
std::string_view bytes_in(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T read_from(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

[[noreturn]] void fail_as_foreign(std::string_view file, std::string_view source) {
  if (file.empty()) throw Error(fmt::format("{} is empty", source), kRebuild);
  const bool tensorrt = file.starts_with("ftrt") || file.starts_with("ptrt");
  throw Error(fmt::format("{} is {}not a kiln engine", source, tensorrt ? "a TensorRT plan, " : ""),
              "make one from the ONNX model with `kiln build`");
}

}  // namespace

void fail_as_damaged(std::string_view source, std::string_view evidence) {
  throw Error(fmt::format("{} is damaged: {}", source, evidence), kRebuild);
}

Envelope::Envelope(std::string_view header, const std::vector<std::string_view>& weights) {
  static constexpr std::array<char, kFileAlignment> kPadding{};
  i64 size = 0;
  const auto append = [&](std::string_view piece) {
    const i64 padded = round_up(std::ssize(piece), kFileAlignment);
    pieces_.push_back(piece);
    pieces_.emplace_back(kPadding.data(), padded - piece.size());
    size += padded;
  };
  append(bytes_in(preamble_));
  append(header);
  for (const std::string_view weight : weights) append(weight);
  preamble_ = {
      .version = kFormatVersion, .header_bytes = header.size(), .file_bytes = size + sizeof checksum_};
  kEngineMagic.copy(preamble_.magic, kEngineMagic.size());

  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (const std::string_view piece : pieces_) XXH3_64bits_update(&state, piece.data(), piece.size());
  checksum_ = XXH3_64bits_digest(&state);
  pieces_.push_back(bytes_in(checksum_));
}

Envelope::Contents Envelope::open(std::string_view file, std::string_view source) {
  if (file.empty() || !kEngineMagic.starts_with(file.substr(0, kEngineMagic.size())))
    fail_as_foreign(file, source);
  if (file.size() < kFileAlignment + sizeof(u64)) {
    throw Error(fmt::format("{} is truncated: it has only {} bytes", source, file.size()), kRebuild);
  }
  const auto preamble = read_from<Preamble>(file);
  if (file.size() < preamble.file_bytes) {
    throw Error(
        fmt::format("{} is truncated: it has {} of its {} bytes", source, file.size(), preamble.file_bytes),
        kRebuild);
  }
  if (file.size() > preamble.file_bytes) fail_as_damaged(source, "it is longer than it says");

  std::string_view body = file.substr(0, file.size() - sizeof(u64));
  if (hash_bytes(body.data(), body.size()) != read_from<u64>(file.substr(body.size()))) {
    fail_as_damaged(source, "its checksum does not match");
  }
  if (preamble.version > kFormatVersion) {
    throw Error(
        fmt::format("{} is from a newer kiln: its format is version {}, and this release reads up to {}",
                    source, preamble.version, kFormatVersion),
        "update kiln, or rebuild the engine from the model");
  }
  if (preamble.version == 0) fail_as_damaged(source, "its format has no version");
  body.remove_prefix(kFileAlignment);
  if (preamble.header_bytes > body.size() || body.size() % kFileAlignment != 0) {
    fail_as_damaged(source, "its parts do not fit in it");
  }
  const std::string_view header = body.substr(0, preamble.header_bytes);
  return {header, body.substr(round_up(std::ssize(header), kFileAlignment))};
}

}  // namespace kiln::runtime
