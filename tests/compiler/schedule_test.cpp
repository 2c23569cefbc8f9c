#include "compiler/schedule.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "ir/builder.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

/// Convolutions want channels last with any pitch, products want rows, and reductions compute their operand.
class Policy : public FusionPolicy {
 public:
  OperandNeed need(const Node& anchor, int operand) const override {
    if (anchor.op->op_class == OpClass::Reduce) return {};
    if (anchor.is(ops::kConv))
      return {true, [](const Strided& x) { return x.strides[1] == 1; }, {0, 2, 3, 1}};
    return {true, [](const Strided& x) { return x.strides.back() == 1; },
            axis_range(0, anchor.inputs[operand].rank())};
  }
  Extents result_order(const Node& anchor) const override {
    return anchor.is(ops::kConv) ? Extents{0, 2, 3, 1} : Extents{};
  }
  bool takes_epilogue(const Node& anchor) const override { return !anchor.is(ops::kScan); }
};

/// CONV stands for the attributes of a 3x3 convolution that keeps the size.
Schedule schedule_of(std::string text) {
  for (std::size_t at = text.find("CONV"); at != std::string::npos; at = text.find("CONV")) {
    text.replace(at, 4, "groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]");
  }
  return schedule(parse_with_weights(text), Policy());
}

std::string kernels_of(const Schedule& schedule) {
  std::vector<std::string_view> names;
  for (const Step& step : schedule.steps) {
    const Node* node = step.control ? step.control : step.region.anchor;
    names.push_back(node ? node->op->name : "map");
  }
  return fmt::to_string(fmt::join(names, " "));
}

constexpr std::string_view kDenseBlock = R"(
    input %x: f32[1, 4, h, w]
    input %w0: f32[4, 4, 3, 3]  input %w1: f32[2, 4, 3, 3]  input %w2: f32[2, 6, 3, 3]  input %w3: f32[4, 8, 3, 3]
    %a = conv(%x, %w0, CONV)
    %b = max(conv(%a, %w1, CONV), 0)
    %c = max(conv(concat(%a, %b, axis=1), %w2, CONV), 0)
    output add(conv(concat(%a, %b, %c, axis=1), %w3, CONV), %a))";

TEST(Schedule, Fuses) {
  const struct {
    std::string_view name, graph, kernels;
  } cases[] = {
      {"a chain of elementwise ops and views",
       "input %x: f32[n, 6]  output exp(transpose(reshape(mul(%x, %x), shape=[n, 2, 3]), perm=[2, 0, 1]))",
       "map"},
      {"bias, gate and residual after a product", R"(
        input %x: f32[n, 8]  input %w: f32[8, 8]  input %wb: f32[8]
        %y = add(matmul(%x, %w, dtype=f32), %wb)
        output add(mul(%y, sigmoid(%y)), %x))",
       "matmul"},
      {"work before and after a reduction",
       "input %x: f32[n, 8]  output sqrt(reduce(mul(%x, %x), axes=[1], combine=add))", "reduce"},
      {"codes are stored beside the floats that they are made from", R"(
        input %x: f32[2, 4, h, w]  input %w: f32[4, 4, 3, 3]  input %wc: i8[4, 4, 3, 3]  input %ws: f32[4, 1, 1]
        %y = conv(%x, %w, CONV)
        %z = conv(cast(round(mul(%y, %ws)), dtype=i8), %wc, groups=1, dtype=i32, strides=[1, 1], dilations=[1, 1],
                  before=[1, 1], after=[1, 1])
        output add(cast(%z, dtype=f32), %y))",
       "map conv conv"},
      {"so is an activation that a residual sum goes round", R"(
        input %x: f32[2, 4, h, w]  input %w: f32[4, 4, 3, 3]  input %ws: f32[4, 1, 1]
        %y = conv(%x, %w, CONV)
        output add(conv(max(mul(%y, %ws), 0), %w, CONV), %y))",
       "map conv conv"},
      {"but not those of a part", R"(
        input %x: f32[9, 8]  input %w: f32[8, 8]  %y = matmul(%x, %w, dtype=f32)
        output %y  output cast(slice(%y, starts=[1, 0], steps=[1, 1], shape=[8, 8]), dtype=i8))",
       "matmul map"},
      {"a value that is broadcast is computed once",
       "input %x: f32[n, 8]  input %y: f32[n, 1]  output mul(%x, exp(%y))", "map map"},
      {"arithmetic on positions is repeated instead",
       "input %x: i64[n, 8]  output mul(%x, add(iota(shape=[n, 1], axis=0), 1))", "map"},
      {"a value that is read at two places is stored", R"(
        input %x: f32[9999]  %y = exp(sin(%x))
        output sub(%y, slice(%y, starts=[9998], steps=[-1], shape=[9999])))",
       "map map"},
      {"unless computing it twice costs less than another kernel", R"(
        input %x: f32[9]  %y = exp(%x)
        output sub(%y, slice(%y, starts=[8], steps=[-1], shape=[9])))",
       "map"},
      {"only one of two products takes their sum", R"(
        input %x: f32[n, 8]  input %w0: f32[8, 8]  input %w1: f32[8, 8]
        output add(matmul(%x, %w0, dtype=f32), matmul(%x, %w1, dtype=f32)))",
       "matmul matmul"},
      {"slices and transposes of a product are read where they lie", R"(
        input %x: f32[b*s, 8]  input %w: f32[8, 16]  input %p: f32[b, 2, s, s]
        %all = reshape(matmul(%x, %w, dtype=f32), shape=[b, s, 4, 4])
        %v = transpose(slice(%all, starts=[0, 0, 2, 0], steps=[1, 1, 1, 1], shape=[b, s, 2, 4]), perm=[0, 2, 1, 3])
        output matmul(%p, %v, dtype=f32))",
       "matmul matmul"},
      {"a pixel shuffle is a store pattern", R"(
        input %x: f32[1, 4, h, w]  input %w: f32[12, 4, 3, 3]
        %y = transpose(reshape(conv(%x, %w, CONV), shape=[1, 3, 2, 2, h, w]), perm=[0, 1, 4, 2, 5, 3])
        output reshape(%y, shape=[1, 3, 2*h, 2*w]))",
       "map conv"},
      {"a shuffled result is stored once for a convolution and a residual", R"(
        input %x: f32[1, 4, h, w]  input %w0: f32[16, 4, 3, 3]  input %w1: f32[4, 4, 3, 3]
        %y = transpose(reshape(conv(%x, %w0, CONV), shape=[1, 4, 2, 2, h, w]), perm=[0, 1, 4, 2, 5, 3])
        %z = reshape(%y, shape=[1, 4, 2*h, 2*w])
        output add(conv(%z, %w1, CONV), %z))",
       "map conv conv"},
      {"a roll is a store pattern too", R"(
        symbol n: 3..99  input %x: f32[n, 8]  input %w: f32[8, 8]  %y = matmul(%x, %w, dtype=f32)
        output add(concat(slice(%y, starts=[3, 0], steps=[1, 1], shape=[n-3, 8]),
                          slice(%y, starts=[0, 0], steps=[1, 1], shape=[3, 8]), axis=0), %x))",
       "matmul"},
      {"a dense block writes into one buffer", kDenseBlock, "map conv conv conv conv"},
      {"an anchor without an epilogue still writes an output",
       "input %x: f32[n, 8]  output scan(%x, axis=0, combine=add)", "scan"},
      {"every output has its own buffer, and one kernel may write several",
       "input %x: f32[n]  %y = exp(%x)  output %y  output %y  output %x", "map map"},
      {"nothing is run for an empty output", "input %x: f32[0, 3]  output exp(%x)", ""},
  };
  for (const auto& [name, graph, kernels] : cases)
    EXPECT_EQ(kernels_of(schedule_of(std::string(graph))), kernels) << name;
}

TEST(Schedule, StoresNoWideSumsOfCodes) {
  const std::string product =
      "input %a: i8[9, 8] input %w: i8[8, 8] input %w2: i8[8, 8] %s = matmul(%a, %w, dtype=i32)"
      " %t = matmul(%a, %w2, dtype=i32) %y = cast(round(mul(cast(%s, dtype=f32), 0.1)), dtype=i8) ";
  for (const std::string reader : {"output add(cast(%y, dtype=f32), cast(%t, dtype=f32))",
                                   "output reduce(cast(%y, dtype=f32), axes=[1], combine=add)"}) {
    const Schedule plan = schedule_of(product + reader);
    EXPECT_EQ(plan.steps.size(), 2) << reader;
    EXPECT_EQ(std::ranges::count(plan.buffers, DType::I32, &Buffer::dtype), 0) << reader;
  }
}

TEST(Schedule, KeepsTheFeaturesOfADenseBlockSideBySide) {
  const Schedule dense = schedule_of(std::string(kDenseBlock));
  for (int step = 1; step <= 3; ++step) {
    const Program& epilogue = dense.steps[step].region.epilogue;
    const Strided stored = epilogue.strided(epilogue.code.back()).value();
    EXPECT_EQ(stored.offset, (std::array{0, 4, 6}[step - 1]));
    EXPECT_EQ(stored.strides[3], 8);
  }
}

TEST(Schedule, RepacksWeightsWithoutAKernel) {
  const Schedule repacked = schedule_of(
      "input %x: f32[n, 2]  output matmul(%x, transpose(f32[3, 2]{1, 2, 3, 4, 5, 6}, perm=[1, 0]), "
      "dtype=f32)");
  ASSERT_EQ(kernels_of(repacked), "matmul");
  const Region& region = repacked.steps[0].region;
  EXPECT_THAT(region.buffers[region.operands[1].as_array()->buffer].constant.to_doubles(),
              testing::ElementsAre(1, 3, 5, 2, 4, 6));
}

TEST(Schedule, ChecksOnlyWhatCanOverflow) {
  const struct {
    std::string_view name, operand, weight;
    bool checked;
  } cases[] = {
      {"an input", "%x", "1", true},
      {"a norm", "normalize(%x, axes=[1], epsilon=1e-5, center=1)", "4000", false},
      {"a norm and large weights", "normalize(%x, axes=[1], epsilon=1e-5, center=1)", "9000", true},
      {"a norm and its input", "add(normalize(%x, axes=[1], epsilon=1e-5, center=1), %x)", "1", true},
      {"a gate", "mul(sigmoid(%x), 9000)", "0.5", false},
      {"a larger gate", "mul(sigmoid(%x), 9000)", "2", true},
  };
  for (const auto& [name, operand, weight, checked] : cases) {
    const Schedule layer =
        schedule_of(fmt::format("input %x: f16[n, 4] %y = narrowed matmul({0}, f16[4, 2]{{{1}, 0, -{1}, 0, "
                                "{1}, 0, -{1}, 0}}, dtype=f16) output %y",
                                operand, weight));
    EXPECT_EQ(layer.steps.back().region.epilogue.code.back().narrowed, checked) << name;
  }
}

TEST(Schedule, BoundsTheSizeOfPrograms) {
  std::string text = "input %v0: f32[n]\n";
  constexpr int kLength = 2000;
  for (int i = 0; i < kLength; ++i) text += fmt::format("%v{} = mul(sin(%v{}), %v{})\n", i + 1, i, i);
  const Schedule chain = schedule_of(text + fmt::format("output %v{}", kLength));
  EXPECT_LT(chain.steps.size(), kLength / 20);
  for (const Step& step : chain.steps) EXPECT_LT(step.region.epilogue.code.size(), 400);
}

TEST(Program, MergedAxesOfDenseMemoryNeedNoDivision) {
  const Program map = schedule_of("input %x: f32[n, h, w, 8]  output exp(%x)").steps[0].region.epilogue;
  const Program rows = map.regrouped({{0, 1, 2}, {3}});
  EXPECT_EQ(rows.strided(rows.code.back()).value().strides, (Shape{8, 1}));
}

}  // namespace
}  // namespace kiln::test
