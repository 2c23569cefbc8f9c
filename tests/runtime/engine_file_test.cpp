#include "runtime/engine_file.h"

#include <gmock/gmock.h>

#include <cstring>

#include "base/file.h"
#include "base/hash.h"
#include "support/graphs.h"
#include "support/surroundings.h"

namespace kiln::test {
namespace {

using runtime::EngineContents;
using testing::HasSubstr;

EngineContents example() {
  return {
      .name = "example",
      .graph = std::make_shared<Graph>(parse_with_weights(R"(
            input %x: f32[n, 33]
            input %w1: f32[33, 5]
            input %w2: f32[5, 41]
            output matmul(matmul(%x, %w1, dtype=f32), %w2, dtype=f32))")),
      .profiles = {{.shapes = {{"x", ExtentRange::parse("1x33:2x33:3x33")}},
                    .values = {{"k", ExtentRange::parse("1:5")}}}},
      .settings = {{"precision", "f16"}},
      .knobs = {{"threads", "2"}},
      .sections = {{"sm_89", {{"region", {"tiled", "", "plain"}}}, {{"source", std::string("\0\1\2", 3)}}}}};
}

std::string bytes_of(const EngineContents& contents) {
  return std::string(as_text(runtime::serialize_engine(contents)));
}

EngineContents parse(std::string_view bytes) {
  const Tensor aligned(DType::U8, {std::ssize(bytes)});
  bytes.copy(static_cast<char*>(aligned.data()), bytes.size());
  return runtime::parse_engine(aligned, "a.kiln");
}

std::string error_in(std::string_view bytes) {
  return error_of([&] { parse(bytes); });
}

std::string resealed(std::string bytes) {
  const u64 checksum = hash_bytes(bytes.data(), bytes.size() - sizeof checksum);
  std::memcpy(&bytes[bytes.size() - sizeof checksum], &checksum, sizeof checksum);
  return bytes;
}

TEST(EngineFile, KeepsEverything) {
  const EngineContents original = example();
  const EngineContents read = parse(bytes_of(original));
  EXPECT_EQ(read.name, original.name);
  EXPECT_TRUE(interpreter_agrees(*original.graph, *read.graph, {}, kExact));
  EXPECT_EQ(read.profiles.at(0).shapes, original.profiles[0].shapes);
  EXPECT_EQ(read.profiles.at(0).values, original.profiles[0].values);
  EXPECT_EQ(read.settings, original.settings);
  EXPECT_EQ(read.knobs, original.knobs);
  EXPECT_EQ(read.sections.at(0).target, "sm_89");
  EXPECT_EQ(read.sections.at(0).choices, original.sections[0].choices);
  EXPECT_EQ(read.sections.at(0).binaries, original.sections[0].binaries);
}

TEST(EngineFile, KeepsADeferredNetwork) {
  const std::vector<Tensor> tensors = {random_tensor(DType::I4, {3}, 1), Tensor::zeros(DType::F32, {0, 2}),
                                       random_tensor(DType::F16, {}, 2)};
  const EngineContents read = parse(bytes_of({.deferred = {std::string("a\0b", 3), tensors}}));
  EXPECT_EQ(read.graph, nullptr);
  EXPECT_EQ(read.deferred.bytes, std::string("a\0b", 3));
  EXPECT_TRUE(tensors_match(read.deferred.tensors, tensors, kExact));
  for (const Tensor& tensor : read.deferred.tensors)
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % 64, 0);
}

TEST(EngineFile, EqualContentsGiveEqualBytes) {
  const ScratchFolder folder;
  const std::string bytes = bytes_of(example());
  runtime::write_engine_file(example(), folder.path() / "a.kiln");
  EXPECT_TRUE(as_text(read_file(folder.path() / "a.kiln")) == bytes);
  EXPECT_TRUE(bytes_of(parse(bytes)) == bytes);
  EXPECT_TRUE(runtime::looks_like_engine(bytes));
}

TEST(EngineFile, NamesWhatIsWrongWithAFile) {
  const std::string good = bytes_of(example());
  const auto with_byte = [&](std::size_t place, char value) {
    return std::string(good).replace(place, 1, 1, value);
  };
  const struct {
    std::string bytes;
    std::string_view message;
  } cases[] = {
      {"", "a.kiln is empty"},
      {"\x08\x07 an ONNX model, say", "a.kiln is not a kiln engine"},
      {"ftrt and so on", "a.kiln is a TensorRT plan"},
      {good + "x", "a.kiln is damaged"},
      {with_byte(8, 2), "a.kiln is damaged: its checksum"},
      {resealed(with_byte(8, 2)), "a.kiln is from a newer kiln: its format is version 2"},
      {resealed(with_byte(8, 0)), "a.kiln is damaged: its format has no version"},
      {resealed(with_byte(20, 1)), "a.kiln is damaged: its parts do not fit"},
      {resealed(with_byte(66, 1)), "a.kiln is damaged: its header is malformed"},
      {resealed(with_byte(good.find("matmul"), 'x')), "a.kiln is damaged: "},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT(error_in(bytes), HasSubstr(message));
}

TEST(EngineFile, NoCutOrChangedByteGoesUnnoticed) {
  const std::string good = bytes_of(example());
  for (std::size_t place = 1; place < good.size(); ++place) {
    ASSERT_THAT(error_in(good.substr(0, place)), HasSubstr("a.kiln is truncated")) << place;
    std::string changed = good;
    changed[place] ^= 4;
    ASSERT_THAT(error_in(changed), HasSubstr("a.kiln is ")) << place;
  }
}

// A step of 4 in an offset also leaves a vector of sizes misaligned, which only the sanitizers notice.
TEST(EngineFile, AChangeUnderAGoodChecksumIsReadOrRefused) {
  const std::string good = bytes_of(example());
  int refused = 0;
  for (std::size_t place = 0; place < good.size(); ++place) {
    std::string changed = good;
    changed[place] ^= 4;
    refused += error_in(resealed(changed)).find("a.kiln is ") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace kiln::test
