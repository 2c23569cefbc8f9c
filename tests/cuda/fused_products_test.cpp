// Products that take in a norm, a gate or a mean.
#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kOnce{{}};

std::string pointwise(std::string_view x, std::string_view w, std::string_view dtype = "f16") {
  return fmt::format(
      "conv({}, {}, groups=1, dtype={}, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0])", x, w,
      dtype);
}

const std::string kSummedConvs =
    "input %a: f16[n, 8, 3, 4] input %b: f16[n, 16, 5, 8] input %w1: f16[32, 8, 1, 1] input %w2: f16[32, 16, "
    "1, 1]"
    " input %wb: f16[32, 1, 1] output add(add(conv(%b, %w2, groups=1, dtype=f16, strides=[2, 2], "
    "dilations=[1, 1],"
    " before=[0, 0], after=[0, 0]), %wb), " +
    pointwise("%a", "%w1") + ")";

const std::vector<Case> kFused{
    {kSummedConvs, "wgmma", kOnce, kHalfTolerance},
    // Rows in another order than the one in which they lie.
    {"input %x: f16[3, 5, 16] input %w: f16[16, 24] output neg(%x)"
     " output matmul(reshape(transpose(%x, perm=[1, 0, 2]), shape=[15, 16]), %w, dtype=f16)",
     "mma", kOnce, kHalfTolerance},
    // The first convolution stores its result as it is, and activated.
    {"input %x: f16[2, 16, 9, 20] input %w: f16[16, 16, 3, 3] input %wp: f16[16, 16, 1, 1] input %ws: "
     "f16[16, 1, 1]"
     " %y = conv(%x, %w, groups=1, dtype=f16, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1])"
     " output add(" +
         pointwise("max(mul(%y, %ws), 0)", "%wp") + ", %y)",
     "strip", kOnce, kHalfTolerance},
    // The rows' mean is well away from zero.
    {"symbol m: 1..200 input %x: f16[m, 200] input %w: f16[200, 70] input %wg: f16[200] input %wb: f16[200]"
     " %y = add(mul(normalize(add(%x, 1), axes=[1], epsilon=0.1, center=1), %wg), %wb) output matmul(%y, %w, "
     "dtype=f16)",
     "plain normalized",
     {{{"m", 130}}, {{"m", 3}}},
     kHalfTolerance},
    // With no limit on the rows, the norm has to follow a product.
    {"input %u: f16[m, 8] input %w0: f16[8, 200] %x = matmul(%u, %w0, dtype=f16) input %w: f16[200, 72] "
     "input %wg: f16[200] input %wb: f16[200] input %wc: f16[72]"
     " %y = add(mul(normalize(add(%x, 1), axes=[1], epsilon=0.1, center=1), %wg), %wb)"
     " output add(matmul(%y, %w, dtype=f16), %wc)",
     "moments",
     {{{"m", 1}}, {{"m", 130}}},
     kHalfTolerance},
    {"input %x: f32[150, 44] input %w: f32[44, 32] %y = normalize(%x, axes=[1], epsilon=0.00001, center=0)"
     " output matmul(%y, %w, dtype=f32, tf32=1)",
     "plain normalized",
     kOnce,
     {1e-4, 0, 1.5e-3}},
    // So deep that the ring of stages wraps around.
    {"input %x: f16[70, 1400] input %w: f16[1400, 16] %y = normalize(%x, axes=[1], epsilon=0.1, center=1)"
     " output matmul(%y, %w, dtype=f16)",
     "wgmma", kOnce, kHalfTolerance},
    {"input %x: f16[1, 1400, 4, 5] input %g: f16[1, 1400, 1, 1] input %w: f16[16, 1400, 1, 1] output " +
         pointwise("mul(%x, %g)", "%w"),
     "wgmma", kOnce, kHalfTolerance},
    {"input %x: f16[3, 300, h, 5] input %g: f16[3, 300, 1, 1] input %w: f16[40, 300, 1, 1] output " +
         pointwise("mul(%x, %g)", "%w"),
     "mma",
     {{{"h", 1}}, {{"h", 7}}},
     kHalfTolerance},
    {"input %x: f16[n, 168, 9, 7] input %w1: f16[10, 168, 1, 1] input %wb: f16[10, 1, 1] input %w2: f16[168, "
     "10, 1, 1]"
     " %mean = cast(div(reduce(cast(%x, dtype=f32), axes=[2, 3], combine=add), 63), dtype=f16) %y = add(" +
         pointwise("%mean", "%w1") + ", %wb) output " + pointwise("mul(%y, sigmoid(%y))", "%w2"),
     "squeeze-excite",
     {{{"n", 1}}, {{"n", 3}}},
     kHalfTolerance},
    {"input %x: f32[2, 1500, 12] input %w1: f32[12, 3] input %w2: f32[3, 12]"
     " %sum = reshape(reduce(%x, axes=[1], combine=add), shape=[2, 12])"
     " output matmul(max(matmul(%sum, %w1, dtype=f32), f32[2, 3]{0, 0, 0, 0, 0, 0}), %w2, dtype=f32)",
     "squeeze-excite",
     kOnce,
     {1e-4, 0, 1e-5}},
};
KILN_CUDA_TABLE(FusedProducts, kFused)

// Rows are measured from stages that TMA refills as soon as it may, and the ring goes round many times.
TEST(FusedProducts, MeasureRowsBeforeTheyAreOverwritten) {
  expect_agreement(
      {{"input %x: f16[197, 1536] input %w: f16[1536, 2304]"
        " output matmul(normalize(%x, axes=[1], epsilon=0.00001, center=1), %w, dtype=f16)",
        "wgmma", kOnce, kHalfTolerance, 20}});
}

// Folding leaves the second layer's weights, an outer product, to the kernel just before.
const std::vector<Case> kLateWeights{
    {"input %x: f32[2, 40, 12] input %w1: f32[12, 8] input %w2: f32[8, 1] input %w3: f32[1, 12]"
     " %sum = reshape(reduce(%x, axes=[1], combine=add), shape=[2, 12])"
     " output matmul(gelu(matmul(%sum, %w1, dtype=f32)), mul(%w2, %w3), dtype=f32)",
     "squeeze-excite",
     kOnce,
     {1e-4, 0, 1e-5},
     20}};
TEST(LateWeights, Compiles) { expect_compiles(kLateWeights); }
TEST(LateWeights, Runs) { expect_agreement(kLateWeights); }

TEST(FusedProducts, ReportAGateThatOverflows) {
  const std::string text =
      "input %x: f16[1, 32, 4, 5] input %g: f16[1, 32, 1, 1] input %w: f16[16, 32, 1, 1]"
      " %gated = narrowed mul(%x, %g) output " +
      pointwise("%gated", "%w", "f32");
  expect_compiles({{text, "wgmma"}});
  KILN_REQUIRE_GPU();
  for (const double factor : {-200.0, -300.0}) {
    const std::vector inputs{Tensor::of(DType::F16, {1, 32, 4, 5}, std::vector(640, 300.0)),
                             Tensor::of(DType::F16, {1, 32, 1, 1}, std::vector(32, factor))};
    for (const GpuRun& run : run_every_candidate(*open_gpu(), parse_with_weights(text), inputs)) {
      const bool multiplies_in_f32 = run.kernels.find("plain") != std::string::npos;
      EXPECT_EQ(run.fault, factor == -200 || multiplies_in_f32 ? Fault::None : Fault::Overflow)
          << run.kernels;
    }
  }
}

TEST(FusedProducts, LeaveAnF32LayerNormAlone) {
  const Graph graph = parse_with_weights(
      "input %x: f32[8, 32] input %w: f32[32, 16]"
      " output matmul(normalize(%x, axes=[1], epsilon=0.1, center=1), %w, dtype=f32, tf32=1)");
  EXPECT_EQ(count_ops(open_offline("sm_90a")->prepare(graph), "normalize"), 1);
}

TEST(FusedProducts, LeaveOnlyProductsWithNothingToTakeIn) {
  std::vector<int> ordinary;
  for (const Case& row : kFused) {
    const Graph prepared = open_offline("sm_90a")->prepare(parse_with_weights(row.text));
    ordinary.push_back(count_ops(prepared, "conv") + count_ops(prepared, "matmul"));
  }
  EXPECT_EQ(ordinary, (std::vector{1, 1, 2, 0, 1, 0, 0, 0, 0, 0, 0}));
}

}  // namespace
}  // namespace kiln::test
