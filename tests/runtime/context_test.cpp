#include "on_each_device.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

using runtime::Context;
using testing::AllOf;
using testing::HasSubstr;

KILN_ON_EACH_DEVICE(Running);

/// Two branches that meet again, with weights and intermediate values.
constexpr std::string_view kBranches = R"(
  input %x: f32[n, 24]
  input %w1: f32[24, 24]
  input %w2: f32[24, 24]
  %a = tanh(matmul(%x, %w1, dtype=f32))
  %b = matmul(matmul(%a, %w2, dtype=f32), %w1, dtype=f32)
  %c = softmax(matmul(%a, %w1, dtype=f32), axis=1)
  output "y" = matmul(add(%b, %c), %w2, dtype=f32))";
constexpr Tolerance kSums{.of_largest = 1e-5};

constexpr std::string_view kLookup = R"(
  input %i: i64[n]
  %y = gather(f32[3]{10, 20, 30}, %i) from("embedding")
  output "y" = %y)";

Tensor rows(i64 count, u64 seed = 0) { return random_tensor(DType::F32, {count, 24}, seed); }
Tensor expected(const Context& context, const Tensor& x) {
  return reference::interpret(context.engine().graph(), {x}).at(0);
}
Profile profile_of(std::string_view range) { return {.shapes = {{"x", ExtentRange::parse(range)}}}; }

TEST_P(Running, TakesAnySizeInAnyOrder) {
  Context context(engine(kBranches));
  for (const i64 n : {5, 5, 1, 0, 300, 5})
    EXPECT_TRUE(matches_interpreter(context, {rows(n, n)}, kSums)) << n;
}

TEST_P(Running, GivesOutputsThatAreInputsConstantsRepeatsOrEmpty) {
  Context context(engine(R"(
    input %x: f32[n, 2]
    input %unused: i64[]
    %y = neg(%x)
    output "same" = %x
    output "constant" = i64[2]{4, 5}
    output "y" = %y
    output "y again" = %y
    output "empty" = slice(%x, starts=[0, 0], steps=[1, 1], shape=[n, 0])
    output "sum" = reduce(%x, axes=[0], combine=add))"));
  for (const i64 n : {3, 0}) {
    EXPECT_TRUE(matches_interpreter(context, random_inputs(context.engine().graph(), {{"n", n}}))) << n;
  }
}

TEST_P(Running, NamesWhatIsWrongWithTheInputs) {
  Context context(engine(R"(
    input %x: f32[n, 4]
    input %y: f32[n]
    check(condition=1-mod(n, 2), message="{} rows cannot be paired", values=[n]) from("pairs")
    output neg(%x)
    output neg(%y))",
                         {profile_of("2x4:4x4:8x4")}));
  const auto f32 = [](Extents shape) { return Tensor::zeros(DType::F32, std::move(shape)); };
  const struct {
    runtime::NamedTensors inputs;
    std::string_view message;
  } cases[] = {
      {{{"x", f32({2, 4})}, {"z", f32({2})}}, "no input named 'z'\n  fix: its inputs are 'x', 'y'"},
      {{{"x", f32({2, 4})}}, "input 'y' is missing; it takes f32[n]"},
      {{{"x", f32({2, 4})}, {"y", Tensor::zeros(DType::I32, {2})}}, "input 'y' takes f32, not i32"},
      {{{"x", f32({8})}, {"y", f32({2})}}, "input 'x' has 1 axes (8), but the engine takes 2 (nx4)"},
      {{{"x", f32({10, 4})}, {"y", f32({10})}},
       "range 2x4:4x4:8x4\n  fix: rebuild with --shape x=2x4:4x4:10x4"},
      {{{"x", f32({2, 5})}, {"y", f32({2})}}, "fix: if the model takes that shape, rebuild"},
      {{{"x", f32({2, 4})}, {"y", f32({4})}},
       "size 'n' is 2 on axis 0 of input 'x', but 4 on axis 0 of input 'y'"},
      {{{"x", f32({3, 4})}, {"y", f32({3})}}, "node 'pairs': 3 rows cannot be paired"},
  };
  for (const auto& [inputs, message] : cases) {
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_THAT(error_of([&] { context.run(inputs); }), HasSubstr(message));
    EXPECT_TRUE(matches_interpreter(context, random_inputs(context.engine().graph(), {{"n", 4}})));
  }
}

TEST_P(Running, AcceptsAnyProfileUnlessOneIsSelected) {
  Context context(engine(kBranches, {profile_of("1x24:4x24"), profile_of("10x24:12x24:20x24")}));
  EXPECT_EQ(context.engine().typical_shape(0, 1), (Extents{12, 24}));
  for (const i64 n : {2, 15}) EXPECT_TRUE(matches_interpreter(context, {rows(n)}, kSums));
  EXPECT_THAT(error_of([&] { run(context, {rows(7)}); }), HasSubstr("fit none of the 2 profiles"));
  context.select_profile(0);
  EXPECT_THAT(error_of([&] { run(context, {rows(15)}); }),
              HasSubstr("outside the engine's range 1x24:4x24:4x24"));
  EXPECT_THAT(error_of([&] { context.select_profile(2); }), HasSubstr("no profile 2"));
}

TEST_P(Running, UsesTheCallersBuffersHoweverTheyAreAlignedOrShared) {
  Context context(engine("input %x: f32[n, 24]  output transpose(%x, perm=[1, 0])"));
  const Tensor x = rows(37);
  context.set_input_shape(0, x.shape());
  EXPECT_EQ(context.output_shape(0), (Extents{24, 37}));
  const struct {
    i64 input_shift, output_shift;
    bool in_place;
  } cases[] = {{0, 0, false}, {4, 0, false}, {0, 12, false}, {0, 0, true}, {8, 0, true}};
  for (const auto& [input_shift, output_shift, in_place] : cases) {
    void* input = to_device(x, input_shift);
    void* output = in_place ? input : to_device(rows(37, 9), output_shift);
    context.set_input_address(0, input);
    context.set_output_address(0, output, x.bytes());
    context.enqueue();
    context.wait();
    EXPECT_EQ(context.output_address(0), output);
    EXPECT_TRUE(tensors_match(to_host(output, DType::F32, {24, 37}), expected(context, x), kExact));
  }
}

TEST_P(Running, TakesItsOwnOutputAsTheNextInput) {
  Context context(engine("input %x: f32[n, 24]  output concat(neg(%x), %x, axis=0)"));
  Tensor x = rows(3);
  context.upload(0, x);
  for (int step = 0; step < 5; ++step) {
    context.enqueue();
    context.set_input_address(0, context.output_address(0));
    x = expected(context, x);
    if (step < 4) context.set_input_shape(0, context.output_shape(0));
  }
  EXPECT_TRUE(tensors_match(context.download(0), x, kExact));
}

TEST_P(Running, MisuseIsAnError) {
  Context context(engine(kBranches));
  const auto enqueue_error = [&] { return error_of([&] { context.enqueue(); }); };
  EXPECT_THAT(enqueue_error(), HasSubstr("the shape of input 'x' is not set"));
  context.set_input_shape(0, {-1, 24});
  EXPECT_THAT(enqueue_error(), HasSubstr("size 'n' is -1"));
  context.set_input_shape(0, {2, 25});
  EXPECT_THAT(enqueue_error(), HasSubstr("has shape 2x25, but the engine takes nx24"));
  context.set_input_shape(0, {2, 24});
  EXPECT_THAT(enqueue_error(), HasSubstr("input 'x' has no address"));
  EXPECT_THAT(error_of([&] { context.download(0); }), HasSubstr("has not been computed"));
  EXPECT_THAT(error_of([&] { context.set_input_address(1, nullptr); }), HasSubstr("no input 1"));

  context.upload(0, rows(2));
  context.set_output_address(0, to_device(rows(1)), rows(1).bytes());
  EXPECT_THAT(enqueue_error(), HasSubstr("output 'y' needs 192 bytes, but its buffer has 96"));
  context.set_output_allocator(0, [](std::size_t, const Extents&) { return nullptr; });
  EXPECT_THAT(enqueue_error(), HasSubstr("did not give the 192 bytes"));
  context.set_input_shape(0, {200, 24});
  EXPECT_THAT(enqueue_error(), HasSubstr("larger shape than the tensor that was uploaded"));

  run(context, {rows(2)});
  EXPECT_THAT(enqueue_error(), HasSubstr("input 'x' has no address"));
}

TEST_P(Running, RaisesAFaultOnceWithItsNode) {
  Context context(engine(kLookup));
  const Tensor good = Tensor::of_integers(DType::I64, {2}, {2, 0});
  const Tensor bad = Tensor::of_integers(DType::I64, {2}, {1, 3});
  const auto names_the_node = HasSubstr("node 'embedding': an index is out of range");
  EXPECT_THAT(error_of([&] { run(context, {bad}); }), names_the_node);
  EXPECT_TRUE(matches_interpreter(context, {good}));

  context.upload(0, bad);
  context.enqueue();
  EXPECT_THAT(error_of([&] { context.download(0); }), names_the_node);

  Context narrow(engine(R"(
    input %x: f32[2]
    %y = narrowed cast(%x, dtype=f16) from("scale")
    output %y)"));
  EXPECT_THAT(error_of([&] { run(narrow, {Tensor::of(DType::F32, {2}, {1, 1e6})}); }),
              AllOf(HasSubstr("node 'scale': a value is too large"), HasSubstr("fix: rebuild")));
}

TEST(Faults, TheNextRunRaisesAFaultThatNothingWaitedFor) {
  Context context(engine_of(parse_graph(kLookup), compiler::open_backend("cpu")));
  context.upload(0, Tensor::of_integers(DType::I64, {1}, {-1}));
  context.enqueue();
  EXPECT_THAT(error_of([&] { context.enqueue(); }), HasSubstr("index is out of range"));
}

TEST_P(Running, CountsRuns) {
  Context context(engine("symbol run_count  output dims(values=[run_count], shape=[])"));
  for (i64 count = 0; count < 3; ++count) EXPECT_EQ(run(context, {}).at(0).to_integers(), Extents{count});
}

TEST_P(Running, WorksInTheCallersArena) {
  Context context(engine(kBranches, {profile_of("1x24:64x24")}));
  const Tensor x = rows(64);
  context.upload(0, x);
  context.set_output_address(0, to_device(x));
  const std::size_t needed = context.arena_bytes();
  EXPECT_GE(needed, 2 * x.bytes());
  EXPECT_LE(needed, context.engine().arena_bytes());

  const std::shared_ptr<void> arena = backend_->allocate(needed);
  EXPECT_THAT(error_of([&] { context.set_arena(compiler::offset_by(arena.get(), 16), needed); }),
              HasSubstr("aligned"));
  context.set_arena(arena.get(), needed - 256);
  EXPECT_THAT(error_of([&] { context.enqueue(); }), HasSubstr(fmt::format("need {} bytes", needed)));
  context.set_arena(arena.get(), needed);
  context.enqueue();
  EXPECT_TRUE(tensors_match(context.download(0), expected(context, x), kSums));
  EXPECT_EQ(context.allocated_bytes(), x.bytes());
}

TEST_P(Running, ProfilesEachKernel) {
  Context context(engine(R"(
    input %x: f32[n, 24]
    input %w: f32[24, 8]
    %y = matmul(%x, %w, dtype=f32) from("dense")
    %z = argsort(%y, axis=1, descending=0) from("rank")
    output %z)"));
  context.upload(0, rows(10));
  const std::vector<LayerTime> times = context.profile(1);
  ASSERT_EQ(times.size(), context.engine().layers().size());
  EXPECT_EQ(times.front().layer.origins, Origin{"dense"});
  EXPECT_EQ(times.front().layer.flops, 2 * 10 * 24 * 8);
  EXPECT_EQ(times.back().layer.shape, (Extents{10, 8}));
  for (const LayerTime& time : times)
    EXPECT_TRUE(time.seconds > 0 && time.floor_seconds > 0) << time.layer.tactic;
  EXPECT_EQ(context.engine().layers().at(1).sources, std::vector{0});
  EXPECT_EQ(context.time(3).size(), 3);
}

TEST(HostWork, ARepeatedRunOnlyLaunches) {
  const auto device = std::make_shared<LazyDevice>();
  Context context(engine_of(parse_with_weights(kBranches), device));
  context.upload(0, rows(8));
  const auto work_of_a_run = [&] {
    const auto counts = [&] {
      return Extents{device->counts.binds, device->counts.waits, device->counts.allocations};
    };
    Extents work = counts();
    context.enqueue();
    std::ranges::transform(counts(), work, work.begin(), std::minus());
    return work;
  };
  work_of_a_run();
  context.set_input_shape(0, {8, 24});
  EXPECT_EQ(work_of_a_run(), (Extents{0, 0, 0}));
  context.set_input_shape(0, {7, 24});
  EXPECT_EQ(work_of_a_run(), (Extents{1, 0, 0}));
  context.wait();
}

TEST(DeviceMemory, StaysFlatAndIsAllGivenBack) {
  const auto device = std::make_shared<LazyDevice>();
  {
    Context context(engine_of(parse_with_weights(kBranches), device));
    const i64 weights = device->counts.bytes_in_use;
    for (i64 n = 1; n <= 200; ++n) run(context, {rows(n)});
    EXPECT_LT(device->counts.allocations, 50);
    const i64 allocations = device->counts.allocations;
    for (i64 n = 1; n <= 200; ++n) run(context, {rows(n)});
    EXPECT_EQ(device->counts.allocations, allocations);
    EXPECT_EQ(context.allocated_bytes(), device->counts.bytes_in_use - weights);
  }
  EXPECT_EQ(device->counts.bytes_in_use, 0);
}

TEST(DeviceMemory, RunningOutLeavesTheContextUsable) {
  const auto device = std::make_shared<LazyDevice>();
  Context context(engine_of(parse_with_weights(kBranches), device));
  EXPECT_TRUE(matches_interpreter(context, {rows(4)}, kSums));
  device->limit = rows(150).bytes();
  EXPECT_THAT(error_of([&] { run(context, {rows(100)}); }), HasSubstr("out of memory"));
  EXPECT_TRUE(matches_interpreter(context, {rows(4)}, kSums));
}

}  // namespace
}  // namespace kiln::test
