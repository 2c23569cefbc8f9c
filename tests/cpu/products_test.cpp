// Matrix products, convolution, pooling and attention.
#include "harness.h"

namespace kiln::test {
namespace {

/// Sums of up to a thousand terms near 1.
constexpr Tolerance kProduct{1e-4, 1e-5};

TEST(CpuProducts, Matmul) {
  const std::vector<Sizes> rows{{{"m", 0}}, {{"m", 1}}, {{"m", 7}}, {{"m", 241}}};
  const std::vector<Sizes> all{{{"m", 2}, {"k", 0}, {"n", 3}},
                               {{"m", 2}, {"k", 3}, {"n", 0}},
                               {{"m", 1}, {"k", 1}, {"n", 1}},
                               {{"m", 3}, {"k", 1030}, {"n", 70}},
                               {{"m", 50}, {"k", 9}, {"n", 257}}};
  expect_agreement({
      {"input %a: f32[m, 33] input %w: f32[33, 81] input %wb: f32[81] output gelu(add(matmul(%a, %w, "
       "dtype=f32), %wb))",
       "matmul", rows, kProduct},
      {"input %a: f32[m, 5] input %w: f32[300, 5] output matmul(%a, transpose(%w, perm=[1, 0]), dtype=f32)",
       "matmul", rows},
      {"input %a: f32[m, 8] input %w: f32[8, 24]"
       " output transpose(reshape(matmul(%a, %w, dtype=f32), shape=[m, 3, 8]), perm=[1, 0, 2])",
       "matmul", rows},
      {"input %a: f32[2, m, k] input %b: f32[2, k, n] output matmul(%a, %b, dtype=f32)", "matmul", all,
       kProduct},
      {"input %a: f32[k, m] input %b: f32[n, k]"
       " output matmul(transpose(%a, perm=[1, 0]), transpose(%b, perm=[1, 0]), dtype=f32)",
       "matmul", all, kProduct},
      {"input %a: f32[2, 3, m, 4] input %w: f32[2, 3, 4, 5] output matmul(%a, %w, dtype=f32)", "matmul",
       rows},
      {"input %a: f32[2, 3, m, 4] input %w: f32[1, 3, 4, 5] output matmul(%a, broadcast(%w, shape=[2, 3, 4, "
       "5]), dtype=f32)",
       "matmul", rows},
      {"input %w: f32[6, 6] input %a: f32[6, 6] output add(matmul(%a, %w, dtype=f32), %w)", "matmul"},
      {"input %a: f16[m, 33] input %w: f16[33, 17] output matmul(%a, %w, dtype=f16)", "matmul", rows,
       kHalfTolerance},
      {"input %a: f32[m, 33] input %w: f32[33, 1] output matmul(%a, %w, dtype=f32)", "reduce", rows},
      {"input %a: i8[m, 33] input %w: i8[33, 17] output matmul(%a, %w, dtype=i32)", "", rows},
      {"input %a: i32[m, 33] input %w: i32[33, 17] output matmul(%a, %w, dtype=i32)", "reduce", rows},
      {"input %a: f64[m, 33] input %w: f64[33, 17] output matmul(%a, %w, dtype=f64)", "reduce", rows},
  });
}

TEST(CpuProducts, StagesThatStayInRegisters) {
  for (const std::string_view epilogue : {
           "min(max(add(add(%y, %wc), %r), -1), 2)",
           "max(add(%wc, add(%r, %y)), 0)",
           "add(max(%y, 0), %r)",
           "add(add(add(%y, %r), %wc), %r)",
           "add(%y, %y)",
           "max(min(%y, -1), 1)",
           "max(%y, f32[]{nan})",
           "max(add(%y, log(%r)), 0)",
           "select(less(%y, 0), mul(%y, %wc), %y)",
           "min(select(less(%y, 0), mul(0.1, %y), %y), 1)",
           "select(less(0, %y), mul(%y, %wc), %y)",
           "select(less(%y, 0), %y, mul(%y, %wc))",
           "select(less(%y, 0), mul(%y, %r), %y)",
           "mul(%y, sigmoid(%y))",
           "mul(%y, min(max(add(mul(%y, 0.16666667), 0.5), 0), 1))",
           "mul(%r, min(max(add(mul(%y, 0.16666667), 0.5), 0), 1))",
           "concat(%r, tanh(add(%y, %wc)), axis=1)",
       }) {
    const std::string text = fmt::format(
        "input %a: f32[m, k] input %b: f32[k, 70] input %wc: f32[70] input %r: f32[m, 70]"
        " %y = matmul(%a, %b, dtype=f32) output {}",
        epilogue);
    expect_agreement({{text, "matmul", {{{"m", 2}, {"k", 600}}, {{"m", 9}, {"k", 5}}}, kProduct}});
  }
}

const std::vector<Sizes> kImages{{{"n", 0}, {"h", 5}, {"w", 5}},
                                 {{"n", 1}, {"h", 1}, {"w", 1}},
                                 {{"n", 1}, {"h", 2}, {"w", 130}},
                                 {{"n", 2}, {"h", 13}, {"w", 18}}};

TEST(CpuProducts, FiltersOverImages) {
  constexpr std::string_view kSame = "strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]";
  constexpr std::string_view kUnpadded = "strides=[2, 3], dilations=[1, 1], before=[0, 0], after=[0, 0]";
  constexpr std::string_view kUneven = "strides=[2, 3], dilations=[2, 3], before=[4, 0], after=[1, 8]";
  const struct {
    int channels;
    std::string_view filter, call, window, kernel;
  } rows[] = {
      {3, "%w: f32[20, 3, 3, 3]", "conv(%x, %w, groups=1, dtype=f32, {})", kSame, "conv direct"},
      {7, "%w: f32[70, 7, 1, 1]", "conv(%x, %w, groups=1, dtype=f32, {})", kUnpadded, "conv direct"},
      {6, "%w: f32[9, 2, 2, 3]", "conv(%x, %w, groups=3, dtype=f32, {})", kUneven, "conv direct"},
      {6, "%f: f32[9, 2, 3, 3]", "conv(%x, %f, groups=3, dtype=f32, {})", kSame, "conv direct"},
      {2, "%w: f32[4, 1, 3, 3]", "conv(%x, %w, groups=2, dtype=f32, {})", kUneven, "conv depthwise"},
      {2, "%w: f32[10, 1, 3, 3]", "conv(%x, %w, groups=2, dtype=f32, {})", kUneven, "conv direct"},
      {60, "%w: f32[3, 60, 3, 3]", "conv(%x, %w, groups=1, dtype=f32, {})", kUneven, "conv direct"},
      {35, "%w: f32[67, 35, 3, 3]", "max(conv(%x, %w, groups=1, dtype=f32, {}), 0)", kSame, "conv winograd"},
      {32, "%w: f32[32, 32, 3, 3]",
       "transpose(reshape(add(conv(%x, %w, groups=1, dtype=f32, {}), %x), shape=[n, 8, 2, 2, h, w]), "
       "perm=[0, 1, 4, 2, 5, 3])",
       kSame, "conv winograd"},
      {70, "%w: f32[70, 1, 3, 3]", "sigmoid(conv(%x, %w, groups=70, dtype=f32, {}))", kSame,
       "conv depthwise"},
      {20, "%w: f32[20, 1, 3, 3]", "conv(%x, %w, groups=20, dtype=f32, {})",
       "strides=[2, 2], dilations=[1, 1], before=[1, 1], after=[1, 1]", "conv depthwise"},
      {20, "%w: f32[20, 1, 5, 5]", "conv(%x, %w, groups=20, dtype=f32, {})",
       "strides=[1, 1], dilations=[1, 1], before=[2, 2], after=[2, 2]", "conv depthwise"},
      {20, "%w: f32[20, 1, 1, 7]", "conv(%x, %w, groups=20, dtype=f32, {})",
       "strides=[1, 1], dilations=[1, 1], before=[0, 3], after=[0, 3]", "conv depthwise"},
      {5, "%f: f32[5, 1, 3, 2]", "conv(%x, %f, groups=5, dtype=f32, {})", kUneven, "conv depthwise"},
      {6, "%w: f32[6, 5, 4, 4]", "conv_transpose(%x, %w, groups=2, dtype=f32, {})",
       "strides=[2, 2], dilations=[1, 1], before=[1, 1], after=[1, 0]", "conv direct"},
      {19, "%w: f32[1]", "pool(%x, kind=max, taps=[3, 3], {})", kSame, "pool"},
      {19, "%w: f32[1]", "pool(%x, kind=max, taps=[5, 5], {})",
       "strides=[1, 1], dilations=[1, 1], before=[2, 2], after=[2, 2]", "pool"},
      {19, "%w: f32[1]", "pool(%x, kind=mean, taps=[2, 3], {})", kUneven, "pool"},
      {2, "%w: f32[1]", "pool(%x, kind=max, taps=[3, 3], {})", kSame, "reduce"},
  };
  for (const auto& [channels, filter, call, window, kernel] : rows) {
    const auto text = [&](std::string_view sizes) {
      return fmt::format("input %x: f32{} input {} output {}", fmt::format(fmt::runtime(sizes), channels),
                         filter, fmt::format(fmt::runtime(call), window));
    };
    // Light layers on images that may be large run as chains of one.
    const bool is_light = kernel != "conv winograd";
    expect_agreement({{text("[n, {}, h, w]"), is_light ? "" : std::string(kernel), kImages, kProduct}});
    if (is_light) expect_agreement({{text("[2, {}, 13, 18]"), std::string(kernel), {{}}, kProduct}});
  }
}

TEST(CpuProducts, FiltersOverPlanes) {
  // Lines with no whole vector inside them, with a few, with blocks of them, and longer than a tile.
  const std::vector<Sizes> pictures{{{"n", 0}, {"h", 5}, {"w", 5}},
                                    {{"n", 1}, {"h", 1}, {"w", 1}},
                                    {{"n", 2}, {"h", 9}, {"w", 45}},
                                    {{"n", 1}, {"h", 2}, {"w", 4200}},
                                    {{"n", 2}, {"h", 40}, {"w", 167}}};
  for (const std::string_view window : {
           "strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]",
           "strides=[3, 2], dilations=[1, 1], before=[2, 3], after=[0, 0]",
           "strides=[1, 1], dilations=[2, 11], before=[5, 37], after=[0, 20]",
           "strides=[1, 2], dilations=[1, 9], before=[0, 0], after=[3, 60]",
       }) {
    for (const std::string_view layer : {
             "input %x: f32[n, 1, h, w] input %w: f32[1, 1, 3, 3] output conv(%x, %w, groups=1, dtype=f32, "
             "{})",
             "input %x: f32[n, 4, h, w] input %f: f32[4, 4, 2, 3] output tanh(conv(%x, %f, groups=1, "
             "dtype=f32, {}))",
             "input %x: f32[n, h, w, 2] input %w: f32[3, 2, 3, 2] "
             "output conv(transpose(%x, perm=[0, 3, 1, 2]), %w, groups=1, dtype=f32, {})",
             "input %x: f32[n, 3, h, w] input %w: f32[3, 1, 3, 3] "
             "output transpose(conv(%x, %w, groups=3, dtype=f32, {}), perm=[0, 2, 3, 1])",
             "input %x: f32[n, 3, h, w] output pool(log(%x), kind=max, taps=[2, 3], {})",
             "input %x: f32[n, 2, h, w] output pool(%x, kind=mean, taps=[3, 2], {})",
         }) {
      expect_agreement({{fmt::format(fmt::runtime(layer), window), "planes", pictures, kProduct}});
    }
  }
  expect_agreement({
      {"input %x: f32[2, 1, 900] input %w: f32[2, 1, 63] "
       "output conv(%x, %w, groups=1, dtype=f32, strides=[1], dilations=[1], before=[62], after=[0])",
       "planes",
       {{}},
       kProduct},
      {"input %x: f32[2, 2, 4, 5, 70] input %w: f32[2, 2, 3, 2, 3] output conv(%x, %w, groups=1, dtype=f32, "
       "strides=[2, 1, 1], dilations=[1, 2, 1], before=[1, 1, 1], after=[1, 0, 1])",
       "planes",
       {{}},
       kProduct},
  });
}

TEST(CpuProducts, LargePoolsTakeOneAxisAtATime) {
  for (const std::string_view kind : {"max", "mean"}) {
    const auto text = [&](std::string_view shape) {
      return fmt::format(
          "input %x: f32{} output pool(%x, kind={}, taps=[19, 15], strides=[2, 1], dilations=[1, 2], "
          "before=[9, 20], after=[10, 8])",
          shape, kind);
    };
    expect_agreement({{text("[n, 19, h, w]"), "", kImages, kProduct}});
    const Graph graph = parse_graph(text("[2, 19, 13, 18]"));
    EXPECT_EQ(run_on_cpu(graph, random_inputs(graph, {})).kernels.count("pool"), 2);
  }
}

TEST(CpuProducts, FiltersThatMostlyMeetPadding) {
  for (const std::string_view window : {
           "strides=[1, 1], dilations=[6, 7], before=[6, 7], after=[6, 7]",
           "strides=[1, 1], dilations=[20, 20], before=[20, 20], after=[20, 20]",
           "strides=[3, 2], dilations=[5, 9], before=[14, 3], after=[2, 30]",
       }) {
    for (const std::string_view epilogue : {"%y", "max(add(%y, %wb), 0)", "tanh(add(%y, %wb))"}) {
      const std::string text = fmt::format(
          "input %x: f32[n, 35, h, w] input %w: f32[70, 35, 3, 3] input %wb: f32[1, 70, 1, 1]"
          " %y = conv(%x, %w, groups=1, dtype=f32, {}) output {}",
          window, epilogue);
      expect_agreement({{text, "conv by taps", kImages, kProduct}});
    }
  }
  expect_agreement(
      {{"input %x: f32[2, 520, 30] input %w: f32[5, 520, 5] output conv(%x, %w, groups=1, dtype=f32,"
        " strides=[1], dilations=[11], before=[22], after=[22])",
        "conv by taps",
        {{}},
        kProduct},
       {"input %x: f32[1, 32, 2, 3, 12] input %w: f32[9, 32, 3, 3, 3] output conv(%x, %w, groups=1,"
        " dtype=f32, strides=[1, 1, 1], dilations=[1, 1, 1], before=[1, 1, 1], after=[1, 1, 1])",
        "conv by taps",
        {{}},
        kProduct}});
}

TEST(CpuProducts, DepthwiseFiltersThatSlideInRegisters) {
  const std::vector<Sizes> images{
      {{"h", 3}, {"w", 3}}, {{"h", 4}, {"w", 6}}, {{"h", 5}, {"w", 9}}, {{"h", 3}, {"w", 700}}};
  for (const int channels : {5, 16, 29, 128}) {
    for (const std::string_view padding :
         {"before=[0, 0], after=[0, 0]", "before=[1, 1], after=[1, 1]", "before=[0, 4], after=[2, 5]"}) {
      const std::string text = fmt::format(
          "input %x: f32[2, {0}, h, w] input %w: f32[{0}, 1, 3, 3] input %wb: f32[1, {0}, 1, 1]"
          " output max(add(conv(tanh(%x), %w, groups={0}, dtype=f32, strides=[1, 1], dilations=[1, 1], {1}),"
          " %wb), 0)",
          channels, padding);
      expect_agreement({{text, "conv depthwise", images}});
    }
  }
}

TEST(CpuProducts, SeveralFiltersForEachChannel) {
  const auto layer = [](std::string_view op, std::string_view filter, std::string_view strides) {
    return fmt::format(
        "input %x: f32[n, 19, h, w] input %w: f32[{}] output tanh({}(tanh(%x), %w, groups=19, dtype=f32,"
        " strides=[{}], dilations=[1, 1], before=[1, 1], after=[1, 1]))",
        filter, op, strides);
  };
  expect_agreement({
      {layer("conv", "57, 1, 3, 3", "1, 2"), "conv depthwise", kImages},
      {layer("conv", "152, 1, 3, 3", "1, 1"), "conv direct", kImages},
      {layer("conv_transpose", "19, 1, 4, 4", "2, 2"), "conv depthwise", kImages},
      {layer("conv_transpose", "19, 2, 7, 3", "4, 3"), "conv depthwise", kImages},
  });
}

TEST(CpuProducts, PointwiseThenDepthwise) {
  const std::pair<std::string_view, std::string> rows[] = {
      {"max(%y, 0)", "conv chain"},
      {"min(max(add(%y, %wb), 0), 0.5)", "conv chain"},
      {"mul(add(%y, %wb), sigmoid(add(%y, %wb)))", "conv chain"},
      {"mul(%y, sigmoid(add(%y, %wb)))", "conv depthwise"},
      {"max(%y, %wb)", "conv depthwise"},
      {"max(%y, 0) output %y", "conv depthwise"},
  };
  for (const auto& [between, kernel] : rows) {
    const std::string text = fmt::format(
        "input %x: f32[n, 5, h, w] input %wp: f32[21, 5, 1, 1] input %wb: f32[1, 21, 1, 1] input %wd: "
        "f32[21, 1, 3, 3]"
        " %y = conv(%x, %wp, groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, "
        "0]) %z = {}"
        " output tanh(conv(%z, %wd, groups=21, dtype=f32, strides=[1, 2], dilations=[2, 1], before=[3, 1], "
        "after=[1, 1]))",
        between);
    expect_agreement({{text, kernel, kImages}});
  }
}

TEST(CpuProducts, ChainsOfLayers) {
  constexpr std::string_view kText = R"(
      input %x: f32[n, 3, h, w] input %w1: f32[16, 3, 3, 3] input %wb: f32[1, 16, 1, 1] input %w2: f32[6, 16, 1, 1]
      input %w3: f32[6, 1, 3, 3] input %w4: f32[70, 6, 2, 3] input %w5: f32[70, 1, 3, 5]
      %a = conv(%x, %w1, groups=1, dtype=f32, strides=[2, 2], dilations=[1, 1], before=[1, 1], after=[1, 0])
      %b = conv(max(add(%a, %wb), 0), %w2, groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[0, 0],
                after=[0, 0])
      %c = conv(%b, %w3, groups=6, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1])
      %d = pool(min(%c, 1), kind=max, taps=[2, 2], strides=[2, 2], dilations=[1, 1], before=[0, 1], after=[1, 1])
      %e = conv(%d, %w4, groups=1, dtype=f32, strides=[1, 1], dilations=[2, 3], before=[2, 50], after=[0, 3])
      output conv(mul(%e, sigmoid(%e)), %w5, groups=70, dtype=f32, strides=[1, 1], dilations=[1, 1],
                  before=[1, 2], after=[1, 2]))";
  // The last is cut into strips, on three threads.
  const std::vector<Sizes> images{
      {{"n", 0}, {"h", 5}, {"w", 5}}, {{"n", 1}, {"h", 2}, {"w", 2}}, {{"n", 2}, {"h", 9}, {"w", 150}}};
  expect_agreement({{std::string(kText), "conv chain", images, {1e-3, 1e-5}}});
}

TEST(CpuProducts, ChainsWithSlopesAndThinResults) {
  const std::vector<Sizes> images{{{"n", 1}, {"h", 1}, {"w", 2}}, {{"n", 2}, {"h", 9}, {"w", 150}}};
  const struct {
    int filters;
    std::string_view slopes, other_output;
    int chains;
  } rows[] = {{1, "0.1", "", 1}, {2, "%ws", "", 1}, {3, "%ws", "", 1}, {3, "%ws", "output %b", 2}};
  for (const auto& [filters, slopes, other_output, chains] : rows) {
    const std::string text = fmt::format(
        "input %x: f32[n, 3, h, w] input %w1: f32[64, 3, 3, 3] input %wb: f32[1, 64, 1, 1] "
        "input %ws: f32[1, 64, 1, 1] input %w2: f32[{0}, 64, 3, 3] %b = add(conv(%x, %w1, {3}), %wb) "
        "output conv(select(less(%b, 0), mul(%b, {1}), %b), %w2, {3}) {2}",
        filters, slopes, other_output,
        "groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]");
    expect_agreement({{text, "conv chain", images, {1e-3, 1e-5}}});
    const Graph graph = parse_with_weights(text);
    EXPECT_EQ(run_on_cpu(graph, random_inputs(graph, images[0])).kernels.count("conv chain"), chains) << text;
  }
}

TEST(CpuProducts, PointwiseWithFusedInput) {
  for (const std::string_view input : {"%x", "mul(%x, sigmoid(%gate))", "max(add(%x, 0.5), 0)"}) {
    const std::string text = fmt::format(
        "input %x: f32[n, 100, h, w] input %gate: f32[n, 100, 1, 1] input %w: f32[20, 100, 1, 1] output "
        "conv({}, %w,"
        " groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0])",
        input);
    expect_agreement({{text, input == "%x" ? "" : "conv direct, fused input", kImages, kProduct}});
  }
}

TEST(CpuProducts, FewColumns) {
  for (const int columns : {2, 3, 4, 7, 8, 9, 16}) {
    for (const int depth : {6, 12, 128, 1028, 1040}) {
      const std::string text = fmt::format(
          "input %a: f32[m, {0}] input %w: f32[{0}, {1}] input %wb: f32[{1}] output add(matmul(%a, %w, "
          "dtype=f32), %wb)",
          depth, columns);
      expect_agreement({{text, "matmul", {{{"m", 1}}, {{"m", 19}}}, kProduct}});
    }
  }
}

TEST(CpuProducts, InPairs) {
  const std::vector<Sizes> rows{{{"m", 0}}, {{"m", 1}}, {{"m", 45}}};
  constexpr std::string_view kOperands =
      "input %a: f32[m, 544] input %w: f32[544, 100] input %wk: f32[544] input %wc: f32[100]";
  const std::pair<std::string_view, std::string> products[] = {
      {"max(add(matmul(%a, %w, dtype=f32, tf32=1), %wc), 0)", "matmul in pairs"},
      {"matmul(%a, %w, dtype=f32)", "matmul"},
      // Rows of zeros, and terms, rows and columns of very different sizes.
      {"matmul(mul(%a, 0), %w, dtype=f32, tf32=1)", "matmul in pairs"},
      {"matmul(mul(%a, exp(mul(%wk, 12))), transpose(mul(transpose(%w, perm=[1, 0]), exp(mul(%wk, -12))), "
       "perm=[1, 0]),"
       " dtype=f32, tf32=1)",
       "matmul in pairs"},
      {"mul(matmul(mul(%a, 1e20), mul(%w, exp(mul(%wc, 9))), dtype=f32, tf32=1), mul(exp(mul(%wc, -9)), "
       "1e-20))",
       "matmul in pairs"},
  };
  const Knobs pairs{{"pairs", "1"}};
  for (const auto& [call, kernel] : products)
    expect_agreement({{fmt::format("{} output {}", kOperands, call), kernel, rows, kProduct}}, pairs);
  expect_agreement(
      {// Weights that select are left as they are, and so give exact results.
       {"input %a: f32[m, 96] input %w: f32[96, 96] %diagonal = equal(iota(shape=[96, 96], axis=0), "
        "iota(shape=[96, 96], axis=1))"
        " output matmul(%a, select(%diagonal, %w, f32[]{0}), dtype=f32, tf32=1)",
        "matmul in pairs", rows, kExact},
       {"input %x: f32[1, 32, 9, 15] input %w: f32[112, 32, 3, 3] output conv(max(%x, 0), %w, groups=1, "
        "dtype=f32, tf32=1,"
        " strides=[2, 2], dilations=[1, 1], before=[1, 1], after=[1, 1])",
        "conv in pairs",
        {{}},
        kProduct}},
      pairs);
}

TEST(CpuProducts, OnOnednnWhereTheProcessorHasTheInstructions) {
  const auto with = [target = open_cpu()->info().target](std::string_view feature, std::string otherwise) {
    return target.find(feature) != std::string::npos ? "onednn" : std::move(otherwise);
  };
  const std::vector<Sizes> rows{{{"m", 0}}, {{"m", 1}}, {{"m", 70}}};
  expect_agreement({
      {"input %a: bf16[m, 131] input %w: bf16[131, 70] output exp(matmul(%a, %w, dtype=f32))",
       with("bf16", "matmul"), rows},
      // The sums are too large for f32 to hold, and pairs of products for 16 bits.
      {"input %a: i8[m, 2100] input %w: i8[2100, 19] output matmul(add(%a, 123), sub(%w, 124), dtype=i32)",
       with("vnni", "matmul"), rows},
      {"input %x: bf16[n, 24, h, w] input %w: bf16[20, 24, 2, 3] output conv(%x, %w, groups=1, dtype=f32,"
       " strides=[2, 1], dilations=[1, 2], before=[1, 2], after=[0, 2])",
       with("bf16", "conv chain"), kImages, kProduct},
      {"input %x: f32[n, 16, h, w] input %w: f32[16, 4, 3, 3] output max(conv(%x, %w, groups=4, dtype=f32,"
       " strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]), 0)",
       with("avx", "conv direct"), kImages},
  });
}

TEST(CpuProducts, FiltersOfOtherRanks) {
  expect_agreement({
      {"input %x: f32[2, 1, 700] input %w: f32[5, 1, 256]"
       " output conv(%x, %w, groups=1, dtype=f32, strides=[128], dilations=[1], before=[0], after=[0])",
       "conv direct"},
      {"input %x: f32[2, 5, 4, 5, 6] input %w: f32[7, 5, 2, 3, 2] output conv(%x, %w, groups=1, dtype=f32,"
       " strides=[1, 2, 1], dilations=[2, 1, 1], before=[1, 0, 1], after=[0, 2, 1])",
       "conv direct"},
      {"input %x: f32[2, 5, 4, 5, 6] output pool(%x, kind=max, taps=[2, 2, 2],"
       " strides=[1, 2, 1], dilations=[2, 1, 1], before=[1, 0, 1], after=[0, 1, 1])",
       "pool"},
  });
}

TEST(CpuProducts, Attention) {
  const std::vector<Sizes> lengths{
      {{"m", 0}, {"n", 2}}, {{"m", 2}, {"n", 0}}, {{"m", 1}, {"n", 530}}, {{"m", 25}, {"n", 67}}};
  expect_agreement({
      {"input %q: f32[2, 4, m, 9] input %k: f32[2, 2, n, 9] input %v: f32[2, 2, n, 20] output attention(%q, "
       "%k, %v, scale=0.7)",
       "attention", lengths},
      {"input %q: f32[2, m, 3, 8] input %k: f32[2, 3, 8, n] input %v: f32[2, 3, n, 8] input %b: f32[2, 1, 1, "
       "n]"
       " output attention(transpose(%q, perm=[0, 2, 1, 3]), transpose(%k, perm=[0, 1, 3, 2]), %v,"
       " broadcast(mul(%b, 9), shape=[2, 3, m, n]), scale=-1.0)",
       "attention", lengths},
      {"input %q: f32[1, 1, m, 4] input %k: f32[1, 1, n, 4] %s = less(iota(shape=[1, 1, m, n], axis=3), "
       "iota(shape=[1, 1, m, n], axis=2))"
       " output attention(%q, %k, %k, select(%s, f32[]{0}, f32[]{-inf}), scale=1.0, zero_masked_rows=1)",
       "attention", lengths},
      {"input %q: f32[2, 3, m, 4] input %k: f32[2, 3, n, 4] output tanh(attention(%q, %k, %k, scale=0.5))",
       "attention", lengths},
  });
}

}  // namespace
}  // namespace kiln::test
