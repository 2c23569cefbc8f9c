#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kPictures{{{"m", 0}, {"n", 3}},
                                   {{"m", 1}, {"n", 1}},
                                   {{"m", 2}, {"n", 5}},
                                   {{"m", 37}, {"n", 13}},
                                   {{"m", 9}, {"n", 48}}};

const std::vector<Case> kEnlargements{
    {"input %x: f32[2, 3, m, n] output resize(%x, shape=[2, 3, 2*m, 3*n], numerators=[1, 1, 2, 3], "
     "denominators=[1, 1, 1, 1], mode=linear, coordinates=align_corners)",
     "blend",
     kPictures,
     {1e-5, 1e-5}},
    {"input %x: f16[1, 3, m, n] output resize(%x, shape=[1, 3, 2*m, 2*n], numerators=[1, 1, 2, 2], "
     "denominators=[1, 1, 1, 1], mode=cubic, cubic_a=-0.75, coordinates=half_pixel)",
     "blend", kPictures, kHalfTolerance},
    // Channels last, with work before and after.
    {"input %x: f16[2, m, n, 16] input %y: f16[2, 5*m, 2*n, 16] output add(%y, transpose(resize("
     "transpose(neg(%x), perm=[0, 3, 1, 2]), shape=[2, 16, 5*m, 2*n], numerators=[1, 1, 5, 2], "
     "denominators=[1, 1, 1, 1], mode=linear, coordinates=align_corners), perm=[0, 2, 3, 1]))",
     "blend", kPictures, kHalfTolerance},
    {"input %x: f32[1, 2, 19, 20] output resize(%x, shape=[1, 2, 20, 7], numerators=[1, 1, 20, 7], "
     "denominators=[1, 1, 19, 20], mode=cubic, cubic_a=-0.5, coordinates=asymmetric, exclude_outside=1)",
     "blend",
     {{}},
     {1e-5, 1e-5}},
    {"input %x: f16[1, 3, m, n] output transpose(resize(%x, shape=[1, 3, 3*m, 2*n], numerators=[1, 1, 3, 2], "
     "denominators=[1, 1, 1, 1], mode=cubic, cubic_a=-0.75, coordinates=align_corners), perm=[0, 2, 3, 1])",
     "blend", kPictures, kHalfTolerance},
    // The columns stay as they are.
    {"input %x: f32[1, 1, 3, 9] output resize(%x, shape=[1, 1, 100, 9], numerators=[1, 1, 100, 1], "
     "denominators=[1, 1, 3, 1], mode=linear, coordinates=pytorch_half_pixel)",
     "blend",
     {{}},
     {1e-5, 1e-5}},
};
KILN_CUDA_TABLE(CudaBlendRows, kEnlargements)

}  // namespace
}  // namespace kiln::test
