// The convolutions that load a patch of input once for all taps.
#include <cmath>

#include "harness.h"

namespace kiln::test {
namespace {

/// The attributes of a two-dimensional convolution.
std::string window(std::string_view dtype, std::string_view before = "1, 1", std::string_view after = "1, 1",
                   std::string_view dilations = "1, 1", std::string_view strides = "1, 1") {
  return fmt::format("groups=1, dtype={}, before=[{}], after=[{}], dilations=[{}], strides=[{}]", dtype,
                     before, after, dilations, strides);
}

/// Stores `value`, which has channels second, with channels last.
std::string channels_last(std::string_view value) {
  return fmt::format(" output transpose({}, perm=[0, 2, 3, 1])", value);
}

/// A layer between channels-last pictures, with bias and a leaky activation.
std::string layer(int inputs, int outputs, std::string_view taps, const std::string& attrs,
                  std::string_view dtype = "f16") {
  return fmt::format(
             "input %in: {0}[n, h, w, {1}]  input %w: {0}[{2}, {1}, {3}]  input %wb: {0}[{2}, 1, 1]"
             "  %x = transpose(%in, perm=[0, 3, 1, 2])  %y = add(conv(%x, %w, {4}), %wb)",
             dtype, inputs, outputs, taps, attrs) +
         channels_last("max(%y, mul(%y, 0.25))");
}

const std::vector<Sizes> kSmall{{{"n", 2}, {"h", 9}, {"w", 11}}};
const std::vector<Sizes> kPictures{
    {{"n", 0}, {"h", 4}, {"w", 4}}, {{"n", 1}, {"h", 1}, {"w", 1}}, {{"n", 2}, {"h", 35}, {"w", 17}}};
/// Several tiles for every block, so that the rings wrap around.
const std::vector<Sizes> kMany{{{"n", 900}, {"h", 2}, {"w", 3}}};
constexpr Tolerance kTf32{0, 0, 2e-3};
constexpr Tolerance kBrainFloat{0, 0, 2e-2};

const std::vector<Case> kTiledConvs{
    {layer(64, 64, "3, 3", window("f16")), "strip", kPictures, kHalfTolerance},
    {layer(64, 64, "3, 3", window("f16")), "strip", kMany, kHalfTolerance},
    {layer(160, 32, "3, 3", window("f16")), "strip", kMany, kHalfTolerance},
    {layer(180, 180, "3, 3", window("f16", "0, 2", "2, 0")), "strip", kSmall, kHalfTolerance},
    {layer(24, 3, "5, 5", window("f16", "2, 2", "2, 2")), "strip", kPictures, kHalfTolerance},
    {layer(16, 48, "7, 1", window("f16", "0, 0", "0, 0")), "strip", kSmall, kHalfTolerance},
    {layer(32, 24, "3, 2", window("f16", "3, 1", "3, 1", "3, 2")), "strip", kSmall, kHalfTolerance},
    {layer(48, 72, "3, 3", window("bf16"), "bf16"), "strip", kSmall, kBrainFloat},
    {layer(40, 72, "3, 3", window("f32") + ", tf32=1", "f32"), "strip", kPictures, kTf32},
    {layer(3, 20, "3, 3", window("f32") + ", tf32=1", "f32"), "strip", kMany, kTf32},
    // A residual, a wide result and planar output.
    {"input %in: f16[n, h, w, 32]  input %w: f16[32, 32, 3, 3]  %x = transpose(%in, perm=[0, 3, 1, 2])"
     "  output add(conv(%x, %w, " +
         window("f32") + "), cast(%x, dtype=f32))",
     "strip", kPictures, kHalfTolerance},
    // A first layer, which converts a planar picture as it reads it.
    {"input %x: f32[n, 3, h, w]  input %w: f16[64, 3, 3, 3]  %half = narrowed cast(%x, dtype=f16)" +
         channels_last("conv(%half, %w, " + window("f16") + ")"),
     "strip", kPictures, kHalfTolerance},
    {"input %x: f16[n, 3, h, w]  input %w: f16[64, 3, 7, 7]" +
         channels_last("conv(%x, %w, " + window("f16", "3, 3", "3, 3", "1, 1", "2, 2") + ")"),
     "strip", kPictures, kHalfTolerance},
    // Inputs that are computed on the way in: padded by repeating the edge, and gated.
    {"input %in: f16[n, h, w, 72]  input %w: f16[40, 72, 3, 3]  %x = transpose(%in, perm=[0, 3, 1, 2])"
     "  %rows = iota(shape=[n, 72, h+1, w], axis=2)"
     "  %padded = gather(%x, iota(shape=[n, 72, h+1, w], axis=0), iota(shape=[n, 72, h+1, w], axis=1),"
     "                   max(sub(%rows, 1), 0), iota(shape=[n, 72, h+1, w], axis=3))" +
         channels_last("conv(%padded, %w, " + window("f16") + ")"),
     "strip", kSmall, kHalfTolerance},
    {"input %in: f16[n, h, w, 192]  input %gate: f16[n, 192, 1, 1]  input %w: f16[64, 192, 3, 3]"
     "  %x = mul(transpose(%in, perm=[0, 3, 1, 2]), %gate)" +
         channels_last("conv(%x, %w, " + window("f16") + ")"),
     "map, strip", kMany, kHalfTolerance},
    // A depthwise layer that merges with the pointwise one after it.
    {"input %x: f16[n, 24, h, w]  input %w0: f16[24, 1, 3, 3]  input %wb: f16[1, 24, 1, 1]  input %w1: "
     "f16[40, 24, 1, 1]"
     "  %y = add(conv(%x, %w0, groups=24, dtype=f16, before=[1, 1], after=[1, 1], dilations=[1, 1], "
     "strides=[1, 1]), %wb)" +
         channels_last("conv(%y, %w1, " + window("f16", "0, 0", "0, 0") + ")"),
     "strip", kPictures, kHalfTolerance},
    // The picture between two layers is padded from 68 channels to 72, and the second adds it again.
    {"input %x: f16[n, 8, h, w]  input %w0: f16[68, 8, 3, 3]  input %w1: f16[68, 68, 3, 3]"
     "  %y = max(conv(%x, %w0, " +
         window("f16") + "), 0)" + channels_last("add(conv(%y, %w1, " + window("f16") + "), %y)"),
     "strip", kSmall, kHalfTolerance},
    // A last layer, with a pixel shuffle.
    {"input %x: f16[n, 64, h, w]  input %w: f16[12, 64, 3, 3]  %y = conv(%x, %w, " + window("f16") +
         ")  output reshape(transpose(reshape(%y, shape=[n, 3, 2, 2, h, w]), perm=[0, 1, 4, 2, 5, 3]), "
         "shape=[n, 3, 2*h, 2*w])",
     "strip", kPictures, kHalfTolerance},
    {"input %x: f16[n, 32, h, w]  input %w: f16[32, 3, 4, 4]  output conv_transpose(%x, %w, " +
         window("f16", "3, 3", "3, 3", "1, 1", "2, 2") + ")",
     "strip", kSmall, kHalfTolerance},
    // Nearest upsampling before a layer.
    {"input %x: f16[n, 32, h, w]  input %w: f16[32, 32, 3, 3]"
     "  %large = broadcast(reshape(%x, shape=[n, 32, h, 1, w, 1]), shape=[n, 32, h, 2, w, 3])" +
         channels_last("conv(reshape(%large, shape=[n, 32, 2*h, 3*w]), %w, " + window("f16") + ")"),
     "strip", kSmall, kHalfTolerance},
};
KILN_CUDA_TABLE(CudaTiledConvs, kTiledConvs)

/// Two layers on `picture`, which defines %x, with `between` making the second's input from the first's %y.
std::string pair(const std::string& picture, std::string_view first, const std::string& first_attrs,
                 std::string_view between, std::string_view second, const std::string& second_attrs) {
  return fmt::format("{} input %w1: {} input %w2: {} %y = conv(%x, %w1, {}) {}", picture, first, second,
                     first_attrs, between) +
         channels_last(fmt::format("conv(%z, %w2, {})", second_attrs));
}

std::string pixels(int channels, std::string_view dtype = "f16") {
  return fmt::format("input %in: {}[n, h, w, {}] %x = transpose(%in, perm=[0, 3, 1, 2])", dtype, channels);
}

const std::vector<Case> kPairedConvs{
    // The bias shows whether the second's padding is zero.
    {pair(pixels(8), "f16[12, 8, 3, 3]", window("f16"),
          "input %wb: f16[12, 1, 1] %b = add(%y, %wb) %z = max(%b, mul(%b, 0.25))", "f16[8, 12, 3, 3]",
          window("f16")),
     "paired", kPictures, kHalfTolerance},
    {pair("input %x: f16[n, 1, h, w]", "f16[56, 1, 3, 3]", window("f16"), "%z = mul(%y, sigmoid(%y))",
          "f16[12, 56, 1, 1]", window("f16", "0, 0", "0, 0")),
     "paired", kMany, kHalfTolerance},
    {pair(pixels(24), "f16[20, 24, 1, 1]", window("f32", "0, 0", "0, 0"),
          "%z = narrowed cast(tanh(%y), dtype=f16)", "f16[3, 20, 3, 2]",
          window("f16", "0, 3", "1, 0", "1, 2")),
     "paired", kSmall, kHalfTolerance},
    {pair(pixels(8, "f32"), "f32[20, 8, 1, 1]", window("f32", "0, 0", "0, 0") + ", tf32=1", "%z = max(%y, 0)",
          "f32[8, 20, 3, 3]", window("f32") + ", tf32=1"),
     "paired", kPictures, kTf32},
};
KILN_CUDA_TABLE(CudaPairedConvs, kPairedConvs)

TEST(CudaTiledConvs, RunsWithHalfSums) {
  expect_agreement({kTiledConvs.front()}, {{"architecture", "sm_89"}, {"half_sums", "1"}});
}

TEST(CudaTiledConvs, ReportsOverflow) {
  KILN_REQUIRE_GPU();
  const Graph graph = parse_with_weights(
      "input %x: f32[1, 3, 9, 9]  input %w: f16[64, 3, 3, 3]  %half = narrowed cast(%x, dtype=f16)"
      "  %y = narrowed conv(%half, %w, " +
      window("f16") + ")" + channels_last("%y"));
  for (const double value : {1.0, 6e4, HUGE_VAL}) {
    const Tensor picture = Tensor::of(DType::F32, {1, 3, 9, 9}, std::vector(243, value));
    for (const GpuRun& run : run_every_candidate(*open_gpu(), graph, {picture})) {
      EXPECT_EQ(run.fault, value == 6e4 ? Fault::Overflow : Fault::None) << run.kernels;
    }
  }
}

}  // namespace
}  // namespace kiln::test
