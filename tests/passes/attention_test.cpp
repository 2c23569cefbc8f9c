#include <gmock/gmock.h>

#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

constexpr std::string_view kPrelude = R"(
  symbol b: 1..8; symbol n: 1..64
  input %q: f32[b, 4, n, 8]; input %k: f32[b, 4, n, 8]; input %v: f32[b, 4, n, 8]
  input %few: f32[b, 2, 1, n, 8]; input %bias: f32[b, 1, 1, n]; input %shown: bool[b, 1, n, 1]
  input %heat: f32[1, 4, 1, 1]
  %kt = transpose(%k, perm=[0, 1, 3, 2])
  %scores = matmul(%q, %kt, dtype=f32)
  %causal = less_equal(iota(shape=[n, n], axis=1), iota(shape=[n, n], axis=0))
  %repeated = reshape(broadcast(%few, shape=[b, 2, 2, n, 8]), shape=[b, 4, n, 8])
  %k3 = transpose(reshape(%k, shape=[4*b, n, 8]), perm=[0, 2, 1])
)";

std::string attend(std::string_view scores, std::string_view values = "%v") {
  return fmt::format("output matmul(softmax({}, axis=3), {}, dtype=f32)", scores, values);
}

TEST(Attention, IsRecognisedInEverySpelling) {
  const struct {
    std::string text;
    std::string_view wanted;
  } cases[] = {
      {attend("div(%scores, 4)"), "attention(%q, %k, %v, scale=0.25)"},
      {attend("matmul(mul(%q, 0.5), mul(reshape(%k3, shape=[b, 4, 8, n]), 0.25), dtype=f32)"),
       "attention(%q, %k, %v, scale=0.125)"},
      {attend("add(mul(%scores, %heat), %bias)"), "attention(mul(%q, "},
      {attend("add(%bias, %scores)"),
       "attention(%q, %k, %v, broadcast(%bias, shape=[b, 4, n, n]), scale=1.0)"},
      {attend("mul(sub(%scores, %bias), 0.5)"), "attention(%q, %k, %v, broadcast(mul(neg(%bias)"},
      {attend("add(select(%causal, %scores, -3.4e38), %bias)"), "attention(%q, %k, %v, broadcast(add("},
      {attend("select(%shown, -1e4, %scores)"), "attention(%q, %k, %v, broadcast(select(%shown"},
      {"%p = softmax(select(%shown, %scores, -inf), axis=3) output matmul(select(is_nan(%p), 0, %p), %v, "
       "dtype=f32)",
       "zero_masked_rows=1"},
      {attend("matmul(%q, transpose(%repeated, perm=[0, 1, 3, 2]), dtype=f32)", "%repeated"),
       "attention(%q, reshape(%few, shape=[b, 2, n, 8]), reshape(%few, shape=[b, 2, n, 8]), scale=1.0)"},
      {R"(%s = reshape(matmul(reshape(%q, shape=[4*b, n, 8]), %k3, dtype=f32), shape=[b, 4, n, n])
          %p = softmax(reshape(add(%s, %bias), shape=[4*b, n, n]), axis=2)
          output matmul(%p, reshape(%v, shape=[4*b, n, 8]), dtype=f32))",
       "reshape(attention(%q, %k, %v, broadcast(%bias, shape=[b, 4, n, n]), scale=1.0)"},
  };
  for (const auto& [text, wanted] : cases) {
    const Graph original = parse_graph(fmt::format("{}{}", kPrelude, text));
    const Graph simplified = passes::simplify(original);
    EXPECT_THAT(expressions_of(simplified), testing::HasSubstr(wanted)) << text;
    EXPECT_TRUE(interpreter_agrees(original, simplified, {{"b", 2}, {"n", 5}})) << text;
  }
}

TEST(Attention, LeavesWhatOnlyLooksLikeIt) {
  const std::string texts[] = {
      "%p = softmax(%scores, axis=3) output matmul(%p, %v, dtype=f32) output %p",
      "output matmul(softmax(%scores, axis=2), %v, dtype=f32)",
      attend("select(%causal, %scores, -1)"),
      attend("add(select(%causal, %scores, -1e4), %bias)"),
      attend("mul(select(%causal, %scores, -1e4), 1e-4)"),
      attend("mul(%scores, %bias)"),
      attend("mul(add(%scores, %bias), %heat)"),
      attend("tanh(%scores)"),
  };
  for (const std::string& text : texts) {
    EXPECT_EQ(count_ops(passes::simplify(parse_graph(fmt::format("{}{}", kPrelude, text))), "attention"), 0)
        << text;
  }
}

}  // namespace
}  // namespace kiln::test
