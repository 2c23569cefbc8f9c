#include "kiln/accuracy.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace kiln::test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr Measure kMeasures[] = {Measure::Relative, Measure::L0,   Measure::L1,
                                 Measure::L2,       Measure::LInf, Measure::Cosine};

Tensor row(const std::vector<double>& values) { return Tensor::of(DType::F32, {std::ssize(values)}, values); }

TEST(Accuracy, MeasuresFollowTheirDefinitions) {
  const double want[] = {std::sqrt(10.0) / 5, 0.5, 1, 2.5, 3, 1 - 25 / (5 * std::sqrt(35.0))};
  for (const Measure measure : kMeasures) {
    EXPECT_NEAR(loss(row({3, 4, 1, -3}), row({3, 4, 0, 0}), {measure}), want[static_cast<int>(measure)],
                1e-12)
        << name_of(measure);
    EXPECT_EQ(parse_measure(name_of(measure)), measure);
  }
  EXPECT_EQ(loss(row({10.9, 0.9}), row({10, 0}), {Measure::L0, 0.5, 0.05}), 0.5);
}

TEST(Accuracy, EveryMeasureAgreesOnTheEdges) {
  const struct {
    std::vector<double> got, want;
    double loss;
  } cases[] = {
      {{}, {}, 0},          {{0, 0}, {0, 0}, 0}, {{-kInf, 1}, {-kInf, 1}, 0}, {{NAN, 1}, {1, 1}, kInf},
      {{NAN}, {NAN}, kInf}, {{kInf}, {1}, kInf}, {{1}, {kInf}, kInf},         {{kInf}, {-kInf}, kInf},
      {{1, 1}, {1}, kInf}};
  for (const auto& c : cases) {
    for (const Measure measure : kMeasures) {
      EXPECT_EQ(loss(row(c.got), row(c.want), {measure}), c.loss) << &c - cases << name_of(measure);
    }
  }
}

TEST(Accuracy, SeesTheLastElementOfLargeIntegerTensors) {
  std::vector<std::int64_t> values(100'000, std::int64_t{1} << 60);
  const Tensor want = Tensor::of_integers(DType::I64, {100'000}, values);
  ++values.back();
  EXPECT_EQ(loss(Tensor::of_integers(DType::I64, {100'000}, values), want, {Measure::LInf}), 1);
}

}  // namespace
}  // namespace kiln::test
