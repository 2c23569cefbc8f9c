#include <gmock/gmock.h>

#include "kiln/kiln.h"

namespace kiln::test {
namespace {

TEST(Inspect, NumbersTheBindingsOfEachProfileInTurn) {
  Network network;
  network.add_input("a", DType::F32, {2});
  network.add_input("b", DType::F32, {2});
  network.add_layer({"Add", {"a", "b"}, {"sum"}});
  network.mark_output("sum");
  BuilderConfig config;
  config.device = "cpu";
  config.use_cache = false;
  config.profiles.resize(2);
  const Engine engine = build(network, config);
  EXPECT_EQ(binding_index(engine, "sum"), 2);
  EXPECT_EQ(binding_index(engine, 1, 1), 4);
  EXPECT_THROW(binding_index(engine, "sums"), Error);
  EXPECT_THROW(binding_index(engine, 2), Error);
  EXPECT_THROW(binding_index(engine, "a", 2), Error);
}

}  // namespace
}  // namespace kiln::test
