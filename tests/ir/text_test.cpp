#include <gmock/gmock.h>

#include "ir/builder.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

TEST(Text, PrintsWhatItParsed) {
  const std::string_view texts[] = {
      R"(symbol m
symbol n: 1..32
input %x: f32[n, 2*m+1] from("x")
input %0 "a \"b\"\\ \x0a/é": i64[]
%1: f16[n, 2*m+1] = narrowed cast(%x, dtype="f16") from("a", "b")
%2: f16[n, 2*m+1] = normalize(%1, axes=[1], center=1, epsilon=1e-12)
%3: i64[3] = dims(shape=[3], values=[-m*n+div(n, 2)-4, max(n, m), -9223372036854775808])
check(condition=min(m, 1), message="{} is empty", values=[m])
output "y" = %2
output "" = %3
)",
      R"(%0: f32[5] = constant(value=f32[5]{0.1, -0, 1e-45, -inf, 0x7fc00001})
%1: f64[1] = constant(name="w", value=f64[1]{0.30000000000000004})
%2: u64[] = constant(value=u64[]{18446744073709551615})
%3: i64[] = constant(value=i64[]{-9007199254740993})
%4: f16[2] = constant(value=f16[2]{65504, 5.9604645e-08})
%5: i4[2, 0] = constant(value=i4[2, 0]{})
%6: bool[2] = constant(value=bool[2]{1, 0})
%7: f32[5] = normalize(%0, axes=[0], center=0, epsilon=real(inf))
%8: f32[5] = normalize(%0, axes=[0], center=0, epsilon=2.0)
)",
      R"(symbol f32
symbol min
input %x: f32[f32, min]
%0: f32[f32, min] = slice(%x, shape=[f32, min], starts=[0, 0], steps=[1, min(min, f32)])
)",
      R"(symbol k
input %c: bool[]
input %x: f32[2]
%0: f32[k] = if(%c, %x, defines=[k], else={
  input %x: f32[2]
  output "y" = %x
}, shape0=[k], then={
  input %x: f32[2]
  %0: f32[4] = concat(%x, %x, axis=0)
  output "y" = %0
})
output "y" = %0
)",
  };
  for (const std::string_view text : texts) EXPECT_EQ(print_graph(parse_graph(text)), text);
}

TEST(Text, TakesShorthand) {
  const Graph graph = parse_graph(R"(
    input %x: f32[n - 1 + 1, 2]  // n needs no declaration
    output max(add(cast(%x, dtype=f16), f16[2]{1, 2}), 0))");
  EXPECT_EQ(graph.outputs()[0].name, "output0");
  EXPECT_EQ(expressions_of(graph),
            "max(add(cast(%x, dtype=\"f16\"), broadcast(reshape(f16[2]{1, 2}, shape=[1, 2]), shape=[n, 2])), "
            "broadcast(reshape(f16[]{0}, shape=[1, 1]), shape=[n, 2]))");
}

TEST(Text, StoresEachLargeTensorOnce) {
  Graph graph;
  Builder b(graph);
  const Tensor weight = random_tensor(DType::F32, {20, 30}, 1);
  b.output("a", b.constant(weight));
  b.output("b", b.constant(weight.reshaped({600})));
  std::vector<Tensor> weights;
  const std::string text = print_graph(graph, &weights);
  ASSERT_EQ(weights.size(), 1);
  EXPECT_TRUE(interpreter_agrees(graph, parse_graph(text, weights), {}, kExact));
  EXPECT_THAT(error_of([&] { parse_graph(text, {Tensor::zeros(DType::F32, {5})}); }),
              HasSubstr("has 20 bytes"));
  EXPECT_THAT(print_graph(graph), HasSubstr("f32[20, 30]{...}"));
}

TEST(Text, RefusesBadText) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"input %x: f32[2]\n%y = nope(%x)", "line 2, column 6: expected an op, not \"nope\""},
      {"output %x", "%x is not defined"},
      {"input %x: f32[2] input %x: f32[2]", "%x is defined twice"},
      {"input %x: f33[2]", "expected an element type"},
      {"input %x: f32[-2]", "negative size"},
      {"output iota(shape=[0, 268435456, 268435456], axis=0)", "too large"},
      {"input %x: f32[2] %y: f32[3] = neg(%x)", "%y is f32[2], not f32[3]"},
      {"input %x: f32[2] %y, %z = neg(%x)", "1 results have 2 names"},
      {"input %x: f32[2] output reshape(%x, shape=[k])", "symbol k is not declared"},
      {"input %x: f32[2] output reshape(%x)", "attribute 'shape' is missing"},
      {"input %x: f32[2] output neg(%x", "expected ')', but the text ends"},
      {"output add(1, 2)", "a number has no type"},
      {"output f32[3]{1, 2}", "2 elements do not fill shape [3]"},
      {"output f32[100]#0", "there is no weight 0"},
      {"output i64[]{99999999999999999999}", "a smaller number"},
      {"symbol n: 3..2", "allow no value"},
      {"output \"y = %x", "no closing quote"},
      {"}", "expected a statement"},
      {"input %x: f32[" + std::string(1000, '-') + "n]", "nested too deeply"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(error_of([&] { parse_graph(text); }), HasSubstr(message)) << text;
  }
}

}  // namespace
}  // namespace kiln::test
