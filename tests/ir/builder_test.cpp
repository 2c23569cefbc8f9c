#include "ir/builder.h"

#include <gmock/gmock.h>

#include "reference/interpreter.h"
#include "support/graphs.h"

namespace kiln::test {
namespace {

struct Fixture {
  Graph graph;
  Builder b{graph};
  Dim n = b.new_symbol("n");
  Dim m = b.new_symbol("m");
  Value x = b.input("x", {DType::F32, {n, 3, 4}});
  Value v = b.input("v", {DType::F32, {4}});
  Value row = b.input("row", {DType::F32, {m}});
  Value ids = b.input("ids", {DType::I32, {2, 5}});
};

using Build = Value (*)(Fixture&);

TEST(Builder, InfersTypes) {
  const std::pair<Build, std::string_view> cases[] = {
      {[](Fixture& f) { return f.b.add(f.x, f.v); }, "f32[n, 3, 4]"},
      {[](Fixture& f) { return f.b.less(f.ids, 2); }, "bool[2, 5]"},
      {[](Fixture& f) { return f.b.add(f.x, f.b.reshape(f.row, {f.m, 1, 1})); },
       "f32[broadcast(n, m), 3, 4]"},
      {[](Fixture& f) { return f.b.flatten(f.x, 0, 2); }, "f32[3*n, 4]"},
      {[](Fixture& f) { return f.b.unsqueeze(f.v, -1); }, "f32[4, 1]"},
      {[](Fixture& f) { return f.b.concat({f.row, f.v}, -1); }, "f32[m+4]"},
      {[](Fixture& f) { return f.b.pad_axis(f.v, 0, -1, 3, f.b.scalar(0, DType::F32)); }, "f32[6]"},
      {[](Fixture& f) { return f.b.take(f.x, f.ids, 1); }, "f32[n, 2, 5, 4]"},
      {[](Fixture& f) { return f.b.mean(f.x, {-1, 0}); }, "f32[1, 3, 1]"},
      {[](Fixture& f) { return f.b.matmul(f.x, f.v); }, "f32[n, 3]"},
      {[](Fixture& f) { return f.b.pool(f.x, "max", {3}, {{2}, {1}, {1}, {0}}); }, "f32[n, 3, 2]"},
  };
  for (const auto& [build, type] : cases) {
    Fixture fixture;
    EXPECT_EQ(format_as(build(fixture).type()), type);
  }
}

TEST(Builder, RefusesWhatCannotFit) {
  const std::pair<Build, std::string_view> cases[] = {
      {[](Fixture& f) { return f.b.add(f.v, f.b.slice_axis(f.v, 0, 0, 3)); },
       "[4] and [3] cannot be broadcast"},
      {[](Fixture& f) { return f.b.add(f.v, f.b.cast(f.v, DType::F16)); }, "f32 and f16 differ"},
      {[](Fixture& f) { return f.b.reshape(f.v, {3}); }, "[4] cannot be reshaped to [3]"},
      {[](Fixture& f) { return f.b.slice_axis(f.v, 0, 2, 3); }, "reads position 4"},
      {[](Fixture& f) { return f.b.transpose(f.x, {0, 0, 1}); }, "not a permutation"},
      {[](Fixture& f) { return f.b.softmax(f.x, 3); }, "axis 3 is out of range"},
      {[](Fixture& f) { return f.b.exp(f.ids); }, "exp does not take i32"},
  };
  for (const auto& [build, message] : cases) {
    Fixture fixture;
    EXPECT_THAT(error_of([&] { build(fixture); }), testing::HasSubstr(message));
  }
}

TEST(Builder, ChecksSymbolicSizesWhenRunning) {
  Fixture f;
  f.b.output("y", f.b.add(f.v, f.row));
  const auto run = [&](i64 m) {
    return error_of([&] { reference::interpret(f.graph, random_inputs(f.graph, {{"m", m}})); });
  };
  EXPECT_EQ(run(4), "no error");
  EXPECT_EQ(run(1), "no error");
  EXPECT_EQ(run(3), "shape [3] cannot be broadcast to [4]");
}

TEST(Builder, SharesEqualNodesAndKeepsSymbolsApart) {
  Fixture f;
  EXPECT_EQ(f.b.mul(f.x, 2), f.b.mul(f.x, 2));
  EXPECT_NE(f.b.mul(f.x, 0.0), f.b.mul(f.x, -0.0));
  EXPECT_EQ(format_as(f.b.new_symbol("n")), "n_1");
  EXPECT_EQ(format_as(f.b.new_symbol("2 d")), "s2_d");
}

}  // namespace
}  // namespace kiln::test
