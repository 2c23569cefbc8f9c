// Linear and cubic resizing after a convolution.
#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kImages{{{"n", 0}, {"h", 4}, {"w", 4}},
                                 {{"n", 1}, {"h", 2}, {"w", 2}},
                                 {{"n", 3}, {"h", 7}, {"w", 3}},
                                 {{"n", 2}, {"h", 9}, {"w", 150}}};

/// %y is a resized result of a convolution.
std::string resized(int channels, std::string_view how, std::string_view rest,
                    std::string_view type = "f32") {
  return fmt::format(
      "input %x: {3}[n, 5, h, w] input %w: {3}[{0}, 5, 1, 1] input %wq: {3}[5, {0}, 1, 1]"
      " %a = conv(%x, %w, groups=1, dtype={3}, strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 0])"
      " %y = resize(%a, {1}) {2}",
      channels, fmt::format(fmt::runtime(how), channels), rest, type);
}

constexpr std::string_view kDoubled =
    "shape=[n, {}, 2 * h, 2 * w], numerators=[1, 1, 2, 2], denominators=[1, 1, 1, 1], mode=linear,"
    " coordinates=half_pixel";
constexpr std::string_view kIntoPlanes = "output %y";
constexpr std::string_view kIntoConvolution =
    "output conv(max(%y, 0), %wq, groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[0, 0],"
    " after=[0, 0])";

TEST(CpuResize, ModesAndScales) {
  for (const std::string_view how : std::initializer_list<std::string_view>{
           kDoubled,
           "shape=[n, {}, 40 * h, 3 * w], numerators=[1, 1, 40, 3], denominators=[1, 1, 1, 1], mode=linear,"
           " coordinates=asymmetric",
           "shape=[n, {}, 5, 31], numerators=[1, 1, 5, 31], denominators=[1, 1, h, w], mode=linear,"
           " coordinates=align_corners",
           "shape=[n, {}, 3 * h, div(w, 2)], numerators=[1, 1, 3, 1], denominators=[1, 1, 1, 2], mode=cubic,"
           " cubic_a=-0.75, coordinates=half_pixel, exclude_outside=1",
       }) {
    for (const std::string_view rest : {kIntoPlanes, kIntoConvolution})
      expect_agreement({{resized(3, how, rest), "interpolate", kImages, {1e-4, 1e-4}}});
  }
}

TEST(CpuResize, ChannelsAndEpilogues) {
  for (const int channels : {16, 37}) {
    for (const std::string_view rest : std::initializer_list<std::string_view>{
             kIntoPlanes, kIntoConvolution, "output sigmoid(%y)", "output transpose(%y, perm=[0, 2, 3, 1])",
             "output concat(%y, tanh(%y), axis=1)"}) {
      expect_agreement({{resized(channels, kDoubled, rest), "interpolate", kImages, {1e-4, 1e-5}}});
    }
  }
}

TEST(CpuResize, NarrowPlanes) {
  expect_agreement({{resized(37, kDoubled, kIntoPlanes), "interpolate", {kImages[3], kImages[2]}}});
}

TEST(CpuResize, Halves) {
  const Case halves{resized(5, kDoubled, kIntoPlanes, "f16"), "interpolate", kImages, kHalfTolerance};
  expect_agreement({halves});
  expect_agreement({halves}, {{"emulate-narrow", "1"}});
}

TEST(CpuResize, OtherFormsKeepTheirDefinitions) {
  for (const std::string_view how : {
           "shape=[n, {}, h, 2 * w], numerators=[1, 1, 1, 2], denominators=[1, 1, 1, 1], mode=linear,"
           " coordinates=half_pixel",
           "shape=[n, {}, div(h, 2), div(w, 2)], numerators=[1, 1, 1, 1], denominators=[1, 1, 2, 2], "
           "mode=linear,"
           " coordinates=half_pixel, antialias=1",
       }) {
    expect_agreement({{resized(5, how, kIntoPlanes), "", kImages}});
  }
}

}  // namespace
}  // namespace kiln::test
