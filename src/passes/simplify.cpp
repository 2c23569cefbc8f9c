#include "passes/passes.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

Rules joined(std::initializer_list<Rules> lists) {
  Rules all;
  for (const Rules& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

Graph simplify(const Graph& graph) {
  const Rules canonical = joined({constant_rules(), view_rules(), arithmetic_rules()});
  // Recognition comes before scales move into weights, where it could no longer see them.
  const Graph recognised = rewrite(graph, joined({canonical, activation_rules(), attention_rules()}));
  Graph folded = rewrite(recognised, joined({canonical, product_rules()}));
  return merge_products(
      move_views_into_weights(compute_only_read_rows(std::move(folded), canonical), canonical));
}

}  // namespace kiln::passes
