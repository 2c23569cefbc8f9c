#include "compiler/agreement.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/tensors.h"

namespace kiln::test {
namespace {

TEST(Agreement, AllowsRoundingAndNothingElse) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const struct {
    std::string_view name;
    DType dtype;
    int changed;  ///< of 4000 elements
    double expected, got;
    bool agrees;
  } cases[] = {
      {"the last places of f32", DType::F32, 4000, 1, 1.00001, true},
      {"a percent in f32", DType::F32, 4000, 1, 1.01, false},
      {"a percent in f16", DType::F16, 4000, 1, 1.01, true},
      {"a tenth in f16", DType::F16, 4000, 1, 1.1, false},
      {"cancellation beside larger values", DType::F16, 100, 1e-4, -1e-4, true},
      {"a stray threshold", DType::F32, 2, 0, 1, true},
      {"a wrong row", DType::F32, 40, 0, 1, false},
      {"NaN in both", DType::F32, 400, NAN, NAN, true},
      {"NaN in one", DType::F32, 400, 1, NAN, false},
      {"infinity in both", DType::F32, 400, kInfinity, kInfinity, true},
      {"infinity in one", DType::F32, 400, kInfinity, 1, false},
      {"one integer of exact work", DType::I32, 1, 2, 3, false},
  };
  for (const auto& [name, dtype, changed, expected, got, agrees] : cases) {
    const auto with = [&](double value) {
      std::vector<double> values = random_tensor(dtype, {4000}, 1).to_doubles();
      std::fill_n(values.begin(), changed, value);
      return Tensor::of(dtype, {4000}, values);
    };
    EXPECT_EQ(compiler::compare_results({}, with(got), with(expected)).objection.empty(), agrees) << name;
  }
}

}  // namespace
}  // namespace kiln::test
