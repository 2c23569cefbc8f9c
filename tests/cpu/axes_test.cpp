// Reductions, and the other ops that work along axes.
#include <limits>

#include "harness.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kMatrices{{{"m", 0}, {"n", 3}},    {{"m", 3}, {"n", 0}},    {{"m", 1}, {"n", 1}},
                                   {{"m", 2}, {"n", 4097}}, {{"m", 4097}, {"n", 2}}, {{"m", 70}, {"n", 513}}};
const std::vector<Sizes> kLong{{{"n", 0}}, {{"n", 1}}, {{"n", 70001}}};
constexpr Tolerance kSum{1e-4, 1e-5};

TEST(CpuAxes, Reductions) {
  expect_agreement({
      {"input %x: f32[m, n] output sqrt(reduce(mul(%x, %x), axes=[1], combine=add))", "reduce", kMatrices},
      {"input %x: f32[m, n] input %y: f32[1, n] output add(reduce(%x, axes=[0], combine=add), %y)", "reduce",
       kMatrices, kSum},
      {"input %x: f32[m, n] output reduce(%x, axes=[0, 1], combine=max)", "reduce", kMatrices},
      {"input %x: f32[2, m, n] output reduce(%x, axes=[0, 2], combine=min)", "reduce", kMatrices},
      {"input %x: f32[m, 3, n] output reduce(%x, axes=[1], combine=mul)", "reduce", kMatrices},
      {"input %x: i32[m, n] output reduce(transpose(%x, perm=[1, 0]), axes=[1], combine=add)", "reduce",
       kMatrices},
      {"input %x: bool[m, n] output reduce(%x, axes=[1], combine=min)", "reduce", kMatrices},
      {"input %x: f64[n] output reduce(%x, axes=[0], combine=add)", "reduce", kLong},
      {"input %x: f32[n, 3] output exp(reduce(%x, axes=[0], combine=max))", "reduce", kLong},
      {"input %x: f16[n] output reduce(%x, axes=[0], combine=add)", "reduce", kLong, kHalfTolerance},
  });
}

TEST(CpuAxes, LongSumsKeepTheirDigits) {
  for (const std::string_view axis : {"0", "1"}) {
    const Graph graph = parse_graph(
        fmt::format("input %x: f32[1, 1] output reduce(broadcast(%x, shape={}), axes=[{}], combine=add)",
                    axis == "0" ? "[30000000, 2]" : "[2, 30000000]", axis));
    for (const double sum :
         run_on_cpu(graph, {Tensor::of(DType::F32, {1, 1}, {0.1})}).outputs[0].to_doubles()) {
      EXPECT_NEAR(sum, 3e6, 3);
    }
  }
}

TEST(CpuAxes, WholeRows) {
  expect_agreement({
      {"input %x: f32[m, n] output softmax(mul(%x, 50), axis=1)", "softmax", kMatrices},
      {"input %x: f32[m, n] output log(softmax(%x, axis=0))", "softmax", kMatrices},
      {"input %x: f64[m, n] output softmax(%x, axis=0)", "reduce", kMatrices},
      {"input %x: f32[m, 70] input %w: f32[70] output mul(normalize(add(%x, 9), axes=[1], epsilon=1e-5, "
       "center=1), %w)",
       "normalize", kMatrices},
      {"input %x: f32[5, m, 7] output normalize(%x, axes=[0, 2], epsilon=1e-5, center=0)", "normalize",
       kMatrices},
      {"input %x: f32[m, n] output normalize(%x, axes=[1], epsilon=1e-2, center=1)", "reduce", kMatrices},
      {"input %x: f32[m, n] output scan(%x, axis=1, combine=add)", "scan rows", kMatrices},
      {"input %x: f32[2, m, n] output scan(%x, axis=1, combine=add)", "scan columns", kMatrices},
      {"input %x: f32[m, n] output scan(%x, axis=1, combine=min)", "scan rows", kMatrices},
      {"input %x: i8[m, n] output neg(scan(%x, axis=0, combine=max))", "scan columns", kMatrices},
      {"input %x: f32[m, n] output argsort(%x, axis=1, descending=0)", "argsort", kMatrices},
      {"input %x: i8[m, n] output argsort(%x, axis=0, descending=1)", "argsort", kMatrices},
      {"input %x: i64[m, n] output argsort(%x, axis=1, descending=1)", "argsort", kMatrices},
  });
}

TEST(CpuAxes, GroupNorms) {
  const std::vector<Sizes> images{{{"n", 0}, {"w", 2}}, {{"n", 1}, {"w", 1}}, {{"n", 2}, {"w", 40}}};
  expect_agreement({
      {"input %x: f32[n, 3, w, 12] output normalize(reshape(transpose(%x, perm=[0, 3, 1, 2]), shape=[n, 4, "
       "9*w]),"
       " axes=[2], epsilon=1e-2, center=1)",
       "reduce",
       images,
       {1e-5, 1e-5}},
      {"input %x: f32[n, 6, 3, w] output normalize(reshape(%x, shape=[n, 2, 3, 3, w]), axes=[2, 3, 4], "
       "epsilon=1e-2,"
       " center=0)",
       "reduce",
       images,
       {1e-5, 1e-5}},
  });
}

TEST(CpuAxes, NormsAfterConvolutions) {
  const std::vector<Sizes> signals{{{"n", 0}, {"w", 2}}, {{"n", 1}, {"w", 1}}, {{"n", 2}, {"w", 300}}};
  for (const std::string_view norm : {
           "normalize(%y, axes=[2], epsilon=1e-2, center=1)",
           "reshape(mul(normalize(reshape(%y, shape=[n, 3, 20*w]), axes=[2], epsilon=1e-2, center=1), %wg), "
           "shape=[n, 60, w])",
       }) {
    const std::string text = fmt::format(
        "input %x: f32[n, 5, w] input %w: f32[60, 5, 1] input %wg: f32[1, 3, 1] "
        "%y = conv(%x, %w, groups=1, dtype=f32, strides=[1], dilations=[1], before=[0], after=[0]) output {}",
        norm);
    expect_agreement({{text, "reduce", signals, {1e-5, 1e-5}}});
  }
}

TEST(CpuAxes, LogSoftmax) {
  const std::vector<Sizes> rows{{{"m", 0}, {"n", 9}}, {{"m", 3}, {"n", 1}}, {{"m", 19}, {"n", 700}}};
  const auto text = [](std::string_view x, int largest_along, int sum_along) {
    return fmt::format(
        "input %a: f32[m, n] %x = {} %s = sub(%x, reduce(%x, axes=[{}], combine=max)) "
        "output sub(%s, log(reduce(exp(%s), axes=[{}], combine=add)))",
        x, largest_along, sum_along);
  };
  expect_agreement({
      {text("mul(%a, 90)", 1, 1), "log softmax", rows, {1e-5, 1e-5}},
      {text("neg(%a)", 0, 0), "log softmax", rows, {1e-5, 1e-5}},
      {text("log(max(%a, 0))", 1, 1), "log softmax", rows, {1e-5, 1e-5}},
      {text("log(%a)", 1, 1), "log softmax", rows, {1e-5, 1e-5}},
      {text("neg(%a)", 0, 1), "reduce", rows, {1e-5, 1e-5}},
  });
}

TEST(CpuAxes, Selections) {
  const std::vector<Sizes> rows{{{"m", 0}, {"n", 9}}, {{"m", 1}, {"n", 9}}, {{"m", 19}, {"n", 700}}};
  expect_agreement({
      {"input %x: f32[m, n] %v, %i = top_k(%x, axis=1, k=5, largest=1) output %v output %i", "argsort", rows},
      {"input %x: i8[n, m] %v, %i = top_k(%x, axis=0, k=n-1, largest=0) output %v output %i", "argsort",
       rows},
      {"input %x: f32[m, n] %v, %i = top_k(log(round(%x)), axis=1, k=9, largest=1) output %i", "argsort",
       rows},
      {"input %x: f32[m, n] %v, %i = top_k(log(round(%x)), axis=1, k=9, largest=0) output %i", "argsort",
       rows},
      {"input %x: i64[m, n] %v, %i = top_k(%x, axis=1, k=1, largest=0) output %i", "argsort", rows},
      {"input %x: f32[m, n] %v, %i = top_k(%x, axis=1, k=1, largest=1) output %v output %i", "reduce", rows},
      {"input %low: f32[2, n, 2] input %size: f32[2, n, 2] input %score: f32[2, m, n]"
       " output nms(concat(%low, add(%low, abs(%size)), axis=2), round(mul(%score, 9)), less(-0.5, %score), "
       "i64[]{20}, f32[]{0.2})",
       "nms",
       {{{"m", 0}, {"n", 9}}, {{"m", 1}, {"n", 0}}, {{"m", 2}, {"n", 9}}, {{"m", 3}, {"n", 60}}}},
  });
}

TEST(CpuAxes, NansAndInfinities) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const Tensor x =
      Tensor::of(DType::F32, {4, 3},
                 {1, -kNan, 2, -kInfinity, -kInfinity, -kInfinity, 0, -0., kInfinity, -kInfinity, 3, 3});
  for (const std::string_view call :
       {"reduce(%x, axes=[1], combine=max)", "reduce(%x, axes=[0], combine=min)", "softmax(%x, axis=1)",
        "softmax(concat(%x, %x, %x, axis=1), axis=1)",
        "reduce(concat(%x, %x, %x, axis=1), axes=[1], combine=max)", "argsort(%x, axis=1, descending=0)",
        "argsort(cast(%x, dtype=f64), axis=1, descending=1)",
        "argsort(concat(%x, %x, %x, %x, %x, %x, axis=1), axis=1, descending=1)",
        "scan(%x, axis=0, combine=max)"}) {
    const Graph graph = parse_graph(fmt::format("input %x: f32[4, 3] output {}", call));
    EXPECT_TRUE(tensors_match(run_on_cpu(graph, {x}).outputs, reference::interpret(graph, {x}))) << call;
  }
}

TEST(CpuAxes, Scatters) {
  expect_agreement({
      {"input %x: f32[9] input %u: f32[n] input %i: u8[n] output scatter(%x, %u, cast(%i, dtype=i64), "
       "combine=replace)",
       "scatter", kLong},
      {"input %x: i32[9] input %u: i32[m, n] input %i: u8[n, m]"
       " output scatter(%x, %u, cast(transpose(%i, perm=[1, 0]), dtype=i64), combine=replace)",
       "scatter", kMatrices},
      {"input %x: f32[9, n] input %u: f32[m, n] input %i: u8[m, 1] output scatter(neg(%x), %u,"
       " broadcast(cast(%i, dtype=i64), shape=[m, n]), iota(shape=[m, n], axis=1), combine=add)",
       "scatter", kMatrices, kSum},
      {"input %x: f32[9, 2000] input %u: f32[60, 2000] input %i: u8[60, 2000]"
       " output scatter(%x, %u, cast(%i, dtype=i64), iota(shape=[60, 2000], axis=1), combine=replace)",
       "scatter"},
      {"input %x: f32[2000, 9] input %u: f32[2000, 60] input %i: u8[2000, 60]"
       " output scatter(%x, %u, iota(shape=[2000, 60], axis=0), cast(%i, dtype=i64), combine=replace)",
       "scatter"},
      {"input %x: f16[m, 9] input %u: f16[m, n] input %i: u8[m, n]"
       " output scatter(%x, %u, iota(shape=[m, n], axis=0), cast(%i, dtype=i64), combine=max)",
       "scatter", kMatrices},
      {"input %x: i32[9] input %u: i32[n] input %i: u8[1]"
       " output scatter(%x, %u, broadcast(cast(%i, dtype=i64), shape=[n]), combine=add)",
       "scatter", kLong},
  });
}

}  // namespace
}  // namespace kiln::test
