#include "on_each_device.h"

namespace kiln::test {
namespace {

using runtime::Context;
using testing::HasSubstr;

KILN_ON_EACH_DEVICE(Control);

Tensor integer(i64 value) { return Tensor::of_integers(DType::I64, {}, {value}); }
Tensor flag(bool value) { return Tensor::of_integers(DType::Bool, {}, {value}); }
Tensor floats(i64 count) { return random_tensor(DType::F32, {count}, count); }

/// The first `count` elements of a value that was computed before that size was known.
constexpr std::string_view kPrefix = R"(
  symbol k: 0..8
  input %x: f32[8]
  input %count: i64[]
  %sums = scan(%x, axis=0, combine=add)
  bind(%count, defines=[k]) from("prefix")
  output "y" = scan(slice(%sums, starts=[0], steps=[1], shape=[k]), axis=0, combine=max)
  output "all" = %sums)";

/// Its trip count follows from the shape. It carries a sum, and stacks each trip's.
constexpr std::string_view kCounted = R"(
  input %x: f32[n]
  %sum, %rows = loop(dims(values=[n], shape=[]), bool[]{1}, f32[1]{0}, %x, carried=1, shape0=[1], shape1=[n, 1], defines=[], body={
    input %trip: i64[]
    input %so_far: f32[1]
    input %all: f32[n]
    %next = add(%so_far, gather(%all, reshape(%trip, shape=[1])))
    output bool[]{1}
    output %next
    output %next
  })
  output %sum
  output %rows)";

TEST_P(Control, ASizeComesFromData) {
  Context context(engine(kPrefix));
  EXPECT_TRUE(context.engine().outputs()[0].data_dependent);
  EXPECT_FALSE(context.engine().outputs()[1].data_dependent);
  for (const i64 count : {3, 0, 8, 3})
    EXPECT_TRUE(matches_interpreter(context, {floats(8), integer(count)})) << count;
  EXPECT_THAT(error_of([&] { run(context, {floats(8), integer(9)}); }),
              HasSubstr("node 'prefix': size 'k' is 9, outside its range of 0 to 8"));

  context.upload(0, floats(8));
  context.upload(1, integer(5));
  EXPECT_EQ(context.output_shape(0), Extents{kUnknownExtent});
  void* buffer = to_device(floats(8));
  context.set_output_allocator(0, [&](std::size_t bytes, const Extents& shape) {
    EXPECT_EQ(bytes, 20);
    EXPECT_EQ(shape, Extents{5});
    return buffer;
  });
  context.enqueue();
  context.wait();
  EXPECT_EQ(context.output_shape(0), Extents{5});
  EXPECT_EQ(context.output_address(0), buffer);
}

TEST_P(Control, AnAbsurdSizeIsAnError) {
  Context context(engine(R"(
    symbol k
    input %count: i64[]
    bind(%count, defines=[k])
    output iota(shape=[k, k], axis=0))"));
  EXPECT_THAT(error_of([&] { run(context, {integer(i64{1} << 31)}); }), HasSubstr("too large"));
  EXPECT_TRUE(matches_interpreter(context, {integer(3)}));
}

TEST_P(Control, BranchesDifferInSize) {
  Context context(engine(R"(
    symbol m
    input %x: f32[n]
    input %c: bool[]
    %before = scan(%x, axis=0, combine=add)
    %y = if(%c, %before, shape0=[m], defines=[m],
      then={ input %a: f32[n]  output scan(concat(%a, %a, axis=0), axis=0, combine=min) },
      else={ input %b: f32[other]  output %b })
    output neg(%y)
    output neg(%before))"));
  for (const auto& [n, condition] : {std::pair(3, true), {3, false}, {500, true}, {0, true}, {3, true}}) {
    EXPECT_TRUE(matches_interpreter(context, {floats(n), flag(condition)})) << n << condition;
  }
}

TEST_P(Control, ALoopCarriesAndStacks) {
  Context context(engine(kCounted));
  for (const i64 n : {4, 1, 0, 1100, 5}) EXPECT_TRUE(matches_interpreter(context, {floats(n)})) << n;
}

TEST_P(Control, ALoopEndsByItsConditionAndItsValueGrows) {
  Context context(engine(R"(
    symbol last
    symbol trips
    input %x: f32[n]
    input %limit: i64[]
    input %start: bool[]
    %grown, %sizes = loop(%limit, %start, %x, carried=1, shape0=[last], shape1=[trips], defines=[last, trips], body={
      input %trip: i64[]
      input %value: f32[now]
      output less(%trip, i64[]{3})
      output concat(%value, neg(%value), axis=0)
      output dims(values=[now], shape=[])
    })
    output %grown
    output %sizes)"));
  const struct {
    i64 limit;
    bool start;
  } cases[] = {
      {std::numeric_limits<i64>::max(), true}, {2, true}, {0, true}, {-1, true}, {5, false}, {3, true}};
  for (const auto& [limit, start] : cases) {
    EXPECT_TRUE(matches_interpreter(context, {floats(3), integer(limit), flag(start)})) << limit;
  }
}

TEST_P(Control, LoopsAndBranchesNest) {
  Context context(engine(R"(
    input %x: f32[n]
    %p, %q = loop(i64[]{5}, bool[]{1}, %x, neg(%x), carried=2, shape0=[n], shape1=[n], defines=[], body={
      input %trip: i64[]
      input %a: f32[n]
      input %b: f32[n]
      %chosen = if(less(%trip, i64[]{2}), %a, %trip, shape0=[n], defines=[],
        then={ input %t: f32[n]  input %unused: i64[]  output mul(%t, 2) },
        else={
          input %e: f32[n]
          input %count: i64[]
          %r = loop(%count, bool[]{1}, %e, carried=1, shape0=[n], defines=[], body={
            input %inner: i64[]
            input %v: f32[n]
            output bool[]{1}
            output add(%v, 1)
          })
          output %r
        })
      output bool[]{1}
      output %b
      output %chosen
    })
    output sub(%p, %q))"));
  for (const i64 n : {3, 40}) EXPECT_TRUE(matches_interpreter(context, {floats(n)})) << n;
}

TEST_P(Control, RowsOfDifferentShapesAreRefused) {
  Context context(engine(R"(
    symbol last
    symbol width
    input %x: f32[1]
    %grown, %rows = loop(i64[]{2}, bool[]{1}, %x, carried=1, shape0=[last], shape1=[2, width], defines=[last, width], body={
      input %trip: i64[]
      input %value: f32[now]
      output bool[]{1}
      output concat(%value, %value, axis=0)
      output %value
    })
    output %rows)"));
  EXPECT_THAT(error_of([&] { run(context, {floats(1)}); }),
              HasSubstr("rows of shapes [1] and [2] cannot be stacked"));
}

TEST(HostWork, OnlyAValueFromTheDeviceIsWaitedFor) {
  const struct {
    std::string_view graph;
    std::vector<Tensor> inputs;
    i64 waits;
  } cases[] = {{kCounted, {floats(50)}, 0}, {kPrefix, {floats(8), integer(2)}, 1}};
  for (const auto& [graph, inputs, waits] : cases) {
    const auto device = std::make_shared<LazyDevice>();
    Context context(engine_of(parse_graph(graph), device));
    for (int i = 0; i < inputs.size(); ++i) context.upload(i, inputs[i]);
    context.enqueue();
    device->counts.waits = device->counts.binds = 0;
    context.enqueue();
    EXPECT_EQ(device->counts.waits, waits);
    EXPECT_EQ(device->counts.binds, 0);
    context.wait();
  }
}

}  // namespace
}  // namespace kiln::test
