// Opening the back end, copies, faults, and batches as CUDA graphs.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "harness.h"
#include "kiln/log.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

/// The plain candidate of a graph that is one region.
struct OneKernel {
  OneKernel(const Backend& backend, std::string_view text, i64 typical_n = 1)
      : plan(schedule(backend.prepare(parse_graph(text)), backend)) {
    Bindings typical;
    typical.set(Dim::symbol("n"), typical_n);
    const Region& region = plan.steps.at(0).region;
    const std::vector<Candidate> candidates = backend.propose(region, typical);
    const Candidate& plain = *std::ranges::find_if(candidates, &Candidate::plain);
    kernel = plain.load(region, compiled(plain.sources));
  }

  /// `ports` has the graph's inputs and then its outputs.
  Launch launch(const std::vector<void*>& ports, std::vector<int> after = {}) const {
    Launch launch{.kernel = kernel.get(), .after = std::move(after)};
    for (const int buffer : plan.steps[0].buffers) launch.buffers.push_back(ports.at(buffer));
    return launch;
  }

  Schedule plan;
  std::shared_ptr<const Kernel> kernel;
};

Bindings with_n(i64 value) {
  Bindings sizes;
  sizes.set(Dim::symbol("n"), value);
  return sizes;
}

TEST(CudaBackend, NamesWhatIsWrongWithItsOptions) {
  const struct {
    std::string architecture;
    Knobs knobs;
    std::string message;
  } cases[] = {
      {"sm_70", {}, "choose one of sm_75, sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120"},
      {"sm_89", {{"stream", "2"}}, "no knob 'stream'"},
      {"sm_89", {{"streams", "0"}}, "takes a number from 1 to 64, not '0'"},
      {"sm_89", {{"architecture", "sm_90"}}, "sm_89 cannot run code for sm_90a"},
  };
  for (const auto& [architecture, knobs, message] : cases) {
    EXPECT_THAT(error_of([&] { open_offline(architecture, knobs); }), HasSubstr(message));
  }
  EXPECT_THAT(error_of([] { open_offline("sm_89")->new_queue(); }), HasSubstr("only compiles"));
}

TEST(CudaBackend, SharesCodeBetweenNamesAndSizes) {
  const std::shared_ptr<Backend> backend = open_offline("sm_90a");
  const auto key_of = [&](std::string_view rows, std::string_view columns) {
    const Graph graph = parse_graph(
        fmt::format("input %x: f16[{0}, {1}] input %y: f16[{1}] output add(%x, %y)", rows, columns));
    Bindings typical;
    for (const Dim& symbol : product(graph.inputs()[0].value.shape()).symbols()) typical.set(symbol, 64);
    const Schedule plan = schedule(graph, *backend);
    return backend->propose(plan.steps.at(0).region, typical).at(0).sources.at(0).key;
  };
  EXPECT_EQ(key_of("a", "b"), key_of("z", "y"));
  EXPECT_EQ(key_of("100", "768"), key_of("37", "1024"));
  EXPECT_NE(key_of("100", "768"), key_of("100", "767"));
}

// All but two of the threads hand their work to helper processes.
TEST(CudaBackend, CompilesTheSameOnManyThreads) {
  const std::shared_ptr<Backend> backend = open_offline("sm_89");
  const Schedule plan = schedule(parse_graph("input %x: f32[9] output exp(%x)"), *backend);
  const CodeSource source = backend->propose(plan.steps.at(0).region, {}).at(0).sources.at(0);
  const std::string alone = source.compile();
  const LogLevel level = log_level();
  set_log_level(LogLevel::Debug);
  set_log_sink([&](LogLevel, std::string_view message) { ADD_FAILURE() << message; });
  std::array<std::string, 5> binaries;
  {
    std::vector<std::jthread> threads;
    for (std::string& binary : binaries) threads.emplace_back([&] { binary = source.compile(); });
  }
  set_log_sink({});
  set_log_level(level);
  EXPECT_EQ(std::ranges::count(binaries, alone), binaries.size());
}

TEST(CudaDevice, ReportsFaults) {
  KILN_REQUIRE_GPU();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::string_view narrowing = "input %x: f32[8] %y = narrowed cast(%x, dtype=f16) output %y";
  const std::string_view lookup = "input %x: f32[8] output gather(%x, cast(%x, dtype=i64))";
  const struct {
    std::string_view text;
    std::vector<double> x;
    Fault fault;
  } cases[] = {
      {narrowing, {1, 2, 3, 4, 5, 6, 7, -65519}, Fault::None},
      {narrowing, {1, 2, 3, 4, 5, 6, 7, -65520}, Fault::Overflow},
      {narrowing, {1, -kInfinity, kInfinity - kInfinity, 4, 5, 6, 7, 8}, Fault::None},
      {narrowing, {1, -kInfinity, 1e5, 4, 5, 6, 7, 8}, Fault::Overflow},
      {"input %x: f32[8] output cast(%x, dtype=f16)", {1, 2, 3, 4, 5, 6, 7, 1e5}, Fault::None},
      {lookup, {0, 1, 2, 3, 4, 5, 6, 7}, Fault::None},
      {lookup, {0, 1, 2, 8, 4, 5, 6, 7}, Fault::BadIndex},
      {lookup, {0, 1, 2, -1e12, 4, 5, 6, 7}, Fault::BadIndex},
      {"input %x: f32[8] output scatter(%x, %x, cast(%x, dtype=i64), combine=add)",
       {0, 1, 2, 1e9, 4, 5, 6, 7},
       Fault::BadIndex},
  };
  for (const auto& [text, x, fault] : cases) {
    for (const GpuRun& run :
         run_every_candidate(*open_gpu(), parse_graph(text), {Tensor::of(DType::F32, {8}, x)})) {
      EXPECT_EQ(run.fault, fault) << fmt::format("{} on {}", text, x);
    }
  }
}

TEST(CudaDevice, SaysHowMuchMemoryWasNeeded) {
  KILN_REQUIRE_GPU();
  EXPECT_THAT(error_of([] { open_gpu()->allocate((std::size_t{1} << 40) - 1); }),
              HasSubstr("1048576 MiB are needed"));
}

TEST(CudaDevice, CopiesPageableMemory) {
  KILN_REQUIRE_GPU();
  const std::shared_ptr<Backend> backend = open_gpu();
  const std::unique_ptr<Queue> queue = backend->new_queue();
  constexpr std::uintptr_t kPerThreadStream = 2;
  const std::pair<i64, std::uintptr_t> cases[] = {
      {1, 0}, {4 << 20, 0}, {(21 << 20) + 13, 0}, {21 << 20, kPerThreadStream}};
  for (const auto& [bytes, stream] : cases) {
    queue->use_stream(reinterpret_cast<void*>(stream));
    std::string sent(bytes, 0);
    for (i64 i = 0; i < bytes; i += 97) sent[i] = static_cast<char>(i % 251);
    std::string received(bytes, 1);
    const std::shared_ptr<void> memory = backend->allocate(bytes);
    queue->copy(memory.get(), sent.data(), bytes);
    queue->copy(received.data(), memory.get(), bytes);
    queue->wait();
    EXPECT_TRUE(sent == received) << bytes;
  }
}

// Each launch adds two earlier rows of a table into a third, so a missing edge or a stale node changes the
// sums.
TEST(CudaBatch, FollowsDependenciesThroughNewSizesAndAddresses) {
  KILN_REQUIRE_GPU();
  constexpr int kRows = 12;
  constexpr i64 kPitch = 1 << 14;
  for (const Knobs& knobs :
       {Knobs{}, Knobs{{"streams", "2"}}, Knobs{{"streams", "1"}, {"dependent_launch", "0"}}}) {
    const std::shared_ptr<Backend> backend = open_gpu(knobs);
    const OneKernel add(*backend,
                        "input %a: u32[n] input %b: u32[n] output add(mul(%a, 3), slice(%b, starts=[n-1], "
                        "steps=[-1], shape=[n]))");
    const std::unique_ptr<Queue> queue = backend->new_queue();
    const std::unique_ptr<Batch> batch = queue->new_batch();
    const std::shared_ptr<void> tables[] = {backend->allocate(kRows * kPitch * 4),
                                            backend->allocate(kRows * kPitch * 4)};

    for (int round = 0; round < 24; ++round) {
      const i64 n = round % 3 == 0 ? kPitch : 1 + 41 * round;
      u32* table = static_cast<u32*>(tables[round / 2 % 2].get());
      std::vector<u32> wanted(kRows * kPitch);
      std::iota(wanted.begin(), wanted.end(), round);
      const std::vector<u32> initial = wanted;
      queue->copy(table, initial.data(), initial.size() * 4);

      std::mt19937 random(round < 12 ? round / 6
                                     : round);  // some graphs are used again, and more are made than kept
      std::vector<Launch> launches;
      std::vector<std::array<u32, 3>> rows;
      while (launches.size() < 30) {
        const std::array<u32, 3> row{static_cast<u32>(random() % kRows), static_cast<u32>(random() % kRows),
                                     static_cast<u32>(random() % kRows)};
        if (row[2] == row[0] || row[2] == row[1]) continue;
        Launch& launch = launches.emplace_back(
            add.launch({table + row[0] * kPitch, table + row[1] * kPitch, table + row[2] * kPitch}));
        for (int earlier = 0; earlier < rows.size(); ++earlier) {
          if (std::ranges::count(row, rows[earlier][2]) + std::ranges::count(rows[earlier], row[2]) > 0)
            launch.after.push_back(earlier);
        }
        rows.push_back(row);
        for (i64 i = 0; i < n; ++i)
          wanted[row[2] * kPitch + i] = 3 * wanted[row[0] * kPitch + i] + wanted[row[1] * kPitch + n - 1 - i];
      }
      batch->bind(launches, with_n(n));
      batch->run();
      std::vector<u32> got(wanted.size());
      queue->copy(got.data(), table, got.size() * 4);
      queue->wait();
      ASSERT_TRUE(got == wanted) << fmt::format("round {} with {}", round, knobs);
    }
  }
}

template <class... Args>
void call_driver(const char* name, Args... args) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  ASSERT_EQ(reinterpret_cast<int (*)(Args...)>(function)(args...), 0) << name;
}

TEST(CudaBatch, JoinsTheCallersCapture) {
  KILN_REQUIRE_GPU();
  const std::shared_ptr<Backend> backend = open_gpu();
  const OneKernel increment(*backend, "input %a: u32[4] output add(%a, 1)");
  const std::unique_ptr<Queue> queue = backend->new_queue();
  const std::unique_ptr<Batch> batch = queue->new_batch();
  const std::shared_ptr<void> first = backend->allocate(16);
  const std::shared_ptr<void> second = backend->allocate(16);
  std::array<u32, 4> values{0, 10, 20, 30};
  queue->copy(first.get(), values.data(), 16);
  queue->wait();

  void* context = nullptr;
  void* stream = nullptr;
  void* graph = nullptr;
  void* executable = nullptr;
  call_driver("cuDevicePrimaryCtxRetain", &context, 0);
  call_driver("cuCtxPushCurrent_v2", context);
  call_driver("cuStreamCreate", &stream, 1);
  call_driver("cuStreamBeginCapture_v2", stream, 0);
  queue->use_stream(stream);
  batch->bind(std::vector{increment.launch({first.get(), second.get()}),
                          increment.launch({second.get(), first.get()}, {0})},
              {});
  batch->run();
  EXPECT_THAT(error_of([&] { queue->wait(); }), HasSubstr("being captured"));
  call_driver("cuStreamEndCapture", stream, &graph);
  call_driver("cuGraphInstantiateWithFlags", &executable, graph, u64{0});
  for (int replay = 0; replay < 3; ++replay) call_driver("cuGraphLaunch", executable, stream);
  batch->run();

  queue->use_stream(nullptr);
  queue->copy(values.data(), first.get(), 16);
  queue->wait();
  EXPECT_THAT(values, testing::ElementsAre(8, 18, 28, 38));
  call_driver("cuGraphExecDestroy", executable);
  call_driver("cuGraphDestroy", graph);
  call_driver("cuStreamDestroy_v2", stream);
  call_driver("cuCtxPopCurrent_v2", &context);
}

// Either would make the other fail, if graphs were made by capturing a stream.
TEST(CudaBatch, MakesGraphsWhileAnotherThreadWaitsForTheDevice) {
  KILN_REQUIRE_GPU();
  const std::shared_ptr<Backend> backend = open_gpu();
  const OneKernel increment(*backend, "input %a: u32[1] output add(%a, 1)");
  const std::unique_ptr<Queue> queue = backend->new_queue();
  const std::shared_ptr<void> places[] = {backend->allocate(4), backend->allocate(4)};
  std::vector<Launch> launches{increment.launch({places[0].get(), places[1].get()})};
  for (int i = 1; i < 100; ++i)
    launches.push_back(increment.launch({places[i % 2].get(), places[1 - i % 2].get()}, {i - 1}));

  const std::jthread waiting([](const std::stop_token& stop) {
    void* context = nullptr;
    call_driver("cuDevicePrimaryCtxRetain", &context, 0);
    call_driver("cuCtxSetCurrent", context);
    while (!stop.stop_requested() && !HasFailure()) call_driver("cuCtxSynchronize");
  });
  u32 count = 0;
  queue->copy(places[0].get(), &count, 4);
  for (int round = 0; round < 50; ++round) {
    const std::unique_ptr<Batch> batch = queue->new_batch();
    batch->bind(launches, {});
    batch->run();
    queue->wait();
  }
  queue->copy(&count, places[0].get(), 4);
  queue->wait();
  EXPECT_EQ(count, 5000);
}

// The large value is stored, transposed and reduced on the device; only checks of it come back.
TEST(CudaDevice, IndexesBeyond32Bits) {
  KILN_REQUIRE_GPU();
  constexpr i64 kRows = 40001;
  constexpr i64 kColumns = 60000;
  const std::shared_ptr<Backend> backend = open_gpu();
  const std::string shape = fmt::format("[n, {}]", kColumns);
  const OneKernel fill(*backend,
                       fmt::format("input %x: u8[n] output cast(rem(add(mul(iota(shape={0}, axis=0), 7), "
                                   "iota(shape={0}, axis=1)), 251), dtype=u8)",
                                   shape),
                       kRows);
  const OneKernel transpose(*backend, fmt::format("input %x: u8{} output transpose(%x, perm=[1, 0])", shape),
                            kRows);
  const OneKernel sum(
      *backend,
      fmt::format(
          "symbol n: 1..65536 input %x: u8[{}, n] output reduce(cast(%x, dtype=i32), axes=[1], combine=add)",
          kColumns),
      kRows);
  const std::shared_ptr<void> first = backend->allocate(kRows * kColumns);
  const std::shared_ptr<void> second = backend->allocate(kRows * kColumns);
  const std::unique_ptr<Queue> queue = backend->new_queue();
  const std::unique_ptr<Batch> batch = queue->new_batch();
  batch->bind(
      std::vector{fill.launch({nullptr, first.get()}), transpose.launch({first.get(), second.get()}, {0}),
                  sum.launch({second.get(), first.get()}, {1})},
      with_n(kRows));
  batch->run();
  std::vector<i32> sums(kColumns);
  queue->copy(sums.data(), first.get(), kColumns * 4);
  queue->wait();

  std::vector<i32> wanted(kColumns);
  for (i64 column = 0; column < kColumns; ++column) {
    for (i64 row = 0; column < 251 && row < kRows; ++row)
      wanted[column] += static_cast<i32>((7 * row + column) % 251);
    wanted[column] = wanted[column % 251];
  }
  EXPECT_TRUE(sums == wanted);
}

}  // namespace
}  // namespace kiln::test
