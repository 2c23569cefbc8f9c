#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

TEST(FoldWeights, LeavesOnlyWhatIsCheaperToCompute) {
  const struct {
    std::string_view text;
    std::vector<std::string_view> left;
  } cases[] = {
      {"output cast(concat(transpose(mul(%w, %wv), perm=[1, 0]), %w, axis=1), dtype=f16)", {}},
      {"%t = transpose(%w, perm=[1, 0]) output neg(%t) output abs(%t)", {}},
      {"output pad(%wv, f32[]{0}, before=[0, 0], after=[63, 0])", {}},
      {"output gather(%w, iota(shape=[90], axis=0), rem(iota(shape=[90], axis=0), 7))", {}},
      {"output broadcast(neg(%wv), shape=[90, 90])", {"broadcast"}},
      {"output add(%wv, transpose(%wv, perm=[1, 0]))", {"broadcast", "broadcast", "add"}},
      {"output less(iota(shape=[90], axis=0), 5)", {"iota", "broadcast", "less"}},
      {"%z = broadcast(i8[1, 1]{0}, shape=[90, 90]) %s = broadcast(f32[1, 1]{0.1}, shape=[90, 90])"
       " output neg(dequantize(quantize(%w, %s, %z), %s, %z))",
       {"broadcast", "broadcast", "dequantize", "neg"}},
  };
  for (const auto& [text, left] : cases) {
    const Graph original =
        parse_with_weights(fmt::format("input %w: f32[90, 90] input %wv: f32[1, 90] {}", text));
    const Graph folded = passes::fold_weights(original);
    std::vector<std::string_view> names;
    for (const auto& node : folded.nodes()) {
      if (node->op->name != "constant") names.push_back(node->op->name);
    }
    EXPECT_EQ(names, left) << text;
    EXPECT_TRUE(interpreter_agrees(original, folded, {}, kExact)) << text;
  }
}

TEST(FoldWeights, LeavesAFaultToTheRun) {
  EXPECT_EQ(count_ops(passes::fold_weights(parse_graph("output gather(f32[2]{1, 2}, i64[]{5})")), "gather"),
            1);
}

}  // namespace
}  // namespace kiln::test
