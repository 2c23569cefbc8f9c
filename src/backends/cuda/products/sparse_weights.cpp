// Regions that differ only in their weights share a kernel, so the pattern is recorded on the node.
#include <algorithm>

#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/packing.h"
#include "passes/constants.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

/// Whether no more than two of every four neighbours along an axis are nonzero. The axis
/// has `length` elements, which lie `stride` apart.
bool fits_pattern(const Tensor& weights, i64 length, i64 stride) {
  const u32 magnitude = magnitude_mask(weights.dtype());
  const auto check = [&](const auto* elements) {
    for (i64 line = 0; line < weights.size(); line += length * stride) {
      for (i64 first = 0; first < length; first += 4) {
        for (i64 i = line; i < line + stride; ++i) {
          int nonzeros = 0;
          for (i64 k = first; k < std::min(first + 4, length); ++k)
            nonzeros += (elements[i + k * stride] & magnitude) != 0 ? 1 : 0;
          if (nonzeros > 2) return false;
        }
      }
    }
    return true;
  };
  return bytes_of(weights.dtype()) == 1 ? check(static_cast<const u8*>(weights.data()))
                                        : check(static_cast<const u16*>(weights.data()));
}

/// Spares dense weights the copy that their views would take.
bool has_many_zeros(const Tensor& stored) {
  constexpr i64 kSample = 1 << 16;
  const std::vector<double> values =
      Tensor(stored.dtype(), {std::min(stored.size(), kSample)}, stored.storage()).to_doubles();
  return 4 * std::ranges::count(values, 0.0) >= std::ssize(values);
}

}  // namespace

std::optional<Value> mark_sparse(passes::Rewriter& rw, const Node& node, const Target& target) {
  const bool is_conv = node.is(ops::kConv);
  if ((!is_conv && !node.is(ops::kMatmul)) || !target.has_async_copy() || !runs_on_tensor_cores(node, target))
    return std::nullopt;
  const Value w = node.inputs[1];
  const Node* source = passes::viewed(w).made_by(ops::kConstant);
  if (!source || bits_of(w.dtype()) > 16 || !rw.is_constant(w) || w.size() == 0 ||
      (!is_conv && w.rank() != 2) || !has_many_zeros(source->attrs.tensor("value")))
    return std::nullopt;
  // Groups that are multiplied together must each start at a multiple of four.
  const int axis = is_conv ? 1 : 0;
  if (is_conv && node.attrs.integer("groups") != 1 && w.dim(axis).value() % 4 != 0) return std::nullopt;
  const Tensor weights = passes::evaluate_constant(*w.node).at(0);
  if (!fits_pattern(weights, w.dim(axis).value(), product(std::span(w.shape()).subspan(axis + 1)).value()))
    return std::nullopt;
  return rw.emit(*node.op, node.inputs, node.attrs.with({"sparse", true})).result();
}

}  // namespace kiln::cuda
