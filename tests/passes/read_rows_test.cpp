#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

/// A residual layer on [n, 5, 4], as %y. Its product is %h.
constexpr std::string_view kLayer =
    "input %x: f32[n, 5, 4] input %w: f32[4, 4] input %wb: f32[4] %r = neg(%x)"
    " %h = matmul(reshape(normalize(%r, axes=[2], epsilon=0.1, center=1), shape=[5*n, 4]), %w, dtype=f32)"
    " %y = add(%r, reshape(gelu(add(%h, %wb)), shape=[n, 5, 4]))";

std::string rows_multiplied(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (node->op->name == "matmul") return format_as(node->result().dim(0));
  }
  return "none";
}

TEST(ReadRows, OnlyThoseAreComputed) {
  constexpr std::string_view kThird = "starts=[0, 3, 0], steps=[1, 1, 1], shape=[n, 1, 4]";
  const struct {
    std::string_view name;
    std::string outputs;
    std::string_view rows;
  } cases[] = {
      {"one token", fmt::format("output slice(%y, {})", kThird), "n"},
      {"two tokens", "output slice(%y, starts=[0, 3, 0], steps=[1, 1, 1], shape=[n, 2, 4])", "5*n"},
      {"one column", "output slice(%y, starts=[0, 0, 1], steps=[1, 1, 1], shape=[n, 5, 1])", "5*n"},
      {"another reader", fmt::format("output slice(%y, {}) output %h", kThird), "5*n"},
      {"a layer that mixes tokens",
       fmt::format("output slice(normalize(%y, axes=[1], epsilon=0.1, center=1), {})", kThird), "5*n"},
  };
  for (const auto& [name, outputs, rows] : cases) {
    const Graph original = parse_with_weights(fmt::format("{} {}", kLayer, outputs));
    const Graph simplified = passes::simplify(original);
    EXPECT_EQ(rows_multiplied(simplified), rows) << name;
    EXPECT_TRUE(interpreter_agrees(original, simplified)) << name;
  }
}

}  // namespace
}  // namespace kiln::test
