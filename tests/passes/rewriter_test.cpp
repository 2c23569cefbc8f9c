#include "passes/rewriter.h"

#include <gmock/gmock.h>

#include "passes/passes.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

using passes::Replacement;
using passes::Rewriter;

Replacement merge_unshared_tanhs(Rewriter& rw, const Node& node) {
  const Node* inner = node.is(ops::kTanh) ? node.inputs[0].made_by(ops::kTanh) : nullptr;
  return inner && rw.uses(inner->result()) == 1 ? rw.tanh(inner->inputs[0]) : Value();
}

TEST(Rewriter, CarriesOriginsAndCountsUses) {
  const Graph graph = passes::rewrite(parse_graph(R"(
      input %x: f32[2]
      %a = tanh(%x) from("a")
      output tanh(tanh(tanh(%a) from("b")) from("c")) from("d")
      output %a)"),
                                      {merge_unshared_tanhs});
  EXPECT_EQ(expressions_of(graph), "tanh(tanh(%x))\ntanh(%x)");
  EXPECT_EQ(graph.outputs()[0].value.node->origin, (Origin{"b", "c", "d"}));
  EXPECT_EQ(graph.outputs()[1].value.node->origin, Origin{"a"});
}

TEST(Rewriter, ReachesNestedGraphs) {
  const Graph graph = parse_graph(R"(
      input %c: bool[] input %x: f32[2]
      output if(%c, %x, shape0=[2], defines=[], then={input %a: f32[2] output tanh(tanh(%a))},
                else={input %a: f32[2] output %a}))");
  EXPECT_EQ(count_ops(passes::rewrite(graph, {merge_unshared_tanhs}), "tanh"), 1);
}

TEST(Rewriter, RefusesARuleThatChangesAType) {
  const auto widen = [](Rewriter& rw, const Node& node) -> Replacement {
    return rw.cast(node.result(), DType::F64);
  };
  EXPECT_THROW(passes::rewrite(parse_graph("input %x: f32[2] output %x"), {widen}), InternalError);
}

TEST(Rewriter, SimplifiesALongChain) {
  Graph graph;
  Builder b(graph);
  Value x = b.input("x", {DType::F32, {Dim::symbol("n"), 2}});
  for (int i = 0; i < 10'000; ++i) {
    const Builder::Scope scope(b, {fmt::format("layer{}", i)});
    x = b.transpose(b.mul(x, 1), {1, 0});
  }
  b.output("y", b.neg(x));
  EXPECT_EQ(expressions_of(passes::simplify(graph)), "neg(%x)");
}

TEST(Expand, KeepsTf32InTheStepsOfARecurrentLayer) {
  const Graph graph = parse_graph(R"(
      input %x: f32[5, 2, 4] input %w: f32[4, 4] input %h: f32[2, 4]
      %all, %last = recurrent(%x, %w, %h, cell=rnn, f=tanh, reverse=0, tf32=1) output %all)");
  const Graph expanded = passes::expand(graph, [](const Node& node) { return !node.is(ops::kMatmul); });
  int flagged = 0;
  passes::for_each_graph(expanded, [&](const Graph& each) {
    for (const auto& node : each.nodes())
      flagged += node->is(ops::kMatmul) && node->attrs.flag("tf32") ? 1 : 0;
  });
  EXPECT_EQ(flagged, 1);
}

TEST(Expand, KeepsNarrowingAndTf32) {
  const Graph graph = parse_graph(R"(
      input %q: f32[1, 2, 3, 4] input %h: f16[3]
      output attention(%q, %q, %q, scale=0.5, tf32=1)
      output narrowed softmax(%h, axis=0))");
  const Graph expanded = passes::expand(graph, [](const Node& node) { return !node.is(ops::kMatmul); });
  EXPECT_EQ(count_ops(expanded, "softmax"), 0);
  EXPECT_EQ(count_ops(expanded, "matmul"), 2);
  for (const auto& node : expanded.nodes()) EXPECT_EQ(node->attrs.flag("tf32"), node->is(ops::kMatmul));
  EXPECT_TRUE(expanded.outputs()[1].value.node->narrowed);
  EXPECT_TRUE(interpreter_agrees(graph, expanded));
}

}  // namespace
}  // namespace kiln::test
