#include "compiler/agreement.h"

#include <algorithm>
#include <cmath>

namespace kiln::compiler {
namespace {

// An epilogue may compare, round or divide, which turns a last-place difference into a large one now and
// then.
constexpr double kShareOfFloatOutliers = 0.001;
constexpr double kShareOfIntegerOutliers = 0.05;

double tolerance_of(DType dtype) {
  if (!is_float(dtype)) return 0;
  if (dtype == DType::BF16) return 0.05;
  return bits_of(dtype) >= 32 ? 1e-3 : bits_of(dtype) == 16 ? 0.01 : 0.25;
}

/// That of the coarsest floats that the anchor works on or that are stored. 0 if all the work is exact.
double tolerance_of(const Region& region, DType stored) {
  double tolerance = tolerance_of(stored);
  const auto include = [&](DType dtype) {
    // Operands of fewer than 16 bits are exact in any type that a kernel would compute in.
    tolerance =
        std::max(tolerance, tolerance_of(is_float(dtype) && bits_of(dtype) < 16 ? DType::F16 : dtype));
  };
  for (const Instruction& instruction : region.epilogue.code) include(instruction.dtype);
  if (region.anchor) {
    for (const Value operand : region.anchor->inputs) include(operand.dtype());
    if (region.anchor->attrs.flag("tf32")) include(DType::F16);
  }
  return tolerance;
}

bool is_unwritten(const Tensor& tensor, i64 element) {
  const std::size_t width = bytes_of(tensor.dtype());
  const std::span bytes(static_cast<const u8*>(tensor.data()) + element * width, width);
  return std::ranges::all_of(bytes, [](u8 byte) { return byte == kUnwrittenByte; });
}

std::vector<double> values_of(const Tensor& tensor) {
  // An unwritten byte is not a valid bool.
  return (tensor.dtype() == DType::Bool ? Tensor(DType::U8, tensor.shape(), tensor.storage()) : tensor)
      .to_doubles();
}

double root_mean_square(const std::vector<double>& values) {
  double sum = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    sum += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(sum / count);
}

}  // namespace

Agreement compare_results(const Region& region, const Tensor& got, const Tensor& expected) {
  const std::vector<double> values = values_of(got);
  const std::vector<double> wanted = values_of(expected);
  const bool floats = is_float(expected.dtype());
  // In other types, the unwritten pattern is also a number that a kernel may have meant.
  const bool can_tell_unwritten = floats && bits_of(expected.dtype()) >= 16;
  const double tolerance = tolerance_of(region, expected.dtype());
  const bool may_zero_padding = std::ranges::any_of(region.epilogue.code, &Instruction::owns_padding);
  const double scale = root_mean_square(wanted);

  std::vector<double> differences;
  i64 outliers = 0;
  i64 first_outlier = 0;
  for (i64 i = 0; i < wanted.size(); ++i) {
    if (is_unwritten(got, i) && is_unwritten(expected, i)) continue;
    const bool in_padding =
        is_unwritten(got, i) ? wanted[i] == 0 : is_unwritten(expected, i) && values[i] == 0;
    if (in_padding && may_zero_padding) continue;
    const bool same = values[i] == wanted[i] || (std::isnan(values[i]) && std::isnan(wanted[i]));
    if (!same && can_tell_unwritten && is_unwritten(got, i) != is_unwritten(expected, i)) {
      return {1, is_unwritten(got, i) ? "it leaves elements unwritten" : "it writes outside its result"};
    }
    const double difference = differences.emplace_back(same ? 0 : std::abs(values[i] - wanted[i]));
    const bool close =
        floats && std::isfinite(difference) && difference <= tolerance * (std::abs(wanted[i]) + scale);
    if (!same && !close && outliers++ == 0) first_outlier = i;
  }

  Agreement agreement{scale == 0 ? 0 : root_mean_square(differences) / scale};
  const double share = tolerance == 0 ? 0 : floats ? kShareOfFloatOutliers : kShareOfIntegerOutliers;
  if (static_cast<double>(outliers) > share * static_cast<double>(differences.size())) {
    agreement.objection =
        fmt::format("{} of {} sampled elements are wrong, the first being {:.6g} instead of {:.6g}", outliers,
                    differences.size(), values[first_outlier], wanted[first_outlier]);
  }
  return agreement;
}

}  // namespace kiln::compiler
