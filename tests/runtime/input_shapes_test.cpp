#include "runtime/input_shapes.h"

#include <gmock/gmock.h>

#include "support/graphs.h"

namespace kiln::test {
namespace {

std::vector<Extents> shapes_to_tune_for(const std::string& text, const std::vector<Profile>& profiles = {}) {
  const Graph graph = parse_graph(text + " output %x");
  std::vector<Extents> shapes;
  for (const Bindings& sizes : runtime::tuning_sizes(graph, profiles))
    shapes.push_back(evaluate(graph.inputs()[0].value.shape(), sizes));
  return shapes;
}

TEST(TuningSizes, OpenSizesGetUsualValuesThatTheGraphAccepts) {
  const struct {
    std::string text;
    Extents shape;
  } cases[] = {
      {"input %x: f32[n, 3, h, w]", {1, 3, 256, 256}},
      {"input %x: i64[n, length]", {1, 128}},
      {"input %x: f32[a, b, c, d, e]", {1, 32, 32, 32, 32}},
      {"symbol length: 1..77  input %x: i64[n, length]", {1, 77}},
      {R"(input %x: f32[n, t]  check(condition=1-min(mod(t, 100), 1), message="", values=[]))", {1, 100}},
      {R"(input %x: f32[n, t]  check(condition=max(t-399, 0), message="", values=[])
          check(condition=1-mod(n, 2), message="", values=[]))",
       {2, 400}},
  };
  for (const auto& [text, shape] : cases)
    EXPECT_EQ(shapes_to_tune_for(text), std::vector<Extents>{shape}) << text;
}

TEST(TuningSizes, ProfilesGiveTheirUsualShapesFirst) {
  const auto profile = [](std::string_view range) {
    return Profile{.shapes = {{"x", ExtentRange::parse(range)}}};
  };
  EXPECT_EQ(shapes_to_tune_for("input %x: f32[n]", {profile("1:4:9"), profile("9:20")}),
            (std::vector<Extents>{{4}, {20}, {1}, {9}}));
  EXPECT_THAT(error_of([&] {
                shapes_to_tune_for(
                    R"(input %x: f32[n]  check(condition=mod(n, 2), message="{} is even", values=[n]))",
                    {profile("1:4:9")});
              }),
              testing::HasSubstr("does not take the shapes to be tuned for: 4 is even"));
}

}  // namespace
}  // namespace kiln::test
