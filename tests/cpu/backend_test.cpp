// Faults, narrow types, knobs and very large tensors.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "harness.h"

namespace kiln::test {
namespace {

TEST(CpuBackend, ReportsBadIndicesAndStaysInside) {
  const struct {
    std::string_view call;
    i64 size, index;
    Fault fault;
  } cases[] = {
      {"gather(%x, %i)", 3, 2, Fault::None},
      {"gather(%x, %i)", 3, 3, Fault::BadIndex},
      {"gather(%x, %i)", 3, -100000, Fault::BadIndex},
      {"gather(%x, select(less(%i, 0), add(%i, 3), %i))", 3, -3, Fault::None},
      {"gather(%x, select(less(%i, 0), add(%i, 3), %i))", 3, -4, Fault::BadIndex},
      {"gather(%x, %i)", 0, 0, Fault::BadIndex},
      {"pad(gather(%x, sub(%i, 1)), f32[]{0}, before=[2], after=[2])", 3, 1, Fault::None},
      {"scatter(%x, f32[1]{1}, %i, combine=add)", 3, 100000, Fault::BadIndex},
      {"scatter(%x, f32[1]{1}, %i, combine=replace)", 0, 0, Fault::BadIndex},
  };
  for (const auto& [call, size, index, fault] : cases) {
    const Graph graph = parse_graph(fmt::format("input %x: f32[n] input %i: i64[1] output {}", call));
    const CpuRun run =
        run_on_cpu(graph, {Tensor::zeros(DType::F32, {size}), Tensor::of_integers(DType::I64, {1}, {index})});
    EXPECT_EQ(run.fault, fault) << call << " at " << index << " of " << size;
  }
}

TEST(CpuBackend, RoundsNarrowedValuesOnlyWhenAskedToEmulate) {
  constexpr std::string_view kStored = R"(
    %a = narrowed cast(%x, dtype=f16)
    output matmul(%a, f16[1, 2]{1, 1}, dtype=f32))";
  constexpr std::string_view kFused = R"(
    %a = narrowed cast(%x, dtype=f16)
    output cast(%a, dtype=f32))";
  constexpr std::string_view kModelsOwn = "output cast(neg(neg(cast(%x, dtype=f16))), dtype=f32)";
  const struct {
    std::string_view body, emulate;
    double input, result;
    Fault fault;
  } cases[] = {
      {kStored, "0", 2049, 2049, Fault::None},         {kStored, "1", 2049, 2048, Fault::None},
      {kStored, "0", 1e5, 1e5, Fault::None},           {kStored, "1", 1e5, INFINITY, Fault::Overflow},
      {kStored, "1", INFINITY, INFINITY, Fault::None}, {kFused, "1", 1e5, 1e5, Fault::None},
      {kModelsOwn, "0", 2049, 2048, Fault::None},      {kModelsOwn, "1", 1e5, INFINITY, Fault::None},
  };
  for (const auto& [body, emulate, input, result, fault] : cases) {
    SCOPED_TRACE(fmt::format("{} on {} with emulate-narrow={}", body, input, emulate));
    const CpuRun run =
        run_on_cpu(parse_graph(fmt::format("input %x: f32[1, 1] {}", body)),
                   {Tensor::of(DType::F32, {1, 1}, {input})}, {{"emulate-narrow", std::string(emulate)}});
    EXPECT_EQ(run.outputs[0].to_doubles()[0], result);
    EXPECT_EQ(run.fault, fault);
  }
}

TEST(CpuBackend, RefusesBadKnobs) {
  const std::pair<Knobs, std::string> cases[] = {{{{"thread", "2"}}, "no knob 'thread'"},
                                                 {{{"threads", "0"}}, "from 1 to"},
                                                 {{{"threads", "2x"}}, "not '2x'"},
                                                 {{{"emulate-narrow", "yes"}}, "0 or 1"}};
  for (const auto& [knobs, message] : cases)
    EXPECT_THAT(error_of([&] { open_cpu(knobs); }), testing::HasSubstr(message));
}

TEST(CpuBackend, RunsOnThreadsAfterAFork) {
  const Graph graph = parse_graph("input %x: f32[500000] output exp(%x)");
  const std::vector<Tensor> inputs = random_inputs(graph);
  const auto run = [&] { return run_on_cpu(graph, inputs, {{"threads", "2"}}).outputs; };
  const std::vector<Tensor> before = run();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(tensors_match(run(), before, kExact) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(CpuBackend, UsesTheInstructionSetAskedFor) {
  const char* wanted = std::getenv("KILN_CPU_ISA");
  if (!wanted) GTEST_SKIP() << "KILN_CPU_ISA is not set";
  EXPECT_THAT(open_cpu()->info().name, testing::HasSubstr(wanted));
}

// Needs 7 GB; run with --gtest_also_run_disabled_tests.
TEST(CpuBackend, DISABLED_IndexesBeyond2To31Elements) {
  constexpr i64 kRows = 46400;
  const Graph graph = parse_graph(R"(
    input %x: u8[n, n]
    %t = add(transpose(%x, perm=[1, 0]), 1)
    output %t
    output reduce(cast(%x, dtype=i64), axes=[0, 1], combine=add)
    output gather(reshape(%x, shape=[n*n]), dims(values=[n*n-2], shape=[1])))");
  const Tensor x = Tensor::zeros(DType::U8, {kRows, kRows});
  x.elements<u8>()[kRows * kRows - 2] = 5;
  const std::vector<Tensor> outputs = run_on_cpu(graph, {x}).outputs;
  const std::span transposed = outputs[0].elements<u8>();
  EXPECT_EQ(transposed[kRows * (kRows - 1) - 1], 6);
  EXPECT_EQ(transposed.back(), 1);
  EXPECT_THAT(outputs[1].to_integers(), testing::ElementsAre(5));
  EXPECT_THAT(outputs[2].to_integers(), testing::ElementsAre(5));
}

}  // namespace
}  // namespace kiln::test
