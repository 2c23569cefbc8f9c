// A product that widens and one that narrows, in one kernel.
#include <algorithm>

#include "harness.h"

namespace kiln::test {
namespace {

/// On a few multiprocessors, a few hundred rows are many, and each block takes several tiles.
const Knobs kFewMultiprocessors{{"multiprocessors", "2"}};
const std::vector<Sizes> kRows{{{"m", 1}}, {{"m", 900}}};

std::string pointwise(std::string_view x, std::string_view w) {
  return fmt::format(
      "conv({}, {}, groups=1, dtype=f16, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0])", x,
      w);
}

const std::vector<Case> kChains{
    // The wide result is an output too.
    {"input %a: f16[m, 136] input %w1: f16[136, 208] input %wb: f16[208] input %r: f16[m, 208] input %w2: "
     "f16[208, 70]"
     " %y = max(add(add(matmul(%a, %w1, dtype=f16), %wb), %r), 0) output %y output matmul(%y, %w2, "
     "dtype=f16)",
     "chain", kRows, kHalfTolerance},
    {"input %x: f16[2, 24, 13, 17] input %w1: f16[704, 24, 1, 1] input %w2: f16[24, 704, 1, 1] %a = neg(%x) "
     "output add(" +
         pointwise("gelu(" + pointwise("%a", "%w1") + ")", "%w2") + ", %a)",
     "chain",
     {{}},
     kHalfTolerance},
    {"input %a: i8[m, 64] input %w1: i8[64, 272] input %r: i8[m, 272] input %w2: i8[272, 128]"
     " %y = add(mul(cast(matmul(%a, %w1, dtype=i32), dtype=f32), 1.5), cast(%r, dtype=f32))"
     " output matmul(cast(round(%y), dtype=u8), %w2, dtype=i32)",
     "chain", kRows},
    // Small whole numbers, whose sums are exact.
    {"input %a: i8[m, 32] input %w1: i8[32, 64] input %w2: i8[64, 16]"
     " %s = matmul(cast(%a, dtype=f8e4m3), cast(%w1, dtype=f8e4m3), dtype=f32)"
     " %y = cast(min(max(%s, -448), 448), dtype=f8e4m3) output matmul(%y, cast(%w2, dtype=f8e4m3), "
     "dtype=f32)",
     "chain",
     kRows,
     {1e-4, 0, 2e-3}},
};

TEST(ProductChain, Compiles) { expect_compiles(kChains, kFewMultiprocessors); }
TEST(ProductChain, Runs) { expect_agreement(kChains, kFewMultiprocessors); }

TEST(ProductChain, IsMadeOnlyWhereTheWideResultIsReadRowByRow) {
  const struct {
    std::string_view name, rest;
    std::size_t steps;
  } cases[] = {
      {"a plain MLP", "output matmul(%y, %w2, dtype=f16)", 1},
      {"rows in another order",
       "output matmul(slice(%y, starts=[9999, 0], steps=[-1, 1], shape=[10000, 128]), %w2, dtype=f16)", 2},
      {"a residual that another block may still be writing",
       "output add(matmul(%y, %w2, dtype=f16), slice(%y, starts=[9999, 0], steps=[-1, 1], shape=[10000, "
       "32]))",
       2},
  };
  const std::shared_ptr<Backend> backend = open_offline("sm_90a");
  for (const auto& [name, rest, steps] : cases) {
    const Graph graph =
        parse_with_weights(fmt::format("input %a: f16[10000, 32] input %w1: f16[32, 128] input %w2: f16[128, "
                                       "32] %y = matmul(%a, %w1, dtype=f16) {}",
                                       rest));
    const Schedule plan = schedule(backend->prepare(graph), *backend);
    EXPECT_EQ(
        std::ranges::count_if(plan.steps, [](const Step& step) { return step.region.anchor != nullptr; }),
        steps)
        << name;
  }
}

}  // namespace
}  // namespace kiln::test
