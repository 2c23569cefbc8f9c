#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kOnce{{}};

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
};
KILN_CUDA_TABLE(Attention, kAttention)

}  // namespace
}  // namespace kiln::test
