#include <gmock/gmock.h>

#include "kiln/kiln.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::ThrowsMessage;

Network two_layers() {
  Network network;
  network.add_input("x", DType::F32, {2});
  network.add_layer({.op_type = "Exp", .inputs = {"x"}, .outputs = {"e"}, .name = "first"});
  network.add_layer({.op_type = "Neg", .inputs = {"e"}, .outputs = {"y"}, .name = "second"});
  network.mark_output("y");
  return network;
}

auto has_names(const char* first, const char* second) {
  return ElementsAre(Field(&Layer::name, first), Field(&Layer::name, second));
}

TEST(RenameLayer, ChangesOneLayerOfOneCopy) {
  const Network original = two_layers();
  Network network = original;
  network.rename_layer(1, "negation");
  EXPECT_THAT(network.layers(), has_names("first", "negation"));
  EXPECT_THAT(network.layers()[1].outputs, ElementsAre("y"));
  EXPECT_THAT(original.layers(), has_names("first", "second"));
}

TEST(RenameLayer, ReachesTheEngine) {
  Network network = two_layers();
  network.rename_layer(0, "growth");
  BuilderConfig config;
  config.device = "cpu";
  config.use_cache = false;
  std::vector<std::string> origins;
  for (const LayerInfo& layer : build(network, config).layers()) {
    origins.insert(origins.end(), layer.origins.begin(), layer.origins.end());
  }
  EXPECT_THAT(origins, testing::UnorderedElementsAre("growth", "second"));
}

TEST(RenameLayer, RefusesAPositionPastTheEnd) {
  Network network = two_layers();
  EXPECT_THAT([&] { network.rename_layer(2, "third"); }, ThrowsMessage<Error>(HasSubstr("no layer 2")));
  EXPECT_THAT(network.layers(), has_names("first", "second"));
}

}  // namespace
}  // namespace kiln::test
