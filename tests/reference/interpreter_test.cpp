#include "reference/interpreter.h"

#include <gmock/gmock.h>

#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

constexpr std::string_view kPrelude = R"(
  %m = f32[2, 3]{1, 2, 3, 4, 5, 6}
  %row = f32[1, 1, 4]{1, 2, 3, 4}
  symbol k
)";

std::vector<Tensor> run(const Graph& graph) { return reference::interpret(graph, {}); }
Graph parse(std::string_view text) { return parse_graph(fmt::format("{}{}", kPrelude, text)); }

TEST(Interpreter, ComputesKnownResults) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"output iota(shape=[2, 2], axis=0)", "i64[2, 2]{0, 0, 1, 1}"},
      {"output transpose(%m, perm=[1, 0])", "f32[3, 2]{1, 4, 2, 5, 3, 6}"},
      {"output slice(%m, starts=[1, 2], steps=[1, -2], shape=[1, 2])", "f32[1, 2]{6, 4}"},
      {"output pad(%m, f32[]{9}, before=[0, 1], after=[0, 0])", "f32[2, 4]{9, 1, 2, 3, 9, 4, 5, 6}"},
      {"output concat(%m, f32[2, 1]{7, 8}, axis=1)", "f32[2, 4]{1, 2, 3, 7, 4, 5, 6, 8}"},
      {"output select(less(%m, 3), %m, f32[2, 1]{7, 8})", "f32[2, 3]{1, 2, 7, 8, 8, 8}"},
      {"output add(f16[2]{2048, 60000}, f16[2]{1, 60000})", "f16[2]{2048, inf}"},
      {"output add(i8[]{127}, 1)", "i8[]{-128}"},
      {"output bitcast(f32[]{1}, dtype=i32)", "i32[]{1065353216}"},
      {"output gather(%m, i64[2]{1, 0}, i64[2]{0, 2})", "f32[2]{4, 3}"},
      {"output scatter(f32[2]{1, 1}, f32[2]{2, 3}, i64[2]{1, 1}, combine=add)", "f32[2]{1, 6}"},
      {"output scatter(f32[2]{1, 1}, f32[2]{2, 3}, i64[2]{1, 1}, combine=replace)", "f32[2]{1, 3}"},
      {"output reduce(%m, axes=[0], combine=mul)", "f32[1, 3]{4, 10, 18}"},
      {"output reduce(f32[3]{1e8, 1, -1e8}, axes=[0], combine=add)", "f32[1]{1}"},
      {"output reduce(i8[0]{}, axes=[0], combine=max)", "i8[1]{-128}"},
      {"output scan(%m, axis=0, combine=add)", "f32[2, 3]{1, 2, 3, 5, 7, 9}"},
      {"output argsort(f32[4]{1, nan, 2, 1}, axis=0, descending=1)", "i64[4]{1, 2, 0, 3}"},
      {"output matmul(%m, f32[3, 1]{1, 0, -2}, dtype=f32)", "f32[2, 1]{-5, -8}"},
      {"output matmul(i8[1, 1]{100}, i8[1, 1]{-100}, dtype=i32)", "i32[1, 1]{-10000}"},
      {"output conv(%row, f32[1, 1, 2]{1, 10}, strides=[2], dilations=[2], before=[1], after=[0], groups=1,"
       " dtype=f32)",
       "f32[1, 1, 2]{20, 42}"},
      {"output conv_transpose(%row, f32[1, 1, 3]{1, 10, 100}, strides=[2], dilations=[1], before=[1],"
       " after=[-1], groups=1, dtype=f32)",
       "f32[1, 1, 9]{10, 102, 20, 203, 30, 304, 40, 400, 0}"},
      {"output pool(%row, kind=mean, taps=[2], strides=[2], dilations=[1], before=[1], after=[1])",
       "f32[1, 1, 3]{0.5, 2.5, 2}"},
      {"output softmax(f32[3]{1000, 1000, -inf}, axis=0)", "f32[3]{0.5, 0.5, 0}"},
      {"output normalize(f32[2]{1, 7}, axes=[0], epsilon=7.0, center=1)", "f32[2]{-0.75, 0.75}"},
      {"bind(i64[1]{2}, defines=[k]) output iota(shape=[k+1], axis=0)", "i64[3]{0, 1, 2}"},
      {"%y = if(bool[]{0}, then={output f32[1]{1}}, else={output f32[2]{2, 3}}, shape0=[k], defines=[k])"
       " output add(%y, cast(iota(shape=[k], axis=0), dtype=f32))",
       "f32[2]{2, 4}"},
      {"%last, %rows = loop(i64[]{9}, bool[]{1}, f32[]{1}, carried=1, shape0=[], shape1=[k], defines=[k],"
       " body={input %i: i64[] input %x: f32[] output less(%i, 2) output add(%x, %x) output %x})"
       " output add(%rows, %last)",
       "f32[3]{9, 10, 12}"},
  };
  for (const auto& [text, result] : cases) {
    const std::vector<Tensor> wanted = run(parse_graph(fmt::format("output {}", result)));
    EXPECT_TRUE(tensors_match(run(parse(text)), wanted, kExact)) << text;
    const Graph primitives = passes::expand(parse(text), [](const Node&) { return true; });
    EXPECT_TRUE(tensors_match(run(primitives), wanted, kExact)) << text;
  }
}

TEST(Interpreter, ReportsFaults) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"(output gather(%m, i64[]{2}, i64[]{0}) from("pick"))", "node 'pick': index 2 is out of range"},
      {R"(bind(i64[1]{0}, defines=[k]) check(condition=k, message="k is {}", values=[k]))", "k is 0"},
      {"bind(i64[1]{-1}, defines=[k])", "k is -1, outside its range"},
      {"input %x: f32[]", "takes 1 inputs, not 0"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(error_of([&] { run(parse(text)); }), testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace kiln::test
