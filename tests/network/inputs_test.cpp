#include <gmock/gmock.h>

#include "networks.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

using network::lower;
using network::lower_for;
using network::LowerOptions;
using network::NamedTensors;
using network::Network;
using network::Range;

Tensor zeros(Extents shape) { return Tensor::zeros(DType::F32, std::move(shape)); }
Tensor vector_of(const Extents& values) {
  return Tensor::of_integers(DType::I64, {std::ssize(values)}, values);
}
const Dim& size_of(const Graph& graph, int input, int axis) { return graph.inputs()[input].value.dim(axis); }

const Network kPair = network_of({declared("a", {"n", "?", "3"}), declared("b", {"n", "?", "3"})},
                                 {layer("y", "Concat", {"a", "b"}, {{"axis", 1}})});

TEST(Inputs, SizesOfOneNameShareASymbolAndItsBounds) {
  const Graph graph = lower(kPair, {{{"b", {Range{{1, 5, 3}, {8, 5, 3}}}}}});
  EXPECT_EQ(size_of(graph, 0, 0), size_of(graph, 1, 0));
  EXPECT_EQ(size_of(graph, 0, 0).bounds(), (Bounds{1, 8}));
  EXPECT_EQ(size_of(graph, 0, 1).bounds(), (Bounds{0, kMaxExtent}));
  EXPECT_EQ(size_of(graph, 1, 1), 5);
}

TEST(Inputs, DifferentRangesPartSizesOfOneName) {
  const Graph graph =
      lower(kPair, {{{"a", {Range{{1, 1, 3}, {4, 1, 3}}}}, {"b", {Range{{1, 1, 3}, {8, 1, 3}}}}}});
  EXPECT_NE(size_of(graph, 0, 0), size_of(graph, 1, 0));
}

TEST(Inputs, APictureIsNotEmptyUnlessItsRangeSaysSo) {
  const Network network = network_of({declared("x", {"n", "1", "w"})},
                                     {layer("y", "MaxPool", {"x"}, {{"kernel_shape", Extents{1}}})});
  const Graph graph = lower(network);
  EXPECT_EQ(size_of(graph, 0, 0).bounds().low, 0);
  EXPECT_EQ(size_of(graph, 0, 2).bounds().low, 1);
  EXPECT_EQ(size_of(lower(network, {{{"x", {Range{{0, 1, 0}, {9, 1, 9}}}}}}), 0, 2).bounds().low, 0);
}

TEST(Inputs, WrongOptionsAreNamed) {
  const std::pair<LowerOptions, std::string_view> cases[] = {
      {{{{"c", {}}}}, "the model has no input 'c'; its inputs are: a, b"},
      {{{{"a", {Range{{1, 1}, {1, 1}}}}}}, "input 'a': shape [1, 1] does not fit the model's [n, ?, 3]"},
      {{{{"a", {Range{{1, 1, 3}, {1, 1, 4}}}}}},
       "input 'a': shape [1, 1, 4] does not fit the model's [n, ?, 3]"},
      {{{{"a", {Range{{2, 1, 3}, {1, 1, 3}}}}}}, "input 'a': the range from [2, 1, 3] to [1, 1, 3] is empty"},
      {{{{"a", {.constant = vector_of({1})}}}}, "input 'a' must be f32, not i64"},
  };
  for (const auto& [options, message] : cases) EXPECT_EQ(error_of([&] { lower(kPair, options); }), message);
}

TEST(Inputs, ValuesInARangeAreSymbols) {
  const Network network = network_of({declared("s", {"2"}, DType::I64)},
                                     {layer("t", "Add", {"s", "s"}), layer("y", "ConstantOfShape", {"t"})});
  const Graph graph = lower(network, {{{"s", {.values = Range{{3, 1}, {3, 9}}}}}});
  EXPECT_EQ(graph.outputs()[0].value.dim(0), 6);
  EXPECT_EQ(graph.outputs()[0].value.dim(1).bounds(), (Bounds{2, 18}));
  EXPECT_EQ(count_ops(graph, "bind"), 1);
}

TEST(Specialising, AssumesOnlyTheValuesThatDecideSomething) {
  const Network network = network_of({declared("x", {"n", "m"}), declared("a", {"1"}, DType::I64)},
                                     {layer("y", "ReduceSum", {"x", "a"})});
  EXPECT_THROW(lower(network), network::NeedsInputs);
  EXPECT_EQ(lower(network, {{{"a", {.constant = vector_of({1})}}}}).inputs().size(), 1);

  const auto [graph, assumptions] = lower_for(network, {}, {{"x", zeros({2, 3})}, {"a", vector_of({1})}});
  EXPECT_EQ(format_as(graph.outputs()[0].value.type()), "f32[n, 1]");
  EXPECT_TRUE(assumptions.hold_for({{"x", zeros({7, 1})}, {"a", vector_of({1})}}));
  EXPECT_FALSE(assumptions.hold_for({{"x", zeros({2, 3})}, {"a", vector_of({0})}}));
  EXPECT_FALSE(assumptions.hold_for({{"x", zeros({2, 3})}}));
  EXPECT_EQ(error_of([&] { lower_for(network, {}, {{"x", zeros({2, 3})}}); }), "input 'a' is missing");
}

TEST(Specialising, OneGraphServesAllSizesAboveOne) {
  const auto [graph, assumptions] = lower_for(
      network_of({declared("x", {"n", "m"})}, {layer("y", "Squeeze", {"x"})}), {}, {{"x", zeros({1, 100})}});
  EXPECT_TRUE(assumptions.hold_for({{"x", zeros({1, 2})}}));
  EXPECT_FALSE(assumptions.hold_for({{"x", zeros({1, 1})}}));
  EXPECT_FALSE(assumptions.hold_for({{"x", zeros({2, 100})}}));
}

TEST(Specialising, FlattensSequences) {
  Network network = network_of({declared("x", {"n"})}, {layer("y", "SequenceErase", {"x"})});
  network.inputs[0].sequence = true;
  const auto outputs_for = [&](const NamedTensors& inputs) {
    std::vector<std::string> names;
    for (const auto specialized = lower_for(network, {}, inputs);
         const Port& port : specialized.graph.outputs())
      names.push_back(port.name);
    return names;
  };
  EXPECT_THAT(outputs_for({{"x[0]", zeros({1})}, {"x[1]", zeros({2})}, {"x[2]", zeros({3})}}),
              testing::ElementsAre("y[0]", "y[1]"));
  EXPECT_THAT(outputs_for({{"x[0]", zeros({1})}}), testing::ElementsAre("y[]"));
}

}  // namespace
}  // namespace kiln::test
