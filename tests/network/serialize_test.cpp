#include "network/serialize.h"

#include <gtest/gtest.h>

#include "networks.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

using network::Network;

/// Holds a function, a nested network, a weight and attributes of several kinds.
Network example() {
  const auto branch = std::make_shared<Network>(
      network_of({}, {layer("y", "Elu", {"x"}, {{"alpha", network::AttributeReference{"rate"}}})}));
  const Network body = network_of(
      {{"x"}, {"c"}}, {layer("y", "If", {"c"}, {{"then_branch", branch}, {"else_branch", branch}})});
  Network network =
      network_of({declared("x", {"n", "2"}), declared("c", {}, DType::Bool)},
                 {layer("a", "Maybe", {"x", "c"}), integers("p", {0, 1, 0, -1}),
                  layer("b", "Pad", {"a", "p"}, {{"mode", "edge"}}), layer("y", "Mul", {"b", "w"})});
  network.weights = {{"w", Tensor::of(DType::F32, {2}, {1, 2})},
                     {"unused", network::Unrepresentable{"text"}}};
  network.functions.push_back({"", "Maybe", {{"rate", 0.1}}, std::make_shared<Network>(body)});
  return network;
}

TEST(SerializeNetwork, KeepsItsMeaning) {
  std::vector<Tensor> tensors;
  const std::string bytes = network::serialize(example(), tensors);
  EXPECT_EQ(print_graph(network::lower(network::deserialize(bytes, tensors))),
            print_graph(network::lower(example())));
}

TEST(SerializeNetwork, KeepsManyLayersOfOneKind) {
  std::vector<Tensor> tensors;
  const Network network = network_of({}, std::vector(5000, layer("y", "Relu", {"x"})));
  EXPECT_EQ(network::deserialize(network::serialize(network, tensors), tensors).layers.size(), 5000);
}

TEST(SerializeNetwork, RefusesWhatIsIncomplete) {
  std::vector<Tensor> tensors;
  const std::string bytes = network::serialize(example(), tensors);
  EXPECT_THROW(network::deserialize(bytes, {}), Error);
  EXPECT_THROW(network::deserialize("", tensors), Error);
  EXPECT_THROW(network::deserialize(bytes.substr(bytes.size() / 2), tensors), Error);
}

}  // namespace
}  // namespace kiln::test
