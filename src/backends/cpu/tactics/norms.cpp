// Softmax and normalisation, of rows that fill vectors and fit the cache. Reductions do better with others.
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/tactics/rows.h"

namespace kiln::cpu {
namespace {

constexpr i64 kLongestNormalizedRow = 16384;

RowOp softmax_op(const Node& node) {
  return {{node.attrs.integer("axis")}, 1, [](void* results, const void* values, i64 rows, i64 length, i64) {
            simd::softmax(static_cast<f32*>(results), static_cast<const f32*>(values), length, rows, length);
          }};
}

RowOp normalize_op(const Node& node) {
  const auto epsilon = static_cast<f32>(node.attrs.real("epsilon"));
  return {node.attrs.integers("axes"), 0.3,
          [epsilon, center = node.attrs.flag("center")](void* results, const void* values, i64 rows,
                                                        i64 length, i64) {
            simd::normalize(static_cast<f32*>(results), static_cast<const f32*>(values), rows, length,
                            epsilon, center);
          }};
}

bool takes_softmax(const Node& node) {
  return computes_in_f32(node) &&
         node.inputs[0].dim(node.attrs.integer("axis")).bounds().high >= kShortestRow;
}

bool takes_normalize(const Node& node) {
  Dim length = 1;
  for (const i64 axis : node.attrs.integers("axes")) length *= node.inputs[0].dim(axis);
  return computes_in_f32(node) && length.bounds().high >= kShortestRow &&
         length.bounds().high <= kLongestNormalizedRow;
}

}  // namespace

const Tactic kSoftmaxTactic{.takes = takes_softmax, .choose = [](const Region&, const Bindings&) {
                              return row_choice<softmax_op>("softmax");
                            }};

const Tactic kNormalizeTactic{
    .takes = takes_normalize,
    // The bias and residual before it then go to the product that they follow, where they cost nothing.
    .need = [](const Node& node, int) { return any_array(node.inputs[0]); },
    .choose = [](const Region&, const Bindings&) { return row_choice<normalize_op>("normalize"); }};

}  // namespace kiln::cpu
