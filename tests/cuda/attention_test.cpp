#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kOnce{{}};

/// Queries, of which the last sees all n keys, under a mask made of %ahead: how far a key is past its query.
std::string masked(int batch, std::string_view bias) {
  return fmt::format(
      "input %q: f16[{0}, 2, 260, 16] input %k: f16[{0}, 1, n, 16] input %keep: bool[{0}, 1, 1, n]"
      " %behind = sub(iota(shape=[{0}, 1, 260, n], axis=2), iota(shape=[{0}, 1, 260, n], axis=3))"
      " %ahead = sub(neg(%behind), dims(shape=[], values=[n-260]))"
      " output attention(%q, %k, %k, broadcast({1}, shape=[{0}, 2, 260, n]), scale=0.5)",
      batch, bias);
}

const std::vector<Case> kAttention{
    // The last tile of keys is shorter than the others.
    {"input %q: f16[1, 2, 70, 64] input %k: f16[1, 2, 133, 64] input %v: f16[1, 2, 133, 64] output "
     "attention(%q, %k, %v, scale=1.0)",
     "attention-wgmma", kOnce, kHalfTolerance},
    // Straight from a merged projection.
    {"input %x: f16[2, n, 6, 64] %h = transpose(%x, perm=[0, 2, 1, 3])"
     " %q = slice(%h, starts=[0, 0, 0, 0], steps=[1, 1, 1, 1], shape=[2, 2, n, 64])"
     " %k = slice(%h, starts=[0, 2, 0, 0], steps=[1, 1, 1, 1], shape=[2, 2, n, 64])"
     " %v = slice(%h, starts=[0, 4, 0, 0], steps=[1, 1, 1, 1], shape=[2, 2, n, 64])"
     " output transpose(attention(%q, %k, %v, scale=1.0), perm=[0, 2, 1, 3])",
     "attention-wgmma",
     {{{"n", 1}}, {{"n", 16}}, {{"n", 137}}},
     kHalfTolerance},
    // Decoding with grouped queries, where some rows have every key masked by a finite amount.
    {"input %q: f16[2, 6, 1, 128] input %k: f16[2, 2, n, 128] input %v: f16[2, 2, n, 80] input %keep: "
     "bool[2, 6, 1, n]"
     " output attention(%q, %k, %v, select(%keep, f32[]{0}, f32[]{-3.4e38}), scale=0.25)",
     "attention-mma",
     {{{"n", 1}}, {{"n", 2}}, {{"n", 301}}},
     kHalfTolerance},
    {"input %q: bf16[1, 2, 70, 36] input %k: bf16[1, 2, n, 36] input %v: bf16[1, 2, n, 20] input %keep: "
     "bool[1, 1, 70, n]"
     " %bias = broadcast(select(%keep, f32[]{0}, f32[]{-inf}), shape=[1, 2, 70, n])"
     " output attention(%q, %k, %v, %bias, scale=0.5, zero_masked_rows=1)",
     "attention-wgmma",
     {{{"n", 2}}, {{"n", 49}}},
     {1e-4, 0, 2e-2}},
    // Without the flag, such rows are NaN.
    {"input %q: f32[1, 2, 33, 40] input %k: f32[1, 1, n, 40] input %v: f32[1, 1, n, 40] input %keep: bool[1, "
     "2, 33, n]"
     " input %bias: f32[1, 2, 33, n] output attention(%q, %k, %v, select(%keep, %bias, f32[]{-inf}), "
     "scale=0.5, tf32=1)",
     "attention-mma",
     {{{"n", 2}}, {{"n", 90}}},
     {1e-4, 0, 2e-3}},
    {"input %q: f16[3, 1, 64, 32] input %k: f16[3, 1, 64, 32] input %mask: f16[3, 1, 1, 64]"
     " output attention(%q, %k, %k, broadcast(%mask, shape=[3, 1, 64, 64]), scale=0.5)",
     "attention-wgmma", kOnce, kHalfTolerance},
    // Relative positions from a table, beside a mask. The table's part gets a map.
    {"input %q: f16[2, 3, 70, 16] input %w: f32[3, 9] input %mask: f32[2, 1, 1, 70]"
     " %apart = sub(iota(shape=[1, 3, 70, 70], axis=2), iota(shape=[1, 3, 70, 70], axis=3))"
     " %table = gather(%w, iota(shape=[1, 3, 70, 70], axis=1), min(abs(%apart), 8))"
     " output attention(%q, %q, %q, add(broadcast(%table, shape=[2, 3, 70, 70]), broadcast(%mask, shape=[2, "
     "3, "
     "70, 70])), scale=0.5)",
     "map", kOnce, kHalfTolerance},
    // Heads of 10, for which the projection gets further columns.
    {"input %x: f16[40, 16] input %w: f16[16, 60] input %wb: f16[60] %y = mul(add(matmul(%x, %w, dtype=f16), "
     "%wb), 0.25)"
     " %h = transpose(reshape(%y, shape=[2, 20, 6, 10]), perm=[0, 2, 1, 3])"
     " %q = slice(%h, starts=[0, 0, 0, 0], steps=[1, 1, 1, 1], shape=[2, 3, 20, 10])"
     " %k = slice(%h, starts=[0, 3, 0, 0], steps=[1, 1, 1, 1], shape=[2, 3, 20, 10])"
     " output attention(%q, %k, %k, scale=0.5)",
     "attention-mma", kOnce, kHalfTolerance},
    // Grouped queries, with heads of 96 and 128.
    {"input %q: f16[1, 4, 130, 128] input %k: f16[1, 2, 75, 128] input %v: f16[1, 2, 75, 96]"
     " output attention(%q, %k, %v, scale=0.25)",
     "attention-wgmma", kOnce, kHalfTolerance},
    // One token against a long cache.
    {"input %q: f16[1, 4, 1, 64] input %k: f16[1, 2, n, 64] input %v: f16[1, 2, n, 36] input %keep: bool[1, "
     "1, 1, n]"
     " %bias = broadcast(select(%keep, f32[]{0}, f32[]{-inf}), shape=[1, 4, 1, n])"
     " output attention(%q, %k, %v, %bias, scale=0.5, zero_masked_rows=1)",
     "attention-mma-16x4x32-parts",
     {{{"n", 1}}, {{"n", 300}}, {{"n", 2500}}},
     kHalfTolerance},
    // Causal. With fewer keys than queries, the first rows are masked throughout.
    {masked(1, "select(less(%ahead, 1), f32[]{0}, f32[]{-3.4e38})"),
     "attention-wgmma-64x64-b3-spans",
     {{{"n", 100}}, {{"n", 531}}},
     kHalfTolerance},
    {masked(1, "select(less(%ahead, 1), f16[]{0}, f16[]{-65504})"),
     "attention-wgmma-64x64-b3-spans",
     {{{"n", 600}}},
     kHalfTolerance},
    // A sliding window, with some keys marked down in each sequence.
    {masked(2, "select(less(abs(add(%ahead, 70)), 71), select(%keep, f32[]{0}, f32[]{-2}), f32[]{-inf})"),
     "attention-wgmma-64x64-b3-spans",
     {{{"n", 512}}},
     kHalfTolerance},
};
KILN_CUDA_TABLE(Attention, kAttention)

}  // namespace
}  // namespace kiln::test
