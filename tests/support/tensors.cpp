#include "support/tensors.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"

namespace kiln::test {
namespace {

testing::AssertionResult failure(const std::string& message) {
  return testing::AssertionFailure() << message;
}

template <class T, class Close>
testing::AssertionResult compare(const std::vector<T>& got, const std::vector<T>& wanted,
                                 const Close& close) {
  i64 wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] != wanted[i] && !close(got[i], wanted[i]) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return failure(fmt::format("{} of {} elements differ; element {} is {}, not {}", wrong, got.size(), first,
                             got[first], wanted[first]));
}

}  // namespace

Tensor random_tensor(DType dtype, const Extents& shape, u64 seed) {
  const Tensor tensor(DType::F64, shape);
  u64 state = hash_combine(seed, 1);
  for (double& value : tensor.elements<double>()) {
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    const double unit = static_cast<double>(state >> 11) * 0x1p-53;
    if (is_float(dtype)) {
      value = 2 * unit - 1;
    } else {
      value = std::floor(unit * (dtype == DType::Bool ? 2 : 9)) - (is_signed_integer(dtype) ? 4 : 0);
    }
  }
  return tensor.converted(dtype);
}

std::vector<Tensor> random_inputs(const Graph& graph, const Sizes& sizes, u64 seed) {
  Bindings bindings;
  std::vector<Tensor> inputs;
  for (const auto& [name, value] : graph.inputs()) {
    for (const Dim& dim : value.shape()) {
      for (const Dim& symbol : dim.symbols()) {
        const auto given = sizes.find(symbol.as_symbol()->name);
        const i64 usual = std::clamp<i64>(3, symbol.bounds().low, symbol.bounds().high);
        bindings.set(symbol, given == sizes.end() ? usual : given->second);
      }
    }
    inputs.push_back(
        random_tensor(value.dtype(), evaluate(value.shape(), bindings), hash_combine(seed, inputs.size())));
  }
  return inputs;
}

testing::AssertionResult tensors_match(const Tensor& got, const Tensor& wanted, Tolerance tolerance) {
  if (got.dtype() != wanted.dtype() || got.shape() != wanted.shape()) {
    return failure(
        fmt::format("it is {}{}, not {}{}", got.dtype(), got.shape(), wanted.dtype(), wanted.shape()));
  }
  if (!is_float(got.dtype())) {
    return compare(got.to_integers(), wanted.to_integers(), [](i64, i64) { return false; });
  }
  const std::vector<double> expected = wanted.to_doubles();
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  const double slack = tolerance.absolute + tolerance.of_largest * largest;
  return compare(got.to_doubles(), expected, [&](double a, double b) {
    if (!std::isfinite(b)) return std::isnan(a) && std::isnan(b);
    return std::abs(a - b) <= slack + tolerance.relative * std::abs(b);
  });
}

testing::AssertionResult tensors_match(const std::vector<Tensor>& got, const std::vector<Tensor>& wanted,
                                       Tolerance tolerance) {
  if (got.size() != wanted.size())
    return failure(fmt::format("{} outputs, not {}", got.size(), wanted.size()));
  for (std::size_t i = 0; i < got.size(); ++i) {
    const testing::AssertionResult result = tensors_match(got[i], wanted[i], tolerance);
    if (!result) return failure(fmt::format("output {}: {}", i, result.message()));
  }
  return testing::AssertionSuccess();
}

}  // namespace kiln::test
