// Reductions, and the other ops that work along axes.
#include <limits>

#include "harness.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kMatrices{{{"m", 0}, {"n", 3}},    {{"m", 3}, {"n", 0}},    {{"m", 1}, {"n", 1}},
                                   {{"m", 2}, {"n", 4097}}, {{"m", 2049}, {"n", 2}}, {{"m", 40}, {"n", 264}}};
const std::vector<Sizes> kLong{{{"n", 0}}, {{"n", 1}}, {{"n", 2048}}, {{"n", 4097}}, {{"n", 20001}}};
constexpr Tolerance kSum{1e-4, 1e-5};

const std::vector<Case> kReductions{
    {"input %x: f32[m, n] output sqrt(reduce(mul(%x, %x), axes=[1], combine=add))", "reduce", kMatrices},
    {"input %x: f32[m, n] input %y: f32[1, n] output add(reduce(%x, axes=[0], combine=add), %y)", "reduce",
     kMatrices, kSum},
    {"input %x: f32[2, m, n] output reduce(%x, axes=[0, 2], combine=min)", "reduce", kMatrices},
    {"input %x: f32[m, 3, n] output reduce(%x, axes=[1], combine=mul)", "reduce", kMatrices},
    {"input %x: i8[m, n] output reduce(transpose(%x, perm=[1, 0]), axes=[1], combine=max)", "reduce",
     kMatrices},
    {"input %x: bool[70, 5] output reduce(%x, axes=[1], combine=min) output reduce(%x, axes=[1], "
     "combine=max)",
     "reduce"},
    {"input %x: f64[n] output reduce(%x, axes=[0], combine=add)", "reduce in parts", kLong, {1e-11, 0}},
    {"input %x: i64[n, 3] output neg(reduce(%x, axes=[0], combine=add))", "reduce in parts", kLong},
    {"input %x: f16[2, 28, 28, 40] output reduce(%x, axes=[1, 2], combine=add)",
     "reduce in parts",
     {{}},
     kHalfTolerance},
    {"input %x: f16[3, 7, 7, 96] output reduce(%x, axes=[1, 2], combine=max)", "reduce"},
    {"input %x: f32[m, n] output scan(%x, axis=1, combine=add)", "scan", kMatrices, kSum},
    {"input %x: i8[m, n] output neg(scan(%x, axis=0, combine=max))", "scan", kMatrices},
    {"input %x: bool[n] output scan(cast(%x, dtype=i64), axis=0, combine=add)", "scan", kLong},
    {"input %x: f16[33, 6] output scan(%x, axis=1, combine=mul)", "scan", {{}}, kHalfTolerance},
};
KILN_CUDA_TABLE(CudaReductions, kReductions)

const std::vector<Case> kRescalings{
    {"input %x: f32[m, n] output softmax(mul(%x, 30), axis=1)", "rescale", kMatrices},
    {"input %x: f32[m, n] output log(softmax(%x, axis=0))", "rescale", kMatrices},
    {"input %x: f16[5, 197] output softmax(mul(%x, 8), axis=1)", "rescale", {{}}, kHalfTolerance},
    {"input %x: f32[2, 3, m, 9] output normalize(%x, axes=[2, 3], epsilon=1e-5, center=1)",
     "moments",
     {{{"m", 1}}, {{"m", 1000}}}},
    // A group norm with channels last, far from zero, and in groups that straddle vectors.
    {"input %x: f32[2, m, 9, 40] %y = transpose(add(%x, 30), perm=[0, 3, 1, 2])"
     " output normalize(reshape(%y, shape=[2, 4, 90*m]), axes=[2], epsilon=1e-5, center=1)",
     "moments of groups",
     {{{"m", 1}}, {{"m", 70}}},
     {2e-5, 1e-4}},
    {"input %x: f16[2, 12, m, 5] output normalize(reshape(%x, shape=[2, 3, 20*m]), axes=[2], epsilon=1e-5, "
     "center=1)",
     "moments of groups",
     {{{"m", 1}}, {{"m", 40}}},
     kHalfTolerance},
    {"input %x: f64[2, 3, 50] output softmax(%x, axis=1)", "rescale", {{}}, {0, 1e-13}},
    {"input %x: f32[2, 70000] output softmax(mul(%x, 9), axis=1)", "rescale in parts", {{}}, {0, 1e-4}},
    {"input %x: f16[m, 768] input %w: f16[768] input %w2: f16[768]"
     " output add(mul(normalize(%x, axes=[1], epsilon=1e-5, center=1), %w), %w2)",
     "rescale",
     {{{"m", 1}}, {{"m", 1500}}},
     kHalfTolerance},
    {"input %x: f32[m, n] input %y: f32[m, n] output add(normalize(add(%x, 9), axes=[1], epsilon=1e-2, "
     "center=1), %y)",
     "rescale",
     kMatrices,
     {1e-4}},
    {"input %x: f32[5, m, 7] output normalize(%x, axes=[0, 2], epsilon=1e-5, center=0)", "rescale",
     kMatrices},
    {"input %x: f32[2, 3000, 12] output normalize(add(%x, 50), axes=[1], epsilon=1e-5, center=1)",
     "rescale in parts",
     {{}},
     {1e-4}},
    {"input %x: bf16[2, 100, 4, 8] output normalize(%x, axes=[1, 3], epsilon=1e-5, center=1)",
     "rescale",
     {{}},
     {1e-3, 1e-2}},
};
KILN_CUDA_TABLE(CudaRescalings, kRescalings)

const std::vector<Case> kSorts{
    {"input %x: f32[m, n] output argsort(%x, axis=1, descending=0)", "sort", kMatrices},
    {"input %x: i8[5, 300] output argsort(%x, axis=0, descending=1)", "sort"},
    {"input %x: i64[3, 1000] output neg(argsort(%x, axis=1, descending=1))", "sort"},
    {"input %x: f16[n] output argsort(%x, axis=0, descending=1)", "sort", kLong},
    {"input %x: f32[2, n] %v, %i = top_k(%x, axis=1, k=min(n, 5), largest=1) output %v output %i", "sort",
     kLong},
    {"input %x: i8[7000, 3] %v, %i = top_k(%x, axis=0, k=2500, largest=0) output %i", "sort"},
    {"input %x: f16[40, 100] %v, %i = top_k(%x, axis=1, k=7, largest=1) output %v output %i", "sort"},
    {"input %low: f32[2, n, 2] input %size: f32[2, n, 2] input %score: f32[2, m, n]"
     " output nms(concat(%low, add(%low, abs(%size)), axis=2), round(mul(%score, 9)), less(-0.5, %score), "
     "i64[]{70}, f32[]{0.2})",
     "nms",
     {{{"m", 0}, {"n", 9}}, {{"m", 1}, {"n", 0}}, {{"m", 1}, {"n", 4100}}, {{"m", 3}, {"n", 60}}}},
    {"input %low: f32[1, 600, 2] input %score: f16[1, 1, 600]"
     " output nms(concat(%low, add(%low, 0.1), axis=2), log(%score), less(%score, 0.9), i64[]{1000}, "
     "f32[]{0.1})",
     "nms"},
    {"input %x: f32[9] input %u: f32[n] input %i: u8[n] output scatter(%x, %u, cast(%i, dtype=i64), "
     "combine=replace)",
     "scatter", kLong},
    {"input %x: f32[9, n] input %u: f32[m, n] input %i: u8[m, 1] output scatter(neg(%x), %u,"
     " broadcast(cast(%i, dtype=i64), shape=[m, n]), iota(shape=[m, n], axis=1), combine=add)",
     "scatter", kMatrices, kSum},
    {"input %x: f16[2, 9, 3, n] input %u: f16[m, 3, n] input %i: u8[m, 1, 1] %at = broadcast(cast(%i, "
     "dtype=i64), shape=[m, 3, n])"
     " output scatter(%x, %u, min(%at, 1), %at, iota(shape=[m, 3, n], axis=1), iota(shape=[m, 3, n], "
     "axis=2), combine=replace)",
     "scatter", kMatrices},
    {"input %x: f32[9, n] input %u: f32[m, n] input %i: u8[m, n]"
     " output scatter(%x, %u, cast(%i, dtype=i64), iota(shape=[m, n], axis=1), combine=add)",
     "scatter columns", kMatrices, kSum},
    {"input %x: f16[9, n] input %u: f16[m, n] input %i: u8[m, n]"
     " output scatter(neg(%x), %u, cast(%i, dtype=i64), iota(shape=[m, n], axis=1), combine=replace)",
     "scatter columns", kMatrices},
    {"input %x: i8[m, 9] input %u: i8[m, n] input %i: u8[m, n]"
     " output scatter(%x, %u, iota(shape=[m, n], axis=0), cast(%i, dtype=i64), combine=replace)",
     "scatter columns", kMatrices},
    {"input %x: f16[4, 9] input %u: f16[4, 30] input %i: u8[4, 30]"
     " output scatter(%x, %u, iota(shape=[4, 30], axis=0), cast(%i, dtype=i64), combine=max)",
     "scatter"},
    {"input %x: bool[1, 9] input %u: bool[20] input %i: u8[9] input %j: u8[20]"
     " output scatter(%x, %u, mul(iota(shape=[20], axis=0), 0), cast(gather(%i, cast(%j, dtype=i64)), "
     "dtype=i64), combine=replace)",
     "scatter"},
};
KILN_CUDA_TABLE(CudaSorts, kSorts)

TEST(CudaLines, NansAndInfinities) {
  KILN_REQUIRE_GPU();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const Tensor x =
      Tensor::of(DType::F32, {4, 3},
                 {1, -kNan, 2, -kInfinity, -kInfinity, -kInfinity, 0, -0., kInfinity, -kInfinity, 3, 3});
  for (const std::string_view call :
       {"reduce(%x, axes=[1], combine=max)", "reduce(%x, axes=[0], combine=min)", "softmax(%x, axis=1)",
        "max(%x, 0)", "argsort(%x, axis=1, descending=0)",
        "argsort(cast(%x, dtype=f64), axis=1, descending=1)", "scan(%x, axis=0, combine=max)",
        "softmax(pad(%x, f32[]{-inf}, before=[0, 40000], after=[0, 0]), axis=1)"}) {
    const Graph graph = parse_graph(fmt::format("input %x: f32[4, 3] output {}", call));
    for (const GpuRun& run : run_every_candidate(*open_gpu(), graph, {x})) {
      EXPECT_TRUE(tensors_match(run.outputs, reference::interpret(graph, {x}))) << call << run.kernels;
    }
  }
}

}  // namespace
}  // namespace kiln::test
