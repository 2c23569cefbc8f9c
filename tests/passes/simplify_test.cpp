#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

struct Case {
  std::string_view name, before, after;
};

/// `after` is folded like any result, so that it may use the shorthand for scalars; it is left out for no
/// change.
void check(std::string_view inputs, std::initializer_list<Case> cases) {
  for (const auto& [name, before, after] : cases) {
    SCOPED_TRACE(name);
    const Graph original = parse_with_weights(fmt::format("{} {}", inputs, before));
    const Graph simplified = passes::simplify(original);
    const Graph wanted = parse_with_weights(fmt::format("{} {}", inputs, after.empty() ? before : after));
    EXPECT_EQ(expressions_of(simplified), expressions_of(passes::fold_weights(wanted)));
    EXPECT_TRUE(interpreter_agrees(original, simplified));
  }
}

TEST(Simplify, Views) {
  check(
      "input %x: f32[n, 4, 6] input %v: f32[1, 1, 6]",
      {
          {"inverses cancel", "output transpose(transpose(%x, perm=[1, 2, 0]), perm=[2, 0, 1])", "output %x"},
          {"others compose", "output transpose(transpose(%x, perm=[1, 0, 2]), perm=[0, 2, 1])",
           "output transpose(%x, perm=[1, 2, 0])"},
          {"a lone one stays", "output transpose(%x, perm=[2, 1, 0])"},
          {"moving units", "output transpose(%v, perm=[2, 0, 1])", "output reshape(%v, shape=[6, 1, 1])"},
          {"across a reshape",
           "output transpose(reshape(transpose(%x, perm=[1, 0, 2]), shape=[4*n, 6]), perm=[1, 0])",
           "output reshape(transpose(%x, perm=[2, 1, 0]), shape=[6, 4*n])"},
          {"not across one that mixes axes",
           "output transpose(reshape(transpose(%x, perm=[0, 2, 1]), shape=[n, 4, 6]), perm=[0, 2, 1])"},
          {"slices",
           "output slice(slice(%x, starts=[0, 3, 1], steps=[1, -1, 2], shape=[n, 4, 3]),"
           " starts=[0, 1, 1], steps=[1, 2, 1], shape=[n, 2, 2])",
           "output slice(%x, starts=[0, 2, 3], steps=[1, -2, 2], shape=[n, 2, 2])"},
          {"a flip stays", "output slice(%x, starts=[0, 3, 0], steps=[1, -1, 1], shape=[n, 4, 6])"},
          {"a part of a concat",
           "output slice(concat(%x, neg(%x), axis=0), starts=[n, 0, 0], steps=[1, 1, 1], shape=[n, 4, 6])",
           "output neg(%x)"},
          {"two parts stay",
           "output slice(concat(%x, neg(%x), axis=1), starts=[0, 1, 0], steps=[1, 1, 1], shape=[n, 4, 6])"},
          {"halves that are put together again",
           "%a = slice(%x, starts=[0, 0, 0], steps=[1, 1, 1], shape=[n, 2, 6])"
           " %b = slice(%x, starts=[0, 2, 0], steps=[1, 1, 1], shape=[n, 2, 6]) output concat(%a, %b, "
           "neg(%b), axis=1)",
           "output concat(%x, neg(slice(%x, starts=[0, 2, 0], steps=[1, 1, 1], shape=[n, 2, 6])), axis=1)"},
          {"swapped ones stay",
           "output concat(slice(%x, starts=[0, 2, 0], steps=[1, 1, 1], shape=[n, 2, 6]),"
           " slice(%x, starts=[0, 0, 0], steps=[1, 1, 1], shape=[n, 2, 6]), axis=1)"},
          {"concats", "output concat(concat(%x, %x, axis=1), %x, axis=1)",
           "output concat(%x, %x, %x, axis=1)"},
          {"broadcasts go last", "output reshape(broadcast(%v, shape=[n, 4, 6]), shape=[4*n, 2, 3])",
           "output broadcast(reshape(%v, shape=[1, 2, 3]), shape=[4*n, 2, 3])"},
          {"unless repeats mix with data", "output reshape(broadcast(%v, shape=[n, 4, 6]), shape=[n, 24])"},
          {"a slice of an axis that they leave whole",
           "output slice(reshape(broadcast(%v, shape=[n, 4, 6]), shape=[n, 24]), starts=[0, 0], steps=[1, "
           "1], shape=[1, 24])",
           "output reshape(broadcast(%v, shape=[1, 4, 6]), shape=[1, 24])"},
          {"a fixed index",
           "output gather(%x, iota(shape=[n, 6], axis=0), broadcast(i64[1, 1]{2}, shape=[n, 6]),"
           " iota(shape=[n, 6], axis=1))",
           "output reshape(slice(%x, starts=[0, 2, 0], steps=[1, 1, 1], shape=[n, 1, 6]), shape=[n, 6])"},
      });
}

TEST(Simplify, Arithmetic) {
  check(
      "input %x: f32[n, 6] input %v: f32[1, 6] input %h: f16[2] input %i: i16[2]",
      {
          {"neutral operands", "output sub(div(add(0, mul(1, %x)), 1), 0)", "output %x"},
          {"times zero stays, for NaN", "output mul(%x, 0)"},
          {"powers of two", "output div(mul(%x, 4), 4)", "output %x"},
          {"other scales stay", "output div(mul(%x, 3), 3)"},
          {"a square", "output pow(%x, 2)", "output mul(%x, %x)"},
          {"a reciprocal root", "output div(1, pow(abs(%x), 0.5))", "output rsqrt(abs(%x))"},
          {"before the broadcast", "output add(%x, exp(neg(broadcast(%v, shape=[n, 6]))))",
           "output add(%x, exp(neg(%v)))"},
          {"a negated condition", "output select(bit_not(less(%x, 0)), %x, 1)",
           "output select(less(%x, 0), 1, %x)"},
          {"a position is not negative",
           "%p = add(iota(shape=[n], axis=0), 2) output select(less(%p, 0), neg(%p), %p)",
           "output add(iota(shape=[n], axis=0), 2)"},
          {"a difference may be", "output less(add(iota(shape=[n], axis=0), -2), 0)"},
          {"decided logic", "output bit_or(bit_and(bool[]{1}, is_nan(%x)), bool[]{0})", "output is_nan(%x)"},
          {"a round trip", "output cast(cast(%h, dtype=f32), dtype=f16)", "output %h"},
          {"one that rounds stays", "output cast(cast(%x, dtype=f16), dtype=f32)"},
          {"one that saturates stays", "output cast(cast(%i, dtype=f32), dtype=u8)"},
          {"constants", "output add(%x, exp(f32[1, 1]{0}))", "output add(%x, 1)"},
          {"a broadcast is not expanded", "output neg(broadcast(f32[1, 1]{2}, shape=[9, 9]))",
           "output broadcast(f32[1, 1]{-2}, shape=[9, 9])"},
      });
}

TEST(Simplify, ControlFlow) {
  check(
      "input %x: f32[n] symbol k",
      {
          {"a known size", "bind(dims(values=[n], shape=[1]), defines=[k]) output iota(shape=[k+1], axis=0)",
           "output iota(shape=[n+1], axis=0)"},
          {"a decided branch",
           "%y = if(less(i64[]{1}, 2), %x, shape0=[k], defines=[k], else={input %a: f32[n] output %a},"
           " then={input %a: f32[n] output concat(%a, %a, axis=0)}) output reshape(%y, shape=[1, k])",
           "output reshape(concat(%x, %x, axis=0), shape=[1, 2*n])"},
      });
}

TEST(Simplify, MovesWeightsIntoLoops) {
  const Graph original = parse_with_weights(R"(
      symbol k input %x: f32[40] input %w: f32[40]
      %last, %rows = loop(i64[]{3}, bool[]{1}, %x, neg(%w), carried=1, shape0=[40], shape1=[k, 40], defines=[k],
          body={input %i: i64[] input %a: f32[40] input %b: f32[40] output bool[]{1} output mul(%a, %b) output %a})
      output reshape(%rows, shape=[40*k]))");
  const Graph simplified = passes::simplify(original);
  EXPECT_EQ(count_ops(simplified, "loop"), 1);
  EXPECT_EQ(count_ops(simplified, "input"), 3);
  EXPECT_TRUE(interpreter_agrees(original, simplified));
}

TEST(Simplify, Norms) {
  constexpr std::string_view kLayerNorm = "output mul(normalize(%x, axes=[1], center=1, epsilon=0.25), %g)";
  check(
      R"(input %x: f32[n, 4] input %g: f32[1, 4]
           %mean = div(reduce(%x, axes=[1], combine=add), 4)
           %y = sub(%x, %mean)
           %variance = mul(reduce(pow(%y, 2), axes=[1], combine=add), 0.25)
           %square = div(reduce(mul(%x, %x), axes=[1], combine=add), 4))",
      {
          {"by division", "output mul(div(%y, sqrt(add(%variance, 0.25))), %g)", kLayerNorm},
          {"scaled first", "output div(mul(%g, %y), sqrt(add(0.25, %variance)))", kLayerNorm},
          {"by raw moments",
           "output mul(%y, mul(rsqrt(add(max(sub(%square, mul(%mean, %mean)), 0), 0.25)), %g))", kLayerNorm},
          {"as a batch norm",
           "%k = mul(rsqrt(add(%variance, 0.25)), %g) output add(mul(%x, %k), sub(%g, mul(%mean, %k)))",
           "output add(mul(normalize(%x, axes=[1], center=1, epsilon=0.25), %g), %g)"},
          {"root mean square", "output mul(pow(add(%square, 0.25), -0.5), %x)",
           "output normalize(%x, axes=[1], center=0, epsilon=0.25)"},
          {"by length", "output div(%x, sqrt(add(reduce(mul(%x, %x), axes=[1], combine=add), 1)))",
           "output mul(normalize(%x, axes=[1], center=0, epsilon=0.25), 0.5)"},
          {"another tensor's statistics", "output div(%y, sqrt(add(%square, 0.25)))"},
          {"a mean over another axis",
           "output normalize(sub(%x, reduce(%x, axes=[0], combine=add)), axes=[1], center=0, epsilon=0.25)"},
          {"softmax",
           "%e = exp(sub(%x, reduce(%x, axes=[1], combine=max))) output div(%e, reduce(%e, axes=[1], "
           "combine=add))",
           "output softmax(%x, axis=1)"},
          {"gelu, halved last", "output mul(mul(%x, add(erf(div(%x, 1.4142135)), 1)), 0.5)",
           "output gelu(%x)"},
          {"gelu, halved first", "output mul(mul(0.5, %x), add(1, erf(mul(%x, 0.70710678))))",
           "output gelu(%x)"},
          {"gelu, halved inside", "output mul(%x, add(mul(erf(div(%x, 1.4142135)), 0.5), 0.5))",
           "output gelu(%x)"},
          {"another slope", "output mul(%x, add(erf(div(%x, 1.5)), 1))"},
      });
}

TEST(Simplify, Products) {
  check(R"(input %x: f32[n, 2] input %t: f32[2, 3, 2] input %image: f32[1, 1, n]
           %a = f32[2, 2]{1, 2, 3, 4} %filter = f32[2, 1, 1]{1, 2})",
        {
            {"scale and shift",
             "output sub(mul(add(matmul(%x, %a, dtype=f32), f32[2]{1, 2}), f32[2]{2, 3}), 1)",
             "output add(matmul(%x, f32[2, 2]{2, 6, 6, 12}, dtype=f32), f32[2]{1, 5})"},
            {"not of a shared result", "%y = matmul(%x, %a, dtype=f32) output mul(%y, 3) output %y"},
            {"nothing to add up", "output matmul(reshape(%image, shape=[n, 1]), f32[1, 2]{1, 2}, dtype=f32)",
             "output mul(reshape(%image, shape=[n, 1]), f32[1, 2]{1, 2})"},
            {"not by an extreme", "output mul(matmul(%x, %a, dtype=f32), 1e-6)"},
            {"past a reshape",
             "output mul(reshape(matmul(reshape(%t, shape=[6, 2]), %a, dtype=f32), shape=[2, 3, 2]), "
             "f32[2]{2, 3})",
             "output reshape(matmul(reshape(%t, shape=[6, 2]), f32[2, 2]{2, 6, 6, 12}, dtype=f32), shape=[2, "
             "3, 2])"},
            {"padding and a divisor",
             "output div(conv(pad(%image, f32[]{0}, before=[0, 0, 2], after=[0, 0, 1]), %filter, before=[1],"
             " after=[0], strides=[1], dilations=[1], groups=1, dtype=f32), f32[2, 1]{2, 8})",
             "output conv(%image, f32[2, 1, 1]{0.5, 0.25}, before=[3], after=[1], strides=[1], dilations=[1],"
             " groups=1, dtype=f32)"},
            {"padding of ones stays",
             "output conv(pad(%image, f32[]{1}, before=[0, 0, 2], after=[0, 0, 1]), %filter, before=[1],"
             " after=[0], strides=[1], dilations=[1], groups=1, dtype=f32)"},
        });
}

TEST(Simplify, MergesProjectionsButNotGates) {
  const std::string_view inputs = R"(
      input %x: f32[n, 8] input %w1: f32[8, 8] input %w2: f32[16, 8] input %wb: f32[8]
      %a = add(matmul(%x, %w1, dtype=f32), %wb) from("a")
      %b = matmul(%x, transpose(%w2, perm=[1, 0]), dtype=f32) from("b"))";
  const std::pair<std::string_view, int> cases[] = {
      {"output transpose(%a, perm=[1, 0]) output reshape(%b, shape=[n, 2, 8])", 1},
      {"output tanh(%a) output tanh(%b)", 2},
  };
  for (const auto& [outputs, products] : cases) {
    const Graph original = parse_with_weights(fmt::format("{} {}", inputs, outputs));
    const Graph simplified = passes::simplify(original);
    EXPECT_EQ(count_ops(simplified, "matmul"), products) << outputs;
    EXPECT_TRUE(interpreter_agrees(original, simplified));
  }
}

TEST(Simplify, OrdersFiltersForAPixelShuffle) {
  for (const int channels : {8, 3}) {
    const Graph original = parse_with_weights(fmt::format(R"(
        input %x: f32[n, 2, 3, 4] input %w: f32[{1}, 2, 1, 1] input %wb: f32[{1}, 1, 1]
        %y = conv(%x, %w, groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0])
        output transpose(reshape(add(%y, %wb), shape=[n, {0}, 2, 3, 3, 4]), perm=[0, 1, 4, 2, 5, 3]))",
                                                          channels, 6 * channels));
    const Graph simplified = passes::simplify(original);
    const Extents order = simplified.outputs()[0].value.node->attrs.integers("perm");
    EXPECT_EQ(order[1], channels == 8 ? 3 : 1);
    EXPECT_TRUE(interpreter_agrees(original, simplified));
  }
}

TEST(Simplify, SplitsGatedLayers) {
  const std::string_view rows = R"(
      input %x: f32[n, 3, 8] input %w: f32[8, 32] input %wb: f32[32]
      %y = reshape(add(matmul(reshape(%x, shape=[n * 3, 8]), %w, dtype=f32), %wb), shape=[n, 3, 32])
      %a = slice(%y, starts=[0, 0, 0], steps=[1, 1, 1], shape=[n, 3, 16])
      %b = slice(%y, starts=[0, 0, 16], steps=[1, 1, 1], shape=[n, 3, 16]))";
  const auto planes = [](int groups) {
    return fmt::format(R"(
      input %x: f32[n, 16, 5] input %w: f32[16, {}, 3] input %wb: f32[16, 1]
      %y = add(conv(%x, %w, groups={}, dtype=f32, strides=[1], dilations=[1], before=[1], after=[1]), %wb)
      %a = slice(%y, starts=[0, 0, 0], steps=[1, 1, 1], shape=[n, 8, 5])
      %b = slice(%y, starts=[0, 8, 0], steps=[1, 1, 1], shape=[n, 8, 5]))",
                       16 / groups, groups);
  };
  const std::string_view gate = "output mul(%a, gelu(%b))";
  const std::tuple<std::string, std::string_view, int> cases[] = {
      {std::string(rows), gate, 2},
      {planes(1), gate, 2},
      {planes(4), gate, 2},
      {planes(16), gate, 2},
      {std::string(rows), "output mul(%a, %b) output %y", 1},
      {planes(1), "output %a output tanh(%b)", 1},
  };
  for (const auto& [layer, outputs, products] : cases) {
    const Graph original = parse_with_weights(fmt::format("{} {}", layer, outputs));
    const Graph simplified = passes::simplify(original);
    EXPECT_EQ(count_ops(simplified, "matmul") + count_ops(simplified, "conv"), products) << layer << outputs;
    EXPECT_TRUE(interpreter_agrees(original, simplified)) << layer;
  }
}

}  // namespace
}  // namespace kiln::test
