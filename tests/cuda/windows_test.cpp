// Pooling, depthwise convolution, and products without tensor cores.
#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kImages{{{"h", 1}, {"w", 1}}, {{"h", 5}, {"w", 17}}, {{"h", 14}, {"w", 14}}};
const std::vector<Sizes> kProducts{{{"m", 3}, {"k", 0}, {"n", 2}},
                                   {{"m", 1}, {"k", 1}, {"n", 1}},
                                   {{"m", 65}, {"k", 17}, {"n", 129}},
                                   {{"m", 68}, {"k", 40}, {"n", 72}}};
constexpr Tolerance kSum{1e-4, 1e-5};

std::string window(int stride, int dilation, int padding) {
  return fmt::format("strides=[{0}, {0}], dilations=[{1}, {1}], before=[{2}, {2}], after=[{2}, {2}]", stride,
                     dilation, padding);
}

const std::vector<Case> kWindows{
    {"input %x: f16[2, 16, h, w] output pool(%x, kind=max, taps=[3, 3], " + window(2, 1, 1) + ")", "pool",
     kImages},
    {"input %x: f16[2, h, w, 16] output pool(transpose(%x, perm=[0, 3, 1, 2]), kind=max, taps=[3, 3], " +
         window(2, 1, 1) + ")",
     "pool 1x8", kImages},
    // The last vector of channels is partly empty.
    {"input %x: f16[2, 27, h, w] input %w: f16[27, 1, 3, 3] output conv(%x, %w, groups=27, dtype=f16, " +
         window(1, 1, 1) + ")",
     "depthwise 2x8", kImages, kHalfTolerance},
    {"input %x: f32[1, 12, 9, 9] output neg(pool(%x, kind=mean, taps=[2, 2], " + window(2, 1, 0) + "))",
     "pool"},
    // The second pool computes its operand, which must not change the padding.
    {"input %x: f16[1, 16, h, w] input %w: f16[16, 1, 1] %y = pool(%x, kind=max, taps=[1, 1], " +
         window(1, 1, 0) + ") output %y output pool(max(add(%y, %w), 0), kind=mean, taps=[3, 3], " +
         window(2, 1, 1) + ")",
     "pool", kImages, kHalfTolerance},
    {"input %x: i8[1, 3, h, w] output pool(%x, kind=max, taps=[3, 3], " + window(1, 2, 2) + ")", "pool",
     kImages},
    {"input %x: f32[1, 9, 13, 13] output pool(%x, kind=max, taps=[9, 9], " + window(1, 1, 4) + ")", "pool"},
    {"input %x: f32[2, 2, 40] output pool(%x, kind=mean, taps=[5], strides=[3], dilations=[1], before=[1], "
     "after=[2])",
     "pool"},
    {"input %x: f32[1, 2, 4, 5, 6] output pool(%x, kind=max, taps=[2, 2, 3], strides=[1, 2, 1], "
     "dilations=[1, 1, 1],"
     " before=[1, 0, 1], after=[0, 1, 1])",
     "reduce"},
    {"input %x: f16[2, 24, 14, 14] input %w: f16[24, 1, 3, 3] input %w2: f16[24, 1, 1] %y = add(conv(%x, %w, "
     "groups=24, dtype=f16, " +
         window(1, 1, 1) + "), %w2) output mul(%y, sigmoid(%y))",
     "depthwise",
     {{}},
     kHalfTolerance},
    {"input %x: f32[1, 144, h, w] input %w: f32[144, 1, 5, 5] output conv(%x, %w, groups=144, dtype=f32, " +
         window(2, 1, 2) + ")",
     "depthwise",
     {{{"h", 1}, {"w", 1}}, {{"h", 6}, {"w", 5}}},
     kSum},
    {"input %x: f32[1, 10, 9, 9] input %w: f32[10, 1, 7, 7] output conv(%x, %w, groups=10, dtype=f32, " +
         window(1, 2, 6) + ")",
     "depthwise",
     {{}},
     kSum},
    // Many groups of four go to the tensor cores.
    {"input %x: f16[2, 64, 9, 7] input %w: f16[64, 4, 3, 3] output conv(%x, %w, groups=16, dtype=f16, "
     "strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1])",
     "wgmma",
     {{}},
     kHalfTolerance},
    {"input %x: f32[1, 8, 6, 3] input %w: f32[16, 4, 3, 3] output conv(%x, %w, groups=2, dtype=f32, " +
         window(1, 1, 1) + ")",
     "depthwise",
     {{}},
     kSum},
    {"input %x: f64[2, 3, 30] input %f: f64[6, 1, 4] output conv(%x, %f, groups=3, dtype=f64, strides=[1], "
     "dilations=[1], before=[3], after=[0])",
     "depthwise"},
};
KILN_CUDA_TABLE(CudaWindows, kWindows)

std::string depthwise(std::string_view type, int channels, int taps, int stride) {
  return fmt::format(
      "input %x: {0}[2, {1}, h, w] input %w: {0}[{1}, 1, {2}, {2}] input %w2: {0}[{1}, 1, 1]"
      " %y = add(conv(%x, %w, groups={1}, dtype={0}, {3}), %w2)",
      type, channels, taps, window(stride, 1, taps / 2));
}

const std::vector<Sizes> kTiles{{{"h", 1}, {"w", 1}}, {{"h", 35}, {"w", 6}}, {{"h", 9}, {"w", 34}}};
const std::vector<Case> kDepthwiseOnTensorCores{
    {depthwise("f16", 40, 5, 1) + " output mul(%y, sigmoid(%y))", "depthwise-mma", kTiles, kHalfTolerance},
    // Each block takes several tiles.
    {depthwise("f16", 2112, 3, 1) + " output %y", "depthwise-mma", {{{"h", 130}, {"w", 2}}}, kHalfTolerance},
    {depthwise("f16", 48, 5, 2) + " output %y", "depthwise-mma", kTiles, kHalfTolerance},
    {depthwise("f16", 16, 7, 1) + " output add(%y, %x)", "depthwise-mma", kTiles, kHalfTolerance},
    {depthwise("bf16", 8, 3, 2) + " output %y", "depthwise-mma", kTiles, {1e-4, 0, 2e-2}},
};
TEST(CudaDepthwise, Compiles) { expect_compiles(kDepthwiseOnTensorCores); }
TEST(CudaDepthwise, Runs) { expect_agreement(kDepthwiseOnTensorCores); }

const std::vector<Case> kPlainProducts{
    {"input %a: f32[m, k] input %b: f32[k, n] output matmul(%a, %b, dtype=f32)", "plain", kProducts, kSum},
    {"input %a: f32[2, 33, 70] input %b: f32[2, 9, 33] output transpose(max(matmul(transpose(%a, perm=[0, 2, "
     "1]),"
     " transpose(%b, perm=[0, 2, 1]), dtype=f32), 0), perm=[0, 2, 1])",
     "plain",
     {{}},
     kSum},
    {"input %a: f32[1100, 20] input %w: f32[20, 1030] input %w2: f32[1030] output add(matmul(%a, %w, "
     "dtype=f32), %w2)",
     "plain 128x128",
     {{}},
     kSum},
    {"input %a: f32[9000, 9] input %w: f32[9, 10] output matmul(%a, %w, dtype=f32)",
     "plain 128x64",
     {{}},
     kSum},
    {"input %a: f32[1, 700] input %w: f32[700, 100] output matmul(%a, %w, dtype=f32)",
     "plain reduce",
     {{}},
     kSum},
    {"input %a: i8[20, 50] input %b: i8[50, 30] output matmul(%a, %b, dtype=i32)", "plain"},
    {"input %a: f64[20, 50] input %b: f64[50, 30] output matmul(%a, %b, dtype=f64)",
     "plain",
     {{}},
     {1e-13, 0}},
    {"input %x: f32[2, 3, h, w] input %w: f32[10, 3, 3, 3] output conv(%x, %w, groups=1, dtype=f32, " +
         window(2, 1, 1) + ")",
     "plain", kImages, kSum},
    {"input %x: f32[1, 16, 9, 9] input %f: f32[12, 8, 3, 3] output conv(%x, %f, groups=2, dtype=f32, " +
         window(1, 2, 2) + ")",
     "plain",
     {{}},
     kSum},
    {"input %x: f32[1, 5, 4, 5, 6] input %w: f32[7, 5, 2, 3, 1] output conv(%x, %w, groups=1, dtype=f32, "
     "strides=[1, 2, 1],"
     " dilations=[1, 1, 1], before=[1, 0, 0], after=[0, 1, 0])",
     "plain",
     {{}},
     kSum},
    {"input %x: f32[1, 8, 5, 6] input %w: f32[8, 4, 4, 4] output conv_transpose(%x, %w, groups=1, "
     "dtype=f32, " +
         window(2, 1, 1) + ")",
     "plain",
     {{}},
     kSum},
};
KILN_CUDA_TABLE(CudaPlainProducts, kPlainProducts)

}  // namespace
}  // namespace kiln::test
