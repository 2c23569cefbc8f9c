// Shapes at the limits of grids and of TMA, and sizes far from those that candidates were proposed for.
#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kOnce{{}};
/// More than a grid has along y or z.
const std::vector<Sizes> kBeyondGrid{{{"n", 66000}}, {{"n", 2}}};

std::string conv(std::string_view x, std::string_view w, int stride, int dilation, int padding) {
  return fmt::format(
      "input %x: f16[{0}] input %w: f16[{1}] output conv(%x, %w, groups=1, dtype=f16, strides=[{2}, {2}],"
      " dilations=[{3}, {3}], before=[{4}, {4}], after=[{4}, {4}])",
      x, w, stride, dilation, padding);
}

const std::vector<Case> kLimits{
    // An im2col map's greatest step and farthest corners, and then one more.
    {conv("2, 8, 5, 70", "8, 8, 3, 3", 8, 63, 127), "wgmma", kOnce, kHalfTolerance},
    {conv("2, 8, 5, 70", "8, 8, 3, 3", 9, 64, 128), "mma", kOnce, kHalfTolerance},
    // Coordinates beyond 16 bits.
    {conv("1, 8, 1, n", "2, 8, 1, 2", 1, 1, 0), "strip", kBeyondGrid, kHalfTolerance},
    {conv("n, 8, 1, 2", "2, 8, 1, 2", 1, 1, 0), "strip", kBeyondGrid, kHalfTolerance},
    {"input %a: f16[n, 8] input %w: f16[8, 3] output matmul(%a, %w, dtype=f16)", "few-rows", kBeyondGrid,
     kHalfTolerance},
    {"input %q: f16[n, 1, 1, 8] input %k: f16[n, 1, 2, 8] output attention(%q, %k, %k, scale=0.5)",
     "attention-wgmma", kBeyondGrid, kHalfTolerance},
    // The largest heads.
    {"input %q: f16[1, 2, 70, 256] input %k: f16[1, 1, n, 256] output attention(%q, %k, %k, scale=0.125)",
     "attention-",
     {{{"n", 1}}, {{"n", 75}}},
     kHalfTolerance},
    // Whether an operand is broadcast is known only while running.
    {"input %a: f16[p, 20, 24] input %b: f16[q, 24, 40] output matmul("
     "broadcast(%a, shape=[broadcast(p, q), 20, 24]), "
     "broadcast(%b, shape=[broadcast(p, q), 24, 40]), dtype=f16)",
     "wgmma",
     {{{"p", 1}, {"q", 3}}, {{"p", 3}, {"q", 1}}, {{"p", 2}, {"q", 2}}},
     kHalfTolerance},
    // Tiles whose depth a cluster shares, and far more of them than the device holds at once.
    {"input %a: f16[m, 1024] input %w: f16[1024, 8] output matmul(%a, %w, dtype=f16)",
     "wgmma",
     {{{"m", 5000}}, {{"m", 1}}},
     kHalfTolerance},
};
KILN_CUDA_TABLE(CudaLimits, kLimits)

}  // namespace
}  // namespace kiln::test
