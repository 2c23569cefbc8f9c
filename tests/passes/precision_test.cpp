#include <gmock/gmock.h>

#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

// %h is an activation, and a product reads %y in the end.
constexpr std::string_view kPrelude = R"(
  symbol n: 1..8192
  input %x: f32[n, 32]; input %w: f32[32, 32]; input %w2: f32[32, 32]; input %wb: f32[32]
  input %ids: i64[n, 1]; input %bytes: u8[n, 32]
  %h = matmul(%x, %w, dtype=f32) from("first")
  %positions = cast(iota(shape=[n, 1], axis=0), dtype=f32)
)";

Graph model(std::string_view text) {
  return parse_with_weights(
      fmt::format("{}{} output matmul(%y, %w2, dtype=f32) from(\"last\")", kPrelude, text));
}

/// How the node from "it" computes: its operand type, its result type if that differs, and "tf32".
std::string choice(const Graph& graph, std::string_view layer = "it") {
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const Node& it = **node;
    if (it.origin != Origin{std::string(layer)} || it.op->name == "cast" || it.op->name == "broadcast")
      continue;
    const DType operand = it.inputs.back().dtype();
    if (it.attrs.flag("tf32")) return "tf32";
    return operand == it.types[0].dtype ? fmt::to_string(operand)
                                        : fmt::format("{} to {}", operand, it.types[0].dtype);
  }
  return "missing";
}

TEST(Precision, NarrowsOnlyWhatIsSafe) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"(%y = add(%h, %wb) from("it"))", "f16"},
      {R"(%y = add(%x, normalize(%h, axes=[1], center=1, epsilon=1e-12) from("it")))", "f16"},
      {R"(%y = mul(cast(%bytes, dtype=f32), 0.01) from("it"))", "f16"},
      {R"(%y = mul(%h, sigmoid(div(reduce(%h, axes=[1], combine=add), 32))) from("it"))", "f16"},
      {R"(%y = add(min(%h, 3e38), %h) from("it"))", "f16"},
      {R"(%y = add(sin(%positions), %h) from("it"))", "f16"},
      {R"(%y = add(%h, mul(%wb, 1e-7)) from("it"))", "f16"},
      // Statistics.
      {R"(%y = div(%h, max(sqrt(reduce(mul(%h, %h) from("it"), axes=[1], combine=add)), 1e-12)))", "f32"},
      {R"(%y = sub(%h, log(reduce(exp(%h) from("it"), axes=[1], combine=add))))", "f32"},
      {R"(%y = log(add(abs(%h), 1e-10) from("it")))", "f32"},
      // Extreme constants.
      {R"(%y = softmax(add(%h, select(less(%x, 0), -3.4e38, %x)) from("it"), axis=1))", "f32"},
      {R"(%y = softmax(add(%h, %x) from("it"), axis=1))", "f32"},
      {R"(%y = tanh(matmul(%h, mul(%w, 1e6), dtype=f32) from("it")))", "tf32"},
      {R"(%y = tanh(matmul(%h, mul(%w, 1e-6), dtype=f32) from("it")))", "tf32"},
      // Positions, angles and indices.
      {R"(%y = tanh(sub(add(%h, cast(%ids, dtype=f32)), %x) from("it")))", "f32"},
      {R"(%y = mul(%h, cos(matmul(%positions, reshape(%wb, shape=[1, 32]), dtype=f32) from("it"))))", "f32"},
      {R"(%y = matmul(broadcast(%positions, shape=[n, 32]), %w, dtype=f32) from("it"))", "f32"},
      {R"(%y = cast(cast(add(%h, 3) from("it"), dtype=i8), dtype=f32))", "f32"},
      {R"(%y = floor(matmul(tanh(%h), %w, dtype=f32) from("it")))", "f16 to f32"},
      {R"(%y = floor(matmul(tanh(%h) from("it"), %w, dtype=f32)))", "f16"},
      {R"(%y = select(equal(%h, reduce(%h, axes=[1], combine=max) from("it")), %h, 0))", "f32"},
      // Nothing is gained after the last product.
      {R"(%y = %h output sigmoid(%h) from("it"))", "f32"},
  };
  for (const auto& [text, wanted] : cases) {
    const Graph original = model(text);
    const Graph typed = passes::assign_precision(original, {.dtype = DType::F16});
    EXPECT_EQ(choice(typed), wanted) << text;
    if (text.find("floor") == text.npos && text.find("1e6") == text.npos && text.find("i8") == text.npos) {
      EXPECT_TRUE(interpreter_agrees(original, typed, {}, {.of_largest = 0.01})) << text;
    }
  }
}

TEST(Precision, TellsLayersFromDelicateProducts) {
  const auto conv = [](std::string_view filter) {
    return fmt::format(R"(input %x: f32[1, 3, 512, 512] input %w: f32{} %y = conv(%x, %w, strides=[1, 1],
        dilations=[1, 1], before=[0, 0], after=[0, 0], groups=1, dtype=f32) from("it") )",
                       filter);
  };
  const auto rnn = [](std::string_view steps_and_sequences) {
    return fmt::format(R"(input %x: f32[{}, 512] input %w: f32[512, 512] input %h: f32[{}, 512]
        %all, %last = recurrent(%x, %w, %h, cell=rnn, f=tanh, reverse=0) from("it") )",
                       steps_and_sequences, steps_and_sequences.substr(3));
  };
  const std::string sample = R"(output grid_sample(%x, transpose(%y, perm=[0, 2, 3, 1]), mode=linear,
        padding=zeros, coordinates=edges))";
  const std::string layers = R"(symbol k input %x: f32[n, 64] input %w: f32[64, 64]
        %y = matmul(tanh(matmul(%x, %w, dtype=f32) from("it")), %w, dtype=f32)
        %total = reduce(abs(%y), axes=[0, 1], combine=add) )";
  const struct {
    std::string text;
    std::string_view by_default, with_f16;
  } cases[] = {
      {conv("[16, 3, 3, 3]") + "output %y", "tf32", "f16"},
      {conv("[16, 3, 1, 1]") + "output %y", "f32", "f16"},
      {conv("[3, 3, 1, 1]") + "output %y", "f32", "f32"},
      {conv("[2, 3, 3, 3]") + sample, "tf32", "f16 to f32"},
      {conv("[2, 3, 2, 2]") + sample, "f32", "f32"},
      {R"(input %x: f32[1, 1, n] input %w: f32[64, 1, 256] output conv(%x, %w, strides=[64], dilations=[1],
          before=[128], after=[128], groups=1, dtype=f32) from("it"))",
       "f32", "f32"},
      {layers + "bind(cast(%total, dtype=i64), defines=[k]) output iota(shape=[k], axis=0)", "f32", "f32"},
      {R"(symbol k input %x: f32[1, 64, n] input %w: f32[64, 64, 9] input %k: i64[] bind(%k, defines=[k])
          %y = conv(slice(%x, starts=[0, 0, 0], steps=[1, 1, 1], shape=[1, 64, min(k, n)]), %w, strides=[1], dilations=[1],
          before=[4], after=[4], groups=1, dtype=f32) from("it")
          output conv_transpose(%y, %w, strides=[8], dilations=[1], before=[0], after=[0], groups=1, dtype=f32))",
       "f32", "f32"},
      {layers + "bind(cast(less(%total, 0), dtype=i64), defines=[k]) output iota(shape=[k], axis=0)", "tf32",
       "f16"},
      {rnn("9, 64") + "output %all", "tf32", "tf32"},
      {rnn("9, 2") + "output %all", "f32", "f32"},
      {rnn("1, 64") + "output %all", "f32", "f32"},
      {"symbol k " + rnn("9, 64") +
           "bind(cast(reduce(%last, axes=[0, 1], combine=add), dtype=i64), defines=[k]) output "
           "iota(shape=[k], axis=0)",
       "f32", "f32"},
      {R"(input %x: f32[8, 64] input %w: f32[64, 64] output matmul(%x, %w, dtype=f32) from("it"))", "f32",
       "f16"},
      {R"(input %x: f32[n, 64] input %w: f32[64, 64] output matmul(%x, %w, dtype=f32) from("it"))", "tf32",
       "f16"},
  };
  for (const auto& [text, by_default, with_f16] : cases) {
    const Graph graph = parse_with_weights(text);
    EXPECT_EQ(choice(passes::assign_precision(graph, {})), by_default) << text;
    EXPECT_EQ(choice(passes::assign_precision(graph, {.tf32 = false})), "f32") << text;
    EXPECT_EQ(choice(passes::assign_precision(graph, {.dtype = DType::F16})), with_f16) << text;
  }
}

TEST(Precision, FlagsWhatItNarrowed) {
  const Graph typed = passes::assign_precision(model("%y = max(%h, 0)"), {.dtype = DType::BF16});
  for (const auto& node : typed.nodes()) EXPECT_EQ(node->narrowed, node->types[0].dtype == DType::BF16);
}

TEST(Precision, WidensTheStatisticsOfAHalfModel) {
  const Graph graph = parse_graph(R"(
      input %x: f16[2, 32] %big = mul(%x, 1000)
      output div(%big, add(sqrt(reduce(mul(%big, %big), axes=[1], combine=add)), 1)))");
  const Graph exact = parse_graph(R"(
      input %x: f16[2, 32] %big = mul(cast(%x, dtype=f32), 1000)
      output cast(div(%big, add(sqrt(reduce(mul(%big, %big), axes=[1], combine=add)), 1)), dtype=f16))");
  EXPECT_FALSE(interpreter_agrees(exact, graph, {}, kHalfTolerance));
  EXPECT_TRUE(interpreter_agrees(exact, passes::assign_precision(graph, {}), {}, kHalfTolerance));
}

TEST(Precision, WidensTheGridOfAHalfModel) {
  const Graph graph = parse_graph(R"(
      input %x: f16[1, 1, 4, 4096] input %base: f16[1, 4, 4096, 2] input %flow: f16[1, 4, 4096, 2]
      output grid_sample(%x, add(%base, div(%flow, 2048)), mode=linear, padding=zeros, coordinates=edges))");
  const Graph typed = passes::assign_precision(graph, {});
  const Node& sample = *typed.outputs()[0].value.node;
  EXPECT_EQ(sample.inputs[0].dtype(), DType::F16);
  EXPECT_EQ(sample.inputs[1].dtype(), DType::F32);
}

TEST(Precision, FollowsAMaskIntoABranch) {
  const Graph graph = model(R"(
      input %c: bool[]
      %y = if(%c, select(less(%x, 0), -1e30, %x), shape0=[n, 32], defines=[], else={input %m: f32[n, 32] output %m},
              then={input %m: f32[n, 32] output matmul(%m, broadcast(f32[1, 1]{1}, shape=[32, 32]), dtype=f32)}))");
  EXPECT_THAT(print_graph(passes::assign_precision(graph, {.dtype = DType::F16})),
              Not(testing::HasSubstr("f16")));
}

TEST(Precision, ChangesInputsAndOutputs) {
  const Graph typed =
      passes::assign_precision(model("%y = %h"), {.dtype = DType::F16, .io_type = DType::F16});
  EXPECT_EQ(typed.inputs()[0].value.dtype(), DType::F16);
  EXPECT_EQ(typed.outputs()[0].value.dtype(), DType::F16);
  EXPECT_EQ(count_ops(passes::fold_weights(typed), "cast"), 0);
}

TEST(Precision, ObeysOverrides) {
  const Graph graph = model(R"(%y = tanh(%h) from("block[0]/tanh"))");
  const Graph wide =
      passes::assign_precision(graph, {.dtype = DType::F16, .layers = {{"f*"}, {"block[0]/*"}}});
  EXPECT_EQ(choice(wide, "first"), "f32");
  EXPECT_EQ(choice(wide, "block[0]/tanh"), "f32");
  EXPECT_EQ(choice(wide, "last"), "f16");
  const Graph narrow = passes::assign_precision(graph, {.layers = {{"*"}, {"l?st", DType::F16}}});
  EXPECT_EQ(choice(narrow, "first"), "f32");
  EXPECT_EQ(choice(narrow, "last"), "f16");
  EXPECT_THAT(error_of([&] { passes::assign_precision(graph, {.layers = {{"none"}}}); }),
              testing::HasSubstr("no layer matches 'none'"));
}

}  // namespace
}  // namespace kiln::test
