// Regions without an anchor, and so the code generator.
#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kLengths{{{"n", 0}}, {{"n", 1}}, {{"n", 2049}}, {{"n", 4096}}};
const std::vector<Sizes> kMatrices{{{"m", 0}, {"n", 3}},
                                   {{"m", 1}, {"n", 1}},
                                   {{"m", 65}, {"n", 67}},
                                   {{"m", 3}, {"n", 260}},
                                   {{"m", 72}, {"n", 136}}};

const std::vector<Case> kArithmetic{
    {"input %x: f32[n] output add(add(gelu(%x), erf(%x)), add(sigmoid(%x), mul(tanh(%x), softplus(%x))))",
     "map", kLengths},
    {"input %x: f32[9] output add(add(sin(%x), cos(%x)), add(tan(%x), add(asin(%x), add(acos(%x), "
     "atan(%x)))))",
     "map"},
    {"input %x: f32[9] output add(add(sinh(%x), cosh(%x)), add(asinh(%x), add(acosh(add(%x, 2)), "
     "atanh(mul(%x, 0.9)))))",
     "map"},
    {"input %x: f64[9] %p = add(%x, 2) output div(add(pow(%p, %x), log(%p)), add(rsqrt(%p), mul(sqrt(%p), "
     "exp(%x))))",
     "map",
     {{}},
     {0, 1e-13}},
    {"input %x: f32[99] %y = mul(%x, 7) output add(add(floor(%y), ceil(%y)), add(round(%y), mul(sign(%y), "
     "rem(%y, 2))))",
     "map"},
    {"input %x: f16[n] output mul(mul(%x, 8), sigmoid(mul(%x, 8)))", "map", kLengths, kHalfTolerance},
    {"input %x: f16[n] output add(gelu(mul(%x, 8)), div(erf(mul(%x, 3)), add(exp(%x), abs(tanh(%x)))))",
     "map",
     {{{"n", 999}}},
     kHalfTolerance},
    {"input %x: bf16[n] input %y: bf16[n] output max(min(%x, %y), 0)", "map", kLengths, kExact},
    {"input %x: i8[n] input %y: i8[n] output add(mul(mul(%x, 100), div(%x, %y)), add(rem(%x, %y), pow(%x, "
     "%y)))",
     "map", kLengths},
    {"input %x: u64[33] input %y: u64[33] output bit_xor(shift_left(%x, mul(%y, 9)), bit_or(bit_not(%x), "
     "shift_right(%y, %x)))",
     "map"},
    {"input %x: i64[33] input %c: bool[33] output select(bit_and(%c, less(%x, 2)), abs(%x), neg(%x))", "map"},
    {"input %x: f32[n] output less_equal(%x, 0) output is_nan(sqrt(%x))", "map", kLengths},
    {"input %x: f32[99] output cast(mul(%x, 300), dtype=i8) output cast(mul(%x, 1e19), dtype=i64)", "map"},
    {"input %x: f32[99] output cast(cast(%x, dtype=f16), dtype=f32) output cast(%x, dtype=bf16)",
     "map",
     {{}},
     kExact},
    {"input %x: f32[99] output cast(%x, dtype=f8e4m3) output cast(cast(mul(%x, 6), dtype=f4e2m1), dtype=f16)",
     "map",
     {{}},
     kExact},
    {"input %x: i8[99] output cast(mul(%x, 3), dtype=i4) output bitcast(bitcast(cast(%x, dtype=i16), "
     "dtype=f16), dtype=u16)",
     "map"},
    {"input %x: f32[99] %y = div(mul(%x, 1e10), sqrt(%x)) output cast(%y, dtype=i32) output cast(%y, "
     "dtype=u32) output cast(%y, dtype=u64)"
     " output cast(mul(%x, 1e5), dtype=u16)",
     "map"},
    {"input %x: f32[] output add(%x, 1)", "map"},
    {"input %x: f32[m, n] output add(mul(iota(shape=[m, n], axis=0), 5000000000), iota(shape=[m, n], "
     "axis=1))",
     "map", kMatrices},
};
KILN_CUDA_TABLE(CudaArithmetic, kArithmetic)

const std::vector<Case> kViews{
    {"input %x: f16[m, n] input %r: f16[n] input %c: f16[m, 1] output mul(add(%x, %r), %c)", "map", kMatrices,
     kHalfTolerance},
    {"input %x: f32[m, 20] input %w: f32[20] output cast(add(%x, %w), dtype=f16)", "map", kMatrices, kExact},
    {"input %x: f32[m, n] output neg(transpose(%x, perm=[1, 0]))", "transposing map", kMatrices},
    {"input %x: f16[2, m, 5, n] input %y: f16[2, 5, n, m] output max(transpose(%x, perm=[0, 2, 3, 1]), %y)",
     "transposing map", kMatrices},
    {"input %x: u8[m, n, 3] output cast(transpose(%x, perm=[2, 0, 1]), dtype=f32)", "transposing map",
     kMatrices},
    {"input %x: i64[3, 50, 41] output transpose(%x, perm=[1, 2, 0])", "transposing map"},
    {"input %x: f16[m, n] output pad(%x, f16[]{7}, before=[1, 3], after=[2, 5])", "map", kMatrices},
    {"input %x: f16[m, n] output pad(%x, f16[]{0}, before=[0, 8], after=[0, 8])", "map", kMatrices},
    {"input %x: f16[m, 3] output pad(%x, f16[]{0}, before=[0, 0], after=[0, 5])", "map", kMatrices},
    {"input %x: f32[m, n] input %y: f32[m, 4] output concat(%x, %y, neg(%x), axis=1)", "map", kMatrices},
    {"input %x: f32[m, n] output slice(%x, starts=[0, n-1], steps=[2, -1], shape=[div(m+1, 2), n])", "map",
     kMatrices},
    {"input %x: f16[m, 2, 2, n] output reshape(transpose(%x, perm=[0, 1, 3, 2]), shape=[2*m, 2*n])", "map",
     kMatrices},
    {"input %x: f16[m, n] output reshape(broadcast(reshape(%x, shape=[m, n, 1]), shape=[m, n, 4]), shape=[m, "
     "4*n])",
     "map", kMatrices},
    {"input %x: f32[m, n] output pad(reshape(transpose(%x, perm=[1, 0]), shape=[m*n]), f32[]{1}, before=[5], "
     "after=[1])",
     "map", kMatrices},
    {"input %w: f16[9, 24] input %i: u8[m, 1] output gather(%w, broadcast(cast(%i, dtype=i64), shape=[m, "
     "24]), iota(shape=[m, 24], axis=1))",
     "map", kMatrices},
    {"input %x: f32[m, 9] input %i: u8[m, n] output gather(%x, iota(shape=[m, n], axis=0), cast(%i, "
     "dtype=i64))",
     "map", kMatrices},
    {"input %x: f32[9] input %j: u8[9] input %i: u8[n] output gather(%x, cast(gather(%j, cast(%i, "
     "dtype=i64)), dtype=i64))",
     "map", kLengths},
    // A warp of planes, of few channels and of many, and a concat that is stored channels-last.
    {"input %x: f16[3, 9] input %at: f32[1, n] output gather(%x, iota(shape=[3, n], axis=0), "
     "broadcast(min(max(cast(mul(%at, 12), dtype=i64), 0), 8), shape=[3, n]))",
     "pixel map", kLengths},
    {"input %x: f32[40, 9] input %i: u8[1, n] output gather(%x, iota(shape=[40, n], axis=0), "
     "broadcast(cast(%i, dtype=i64), shape=[40, n]))",
     "pixel map", kLengths},
    {"input %x: f16[3, n] input %y: f16[9, n] output transpose(concat(%x, neg(%y), axis=0), perm=[1, 0])",
     "pixel map", kLengths},
    {"input %x: f32[2, 3, m, n] output resize(%x, shape=[2, 3, 2*m, 3*n], numerators=[1, 1, 2, 3], "
     "denominators=[1, 1, 1, 1],"
     " mode=linear, coordinates=half_pixel)",
     "block map",
     {{{"m", 1}, {"n", 1}}, {{"m", 5}, {"n", 7}}, {{"m", 6}, {"n", 8}}}},
    {"input %x: f32[2, 9, 200] output resize(%x, shape=[2, 13, 80], numerators=[1, 3, 80], "
     "denominators=[1, 2, 200], mode=cubic, cubic_a=-0.75, coordinates=asymmetric)",
     "block map"},
    {"input %x: f32[2, 3, m, n] output resize(%x, shape=[2, 3, div(2*m, 3), 3*n], numerators=[1, 1, 2, 3], "
     "denominators=[1, 1, 3, 1], mode=linear, coordinates=align_corners)",
     "pixel map",
     {{{"m", 2}, {"n", 1}}, {{"m", 6}, {"n", 8}}}},
    {"input %x: f32[2, 5, 6, 7] input %g: f32[2, m, n, 2] output grid_sample(%x, mul(%g, 1.2), mode=linear, "
     "padding=zeros, coordinates=edges)",
     "pixel map",
     {{{"m", 1}, {"n", 1}}, {{"m", 9}, {"n", 8}}}},
    // The result's size is a polynomial of hundreds of terms.
    {"input %x: u8[a, b, c, d] input %y: u8[e, f, g, h] output pad(%x, u8[]{1}, before=[min(e, 2), min(f, "
     "2), min(g, 2), min(h, 2)],"
     " after=[e+div(a, 2)+1, f+div(b, 2)+1, g+div(c, 2)+1, h+div(d, 2)+1])",
     "map"},
    {"input %x: f16[1, 1100] input %y: f16[1100, 1] output max(%x, %y)", "map"},
};
KILN_CUDA_TABLE(CudaViews, kViews)

}  // namespace
}  // namespace kiln::test
