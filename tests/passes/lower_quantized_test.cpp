#include "ir/spread_blocks.h"
#include "passes/passes.h"
#include "passes/quantized/coded.h"
#include "passes/quantized/lower.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

/// `parameters` are tensors of the rank of x, whose shape is `shape`.
std::string scaled(std::string_view op, std::string_view x, std::string_view shape, std::string_view scale,
                   std::string_view zero) {
  return fmt::format("{0}({1}, broadcast({3}, shape=[{2}]), broadcast({4}, shape=[{2}]){5})", op, x, shape,
                     scale, zero, op == "quantize" ? ", saturate=1" : "");
}

std::string rounded(std::string_view x, std::string_view shape, std::string_view scale,
                    std::string_view zero) {
  return scaled("dequantize", scaled("quantize", x, shape, scale, zero), shape, scale, zero);
}

std::string picture(std::string_view x, std::string_view dtype, int zero,
                    std::string_view shape = "n,4,6,6") {
  return rounded(x, shape, "f32[1,1,1,1]{0.0131}", fmt::format("{}[1,1,1,1]{{{}}}", dtype, zero));
}

std::string filter(std::string_view dtype, int zero, std::string_view shape = "4,4,3,3",
                   std::string_view scale = "f32[4,1,1,1]{0.01, 0.02, 0.03, 0.011}") {
  return fmt::format("input %w: f32[{}] %k = {}", shape,
                     rounded("%w", shape, scale, fmt::format("{}[1,1,1,1]{{{}}}", dtype, zero)));
}

std::string conv(std::string_view x, int groups = 1, std::string_view op = "conv", int stride = 1) {
  return fmt::format(
      "{0}({1}, %k, groups={2}, strides=[{3},{3}], dilations=[1,1], before=[1,1], after=[1,1], "
      "dtype=f32)",
      op, x, groups, stride);
}

std::string matrices(std::string_view left_zero, std::string_view right, std::string_view right_zero) {
  return fmt::format("input %a: f32[n,8] input {}: f32[8,2] output matmul({}, {}, dtype=f32)", right,
                     rounded("%a", "n,8", "f32[1,1]{0.0131}", left_zero),
                     rounded(right, "8,2", "f32[1,2]{0.01, 0.02}", right_zero));
}

Graph lowered(const Graph& graph, bool takes = true) {
  return passes::fold_weights(passes::lower_quantized(graph, [&](const Node&) { return takes; }));
}

Graph portable(const std::string& text) {
  return passes::fold_weights(passes::simplify(parse_with_weights("input %x: f32[n,4,6,6] " + text)));
}

/// The operand types of the first node that applies `op`.
std::string operand_types(const Graph& graph, std::string_view op) {
  for (const auto& node : graph.nodes()) {
    if (node->op->name != op) continue;
    std::vector<std::string_view> types;
    for (const Value input : node->inputs) types.push_back(name_of(input.dtype()));
    return fmt::to_string(fmt::join(types, " "));
  }
  return "none";
}

TEST(LowerQuantized, ProductsMultiplyCodes) {
  const std::string symmetric = filter("i8", 0) + " output ";
  const std::string transposed = filter("i8", 0, "4,2,3,3", "f32[1,2,1,1]{0.01, 0.02}") + " output ";
  const struct {
    std::string_view name;
    std::string text;
    std::string_view op, types;
  } cases[] = {
      {"symmetric", symmetric + conv(picture("%x", "i8", 0)), "conv", "i8 i8"},
      {"unsigned", symmetric + conv(picture("%x", "u8", 0)), "conv", "u8 i8"},
      {"u8 around 128", symmetric + conv(picture("%x", "u8", 128)), "conv", "i8 i8"},
      {"i8 from -128", symmetric + conv(picture("%x", "i8", -128)), "conv", "u8 i8"},
      {"a zero point and padding", symmetric + conv(picture("%x", "u8", 37)), "conv", "u8 i8"},
      {"two zero points, in groups",
       filter("u8", 120, "4,2,3,3") + " output " + conv(picture("%x", "i8", -9), 2), "conv", "i8 i8"},
      {"4-bit weights", filter("i4", 0) + " output " + conv(picture("%x", "i8", 0)), "conv", "i8 i8"},
      {"fp8", filter("f8e4m3", 0) + " output " + conv(picture("%x", "f8e4m3", 0)), "conv", "f8e4m3 f8e4m3"},
      {"transposed", transposed + conv(picture("%x", "u8", 0), 2, "conv_transpose", 2), "conv_transpose",
       "u8 i8"},
      {"transposed, with a zero point", transposed + conv(picture("%x", "u8", 9), 1, "conv_transpose", 2),
       "conv", "u8 i8"},
      {"through a view",
       symmetric + conv(fmt::format("transpose({}, perm=[0,1,3,2])", picture("%x", "i8", 0))), "conv",
       "i8 i8"},
      {"matrices", matrices("u8[1,1]{77}", "%w", "i8[1,2]{3, -4}"), "matmul", "u8 i8"},
      {"two activations", matrices("u8[1,1]{77}", "%b", "u8[1,1]{100}"), "matmul", "u8 i8"},
      {"float activations", symmetric + conv("%x"), "conv", "f32 f32"},
      {"integers by fp8", filter("f8e4m3", 0) + " output " + conv(picture("%x", "i8", 0)), "conv", "f32 f32"},
      {"scales inside the sum",
       filter("i8", 0, "4,4,3,3", "f32[1,4,1,1]{0.01, 0.02, 0.03, 0.04}") + " output " +
           conv(picture("%x", "i8", 0)),
       "conv", "f32 f32"},
  };
  for (const auto& [name, text, op, types] : cases) {
    const Graph original = portable(text);
    EXPECT_EQ(operand_types(lowered(original), op), types) << name;
    EXPECT_TRUE(interpreter_agrees(original, lowered(original))) << name;
    EXPECT_TRUE(interpreter_agrees(original, lowered(original, false))) << name;
  }
}

TEST(LowerQuantized, AnEpilogueHasOneFactorForEachTerm) {
  const std::string layer = fmt::format(
      "{} %in = {} %y = max(add(add(mul(add({}, f32[4,1,1]{{1, 2, -3, 0.5}}), "
      "f32[4,1,1]{{0.3, -0.2, 0.1, 0.4}}), f32[4,1,1]{{0.1, 0.2, 0.3, 0.4}}), %in), 0) output {}",
      filter("i8", 0), picture("%x", "i8", 0), conv("%in"), picture("%y", "u8", 0));
  const Graph original = portable(layer);
  for (const DType dtype : {DType::F32, DType::F16}) {
    const Graph graph = lowered(passes::assign_precision(original, {.dtype = dtype}));
    // The sums, the residual, and the output's dequantize. Only the graph's input is known exactly.
    EXPECT_EQ(count_ops(graph, "mul"), 3) << print_graph(graph);
    EXPECT_EQ(count_ops(graph, "add"), 2);
    EXPECT_EQ(count_ops(graph, "div"), 1);
    EXPECT_TRUE(interpreter_agrees(original, graph));
  }
}

TEST(LowerQuantized, ALeakyLayerMultipliesOnlyForItsSlope) {
  const Graph original =
      portable(fmt::format("{} %y = {} output {}", filter("i8", 0), conv(picture("%x", "i8", 0)),
                           picture("select(less(%y, 0), mul(%y, 0.1), %y)", "i8", 0)));
  for (const DType dtype : {DType::F32, DType::F16}) {
    const Graph graph = lowered(passes::assign_precision(original, {.dtype = dtype}));
    EXPECT_EQ(count_ops(graph, "mul"), 3) << print_graph(graph);
    EXPECT_TRUE(interpreter_agrees(original, graph));
  }
}

TEST(LowerQuantized, CodesPassWhatOnlyPicksElements) {
  constexpr std::string_view kPool = "taps=[2,2], strides=[2,2], dilations=[1,1], before=[0,0], after=[0,0]";
  const auto pool = [&](std::string_view x, std::string_view kind = "max") {
    return fmt::format("pool({}, kind={}, {})", x, kind, kPool);
  };
  const struct {
    std::string_view name;
    std::string output;
    std::string_view op, types;
  } cases[] = {
      {"max pool", picture(pool("%x"), "i8", 5, "n,4,3,3"), "pool", "i8"},
      {"relu after it", picture("max(" + pool("%x") + ", 0)", "i8", 5, "n,4,3,3"), "pool", "i8"},
      {"padding that has no infinity to stand for it",
       picture("pool(%x, kind=max, taps=[3,3], strides=[1,1], dilations=[1,1], before=[1,1], after=[1,1])",
               "f8e4m3", 0),
       "pool", "f8e4m3"},
      {"mean pool", picture(pool("%x", "mean"), "i8", 5, "n,4,3,3"), "pool", "f32"},
      {"concat", picture("concat(%x, neg(%x), axis=1)", "u8", 99, "n,8,6,6"), "concat", "u8 u8"},
      {"pad", picture("pad(%x, f32[]{0.5}, before=[0,0,1,1], after=[0,0,0,0])", "i8", 3, "n,4,7,7"), "pad",
       "i8 i8"},
      {"a negative scale", rounded(pool("%x"), "n,4,3,3", "f32[1,1,1,1]{-0.01}", "i8[1,1,1,1]{0}"), "pool",
       "f32"},
  };
  for (const auto& [name, output, op, types] : cases) {
    const Graph original = portable("output " + output);
    EXPECT_EQ(operand_types(lowered(original), op), types) << name;
    EXPECT_TRUE(interpreter_agrees(original, lowered(original), {}, kExact)) << name;
  }
  const Graph twice = portable("output " + picture(pool(picture("%x", "u8", 7)), "u8", 7, "n,4,3,3"));
  EXPECT_EQ(count_ops(lowered(twice), "round"), 1);
}

TEST(LowerQuantized, QuantisedProjectionsMerge) {
  std::string text =
      fmt::format("input %a: f32[n,8] %in = {}", rounded("%a", "n,8", "f32[1,1]{0.01}", "i8[1,1]{0}"));
  for (const int i : {1, 2}) {
    const std::string w = fmt::format("%w{}", i);
    text += fmt::format(" input {}: f32[8,8] output softmax(matmul(%in, {}, dtype=f32), axis=1)", w,
                        rounded(w, "8,8", fmt::format("f32[1,1]{{0.0{}}}", i), "i8[1,1]{0}"));
  }
  const Graph graph = lowered(portable(text));
  EXPECT_EQ(count_ops(graph, "matmul"), 1);
  EXPECT_EQ(operand_types(graph, "matmul"), "i8 i8");
  EXPECT_TRUE(interpreter_agrees(parse_with_weights("input %x: f32[n,4,6,6] " + text), graph));
}

TEST(LowerQuantized, OtherRewritesSeeThroughCodes) {
  const auto heads = [](std::string_view x) { return picture(x, "i8", 0); };
  const Graph attention = portable(
      fmt::format("output matmul(softmax(mul(matmul({}, {}, dtype=f32), 0.3), axis=3), {}, dtype=f32)",
                  heads("%x"), heads("transpose(neg(%x), perm=[0,1,3,2])"), heads("abs(%x)")));
  EXPECT_EQ(count_ops(attention, "attention"), 1);

  const std::string text = fmt::format(
      "input %a: f32[n,5,8] input %w: f32[8,8] %y = matmul({}, {}, dtype=f32)"
      " output slice(reshape(%y, shape=[n,5,8]), starts=[0,2,0], steps=[1,1,1], shape=[n,1,8])",
      rounded("reshape(%a, shape=[5*n,8])", "5*n,8", "f32[1,1]{0.0131}", "u8[1,1]{99}"),
      rounded("%w", "8,8", "f32[1,1]{0.01}", "i8[1,1]{0}"));
  const Graph one_row = lowered(portable(text));
  EXPECT_EQ(operand_types(one_row, "matmul"), "u8 i8");
  EXPECT_NE(print_graph(one_row).find("i32[n, 8] = matmul"), std::string::npos) << print_graph(one_row);
  EXPECT_TRUE(interpreter_agrees(parse_with_weights("input %x: f32[n,4,6,6] " + text), one_row));
}

TEST(BlockWeights, AreFoundBehindViews) {
  const std::string tables =
      "input %a: f32[n,7] input %w: u4[2,7] input %ws: f32[2,2,1] input %wz: u4[2,4,1] input %wc: f32[2,1]"
      " %fours = slice(reshape(broadcast(%ws, shape=[2,2,4]), shape=[2,8]), starts=[0,0], steps=[1,1], "
      "shape=[2,7])"
      " %twos = slice(reshape(broadcast(%wz, shape=[2,4,2]), shape=[2,8]), starts=[0,0], steps=[1,1], "
      "shape=[2,7])"
      " %middle = broadcast(u4[1,1]{8}, shape=[2,7])";
  const struct {
    std::string_view name, scale, zero;
    i64 block;
    bool has_zeros;
  } cases[] = {
      {"blocks", "%fours", "%middle", 4, false},
      {"zero points in smaller blocks", "%fours", "%twos", 2, true},
      {"columns", "broadcast(%wc, shape=[2,7])", "%middle", 7, false},
      {"spelled out", "f32[2,7]{1,1,1,2,2,2,3, 4,4,4,4,4,4,5}", "%middle", 3, false},
  };
  for (const auto& row : cases) {
    const Graph original = portable(fmt::format(
        "{} %k = transpose(dequantize(%w, {}, {}), perm=[1,0]) output matmul(%a, concat(%k, %k, axis=1),"
        " dtype=f32)",
        tables, row.scale, row.zero));
    const passes::Rule rebuild = [&](passes::Rewriter& rw, const Node& node) -> passes::Replacement {
      if (!node.is(ops::kMatmul)) return {};
      const passes::BlockWeights w = passes::block_weights(rw, node.inputs[1]).value();
      EXPECT_EQ(w.block, row.block) << row.name;
      EXPECT_EQ(w.codes.dtype(), DType::I4) << row.name;
      EXPECT_EQ(static_cast<bool>(w.zeros), row.has_zeros) << row.name;
      const auto spread = [&](Value table) { return spread_blocks(rw, table, 0, w.block, 7); };
      const Value codes = rw.cast(w.codes, DType::F32);
      return rw.matmul(node.inputs[0],
                       rw.mul(w.zeros ? rw.sub(codes, spread(w.zeros)) : codes, spread(w.scales)));
    };
    const Graph rebuilt = passes::rewrite_once(original, {rebuild});
    EXPECT_EQ(count_ops(rebuilt, "dequantize"), 0) << row.name;
    EXPECT_TRUE(interpreter_agrees(original, rebuilt)) << row.name;
  }
}

}  // namespace
}  // namespace kiln::test
