#include <gmock/gmock.h>

#include "kiln/kiln.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

auto fails_with(const std::string& text) { return testing::ThrowsMessage<Error>(HasSubstr(text)); }

// y = leaky_relu(x) with a slope of one half, and the positions at which x is not zero.
Network leaky_network() {
  Network network;
  network.add_input("x", DType::F32, {kUnknownExtent});
  network.add_layer({"LeakyRelu", {"x"}, {"y"}, {{"alpha", 0.5}}, "leak"});
  network.add_layer({"NonZero", {"x"}, {"where"}});
  network.mark_output("y");
  network.mark_output("where");
  return network;
}

Tensor row(const std::vector<double>& values) { return Tensor::of(DType::F32, {std::ssize(values)}, values); }

class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    config.device = GetParam();
    config.use_cache = false;
    if (config.device == "cuda" && !Device().is_gpu()) GTEST_SKIP() << "needs a GPU";
  }

  BuilderConfig config;
};

INSTANTIATE_TEST_SUITE_P(Api, OnDevice, testing::Values("cpu", "cuda"));

TEST_P(OnDevice, RunsOnTheCallersMemory) {
  Context context(build(leaky_network(), config));
  const Device& device = context.engine().device();
  const DeviceTensor y = device.allocate(DType::F32, {3});
  context.set_input("x", device.upload(row({-2, 0, 4})));  // which only the context keeps alive
  context.set_output("y", y);
  EXPECT_THAT(context.output_shape("where"), ElementsAre(1, kUnknownExtent));
  context.enqueue();
  context.wait();
  EXPECT_THAT(device.download(y).to_doubles(), ElementsAre(-1, 0, 4));
  EXPECT_THAT(context.download("where").to_integers(), ElementsAre(0, 2));
}

TEST_P(OnDevice, AllocatesOutputsOnceTheirShapeIsKnown) {
  const Engine engine = build(leaky_network(), config);
  DeviceTensor where;
  {
    Context first(engine);
    first.set_output_allocator(
        "where", [&](const Extents& shape) { return engine.device().allocate(DType::I64, shape); });
    Context moved = std::move(first);
    moved.upload("x", row({0, 1, 1, 0, 1}));
    moved.enqueue();
    moved.wait();
    where = moved.output("where");
  }
  EXPECT_THAT(engine.device().download(where).to_integers(), ElementsAre(1, 2, 4));
}

TEST_P(OnDevice, MisuseIsAnError) {
  config.profiles = {{.shapes = {{"x", {{1}, {2}, {2}}}}}, {.shapes = {{"x", {{3}, {4}, {4}}}}}};
  Context context(build(leaky_network(), config));
  const Device& device = context.engine().device();
  EXPECT_THAT([&] { context.enqueue(); }, fails_with("'x'"));
  EXPECT_THAT([&] { context.download("wehre"); }, fails_with("did you mean 'where'"));
  EXPECT_THAT([&] { context.set_input("x", device.allocate(DType::F16, {2})); }, fails_with("holds f16"));
  EXPECT_THAT([&] { context.set_input("x", {DType::F32, {2}}); }, fails_with("no address"));
  EXPECT_THAT([&] { context.select_profile(2); }, fails_with("profile"));
  context.select_profile(1);
  EXPECT_THAT([&] { context.run({{"x", row({1, 2})}}); }, fails_with("outside"));
  EXPECT_THAT(context.run({{"x", row({1, 2, -3})}})[0].tensor.to_doubles(), ElementsAre(1, 2, -1.5));
}

TEST(Network, CopiesAreIndependent) {
  const Network original = leaky_network();
  Network copy = original;
  copy.add_layer({"Neg", {"y"}, {"z"}});
  ASSERT_EQ(original.layers().size(), 2);
  EXPECT_EQ(copy.layers().size(), 3);
  EXPECT_EQ(std::get<double>(original.layers()[0].attributes.at("alpha")), 0.5);
}

TEST(Engine, FindsTheShortestTableThatAnInputIndexes) {
  Network network;
  network.add_input("ids", DType::I32, {4});
  network.add_input("offset", DType::I32, {4});
  network.add_weight("short", Tensor::of(DType::F32, {3}, {1, 2, 3}));
  network.add_weight("long", Tensor::of(DType::F32, {5}, {1, 2, 3, 4, 5}));
  network.add_layer({"Gather", {"long", "ids"}, {"a"}});
  network.add_layer({"Gather", {"short", "ids"}, {"b"}});
  network.add_layer({"Add", {"ids", "offset"}, {"c"}});
  for (const char* name : {"a", "b", "c"}) network.mark_output(name);
  const Engine engine = build(network, {{.device = "cpu", .use_cache = false}});
  EXPECT_EQ(engine.index_limit("ids"), 3);
  EXPECT_EQ(engine.index_limit("offset"), std::nullopt);
}

}  // namespace
}  // namespace kiln::test
