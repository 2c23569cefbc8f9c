// The activations that go by name, alone or inside a recurrent layer.
#include <algorithm>
#include <cctype>

#include "ir/layer_ops.h"

namespace kiln {

Value activate(Builder& b, std::string_view name, Value x, std::optional<double> alpha,
               std::optional<double> beta) {
  const auto is = [&](std::string_view other) {
    const auto lower = [](unsigned char c) { return std::tolower(c); };
    return std::ranges::equal(name, other, {}, lower, lower);
  };
  if (is("Relu")) return b.max(x, 0);
  if (is("Sigmoid")) return b.sigmoid(x);
  if (is("Tanh")) return b.tanh(x);
  if (is("Softplus")) return b.softplus(x);
  if (is("Softsign")) return b.div(x, b.add(b.abs(x), 1));
  if (is("LeakyRelu")) return b.select(b.less(x, 0), b.mul(x, alpha.value_or(0.01F)), x);
  if (is("ThresholdedRelu")) return b.select(b.less(alpha.value_or(1), x), x, 0);
  if (is("Elu")) return b.select(b.less(x, 0), b.mul(b.sub(b.exp(x), 1), alpha.value_or(1)), x);
  if (is("HardSigmoid")) return b.clamp(b.add(b.mul(x, alpha.value_or(0.2F)), beta.value_or(0.5)), 0, 1);
  if (is("Affine")) return b.add(b.mul(x, alpha.value_or(1)), beta.value_or(0));
  if (is("ScaledTanh")) return b.mul(b.tanh(b.mul(x, beta.value_or(1))), alpha.value_or(1));
  fail("'{}' is not an activation", name);
}

}  // namespace kiln
