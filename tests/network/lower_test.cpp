// The form of lowered graphs. Their answers are tested in tests/python.
#include "network/lower.h"

#include <gmock/gmock.h>

#include <set>

#include "ir/ops.h"
#include "networks.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

using network::Layer;
using network::lower;
using network::Network;
using testing::HasSubstr;

const network::Declaration kImage = declared("x", {"n", "4", "h", "w"});

/// The distinct ops other than inputs and constants.
std::string ops_of(const Graph& graph) {
  std::set<std::string_view> names;
  for (const auto& node : graph.nodes()) {
    if (!node->is(ops::kInput) && !node->is(ops::kConstant)) names.insert(node->op->name);
  }
  return fmt::format("{}", fmt::join(names, " "));
}

TEST(Lower, GivesPlainOpsAndSimpleSizes) {
  const struct {
    std::string_view name;
    std::vector<Layer> layers;
    std::string_view ops, type;
  } cases[] = {
      {"sizes fold",
       {layer("s", "Shape", {"x"}, {{"end", 2}}), integers("open", {-1}),
        layer("t", "Concat", {"s", "open"}, {{"axis", 0}}), layer("y", "Reshape", {"x", "t"})},
       "reshape",
       "f32[n, 4, h*w]"},
      {"an exact detour through floats folds",
       {layer("s", "Shape", {"x"}, {{"start", 2}}), layer("f", "Cast", {"s"}, {{"to", 1}}),
        reals("k", {0.5, 3}), layer("m", "Mul", {"f", "k"}), layer("r", "Floor", {"m"}),
        layer("t", "Cast", {"r"}, {{"to", 7}}), layer("y", "ConstantOfShape", {"t"})},
       "broadcast reshape",
       "f32[div(h, 2), 3*w]"},
      {"a rounded one is left to the device",
       {layer("s", "Shape", {"x"}, {{"start", 3}}), layer("f", "Cast", {"s"}, {{"to", 1}}), reals("k", {0.7}),
        layer("m", "Mul", {"f", "k"}), layer("t", "Cast", {"m"}, {{"to", 7}}),
        layer("y", "ConstantOfShape", {"t"})},
       "bind broadcast cast dims mul reshape",
       "f32[size]"},
      {"a constant index is a slice",
       {integers("i", {-1}), layer("y", "Gather", {"x", "i"}, {{"axis", 1}})},
       "slice",
       "f32[n, 1, h, w]"},
      {"a slice to the end",
       {integers("a", {1}), integers("b", {INT64_MAX}), integers("axis", {3}),
        layer("y", "Slice", {"x", "a", "b", "axis"})},
       "slice",
       "f32[n, 4, h, max(w-1, 0)]"},
      {"a whole nearest resize is views",
       {reals("s", {1, 1, 2, 3}), layer("y", "Resize", {"x", "", "s"})},
       "broadcast reshape",
       "f32[n, 4, 2*h, 3*w]"},
      {"another stays whole",
       {reals("s", {1, 1, 1.5, 1}), layer("y", "Resize", {"x", "", "s"})},
       "resize",
       "f32[n, 4, div(3*h, 2), w]"},
      {"pixel shuffle is views",
       {layer("y", "DepthToSpace", {"x"}, {{"blocksize", 2}})},
       "reshape transpose",
       "f32[n, 1, 2*h, 2*w]"},
      {"an average that counts its padding needs no correction",
       {layer("y", "AveragePool", {"x"},
              {{"kernel_shape", Extents{3, 3}}, {"pads", Extents{1, 1, 1, 1}}, {"count_include_pad", 1}})},
       "pool",
       "f32[n, 4, h, w]"},
      {"same padding with a stride",
       {layer("y", "MaxPool", {"x"},
              {{"kernel_shape", Extents{3, 3}}, {"strides", Extents{2, 1}}, {"auto_pad", "SAME_UPPER"}})},
       "pool",
       "f32[n, 4, div(h+1, 2), w]"},
      {"layers that no output needs are not looked at",
       {layer("z", "Unheard", {"x"}), layer("y", "Tanh", {"x"})},
       "tanh",
       "f32[n, 4, h, w]"},
  };
  for (const auto& [name, layers, ops, type] : cases) {
    const Graph graph = lower(network_of({kImage}, layers));
    EXPECT_EQ(ops_of(graph), ops) << name;
    EXPECT_EQ(format_as(graph.outputs()[0].value.type()), type) << name;
  }
}

TEST(Lower, NamesWeightsAndOrigins) {
  Network network = network_of({declared("x", {"2"})}, {{"scaling", "Mul", {"x", "w"}, {"y"}}});
  network.weights.push_back({"w", Tensor::of(DType::F32, {2}, {1, 2})});
  const Graph graph = lower(network);
  const Node& product = *graph.outputs()[0].value.node;
  EXPECT_EQ(product.origin, Origin{"scaling"});
  EXPECT_EQ(product.inputs[1].node->attrs.text("name"), "w");
}

TEST(Lower, TakesChainsOfAnyLengthInAnyOrder) {
  constexpr int kLength = 50000;
  Network network =
      network_of({declared("v0", {"n"})}, {layer("y", "Identity", {fmt::format("v{}", kLength)})});
  for (int i = kLength; i > 0; --i)
    network.layers.push_back(layer(fmt::format("v{}", i), "Sin", {fmt::format("v{}", i - 1)}));
  EXPECT_EQ(count_ops(lower(network), "sin"), kLength);
}

TEST(Lower, ReportsEveryProblemAtOnce) {
  const auto branch = std::make_shared<Network>(network_of({}, {layer("y", "StringConcat", {"b"})}));
  const Network network =
      network_of({kImage}, {layer("a", "Unheard", {"x"}), layer("b", "Relu", {"a"}, {{"leak", 1}}),
                            layer("c", "If", {"b"}, {{"then_branch", branch}, {"else_branch", branch}}),
                            layer("d", "Softmax", {"x"}, {{"axis", 7}}), layer("e", "Neg", {"ghost"}),
                            layer("y", "Sum", {"c", "d", "e"})});
  EXPECT_EQ(error_of([&] { lower(network); }),
            "the model cannot be built, for 5 reasons:\n"
            "  node 'a' (Unheard): unknown operator\n"
            "  node 'b' (Relu): attribute 'leak' is not supported\n"
            "  node 'y' (StringConcat): strings are not supported\n"
            "  node 'd' (Softmax): axis 7 is out of range for rank 4\n"
            "  node 'e' (Neg): no input, weight or node gives the value 'ghost'");
}

TEST(Lower, RefusesWhatCannotWork) {
  const std::pair<std::vector<Layer>, std::string_view> cases[] = {
      {{layer("a", "Neg", {"y"}), layer("y", "Neg", {"a"})}, "depends on its own result"},
      {{layer("y", "Neg", {"x"}), layer("y", "Abs", {"x"})}, "more than one node gives the value 'y'"},
      {{layer("z", "Neg", {"x"})}, "gives the value 'y'"},
      {{layer("y", "Add", {"x"})}, "input 1 is missing"},
      {{layer("y", "Neg", {"x", "x"})}, "input 1 ('x') is not supported"},
      {{layer("y", "Softmax", {"x"}, {{"axis", "last"}})}, "attribute 'axis' is of the wrong type"},
      {{layer("y", "Cast", {"x"}, {{"to", 8}})}, "strings are not supported"},
      {{layer("a", "ArgMax", {"x"}), layer("y", "Unsqueeze", {"x", "a"})},
       "'axes' must be known when the engine is built, but depends on the data in input 'x'"},
  };
  for (const auto& [layers, message] : cases) {
    EXPECT_THAT(error_of([&] { lower(network_of({kImage}, layers)); }), HasSubstr(message));
  }
}

TEST(Lower, RefusesAFunctionThatCallsItself) {
  Network network = network_of({kImage}, {layer("y", "Again", {"x"})});
  network.functions.push_back({"", "Again", {}, std::make_shared<Network>(network)});
  EXPECT_THAT(error_of([&] { lower(network); }), HasSubstr("function 'Again' calls itself"));
}

}  // namespace
}  // namespace kiln::test
