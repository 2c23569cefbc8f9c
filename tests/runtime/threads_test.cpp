// `make sanitize` runs these under ThreadSanitizer.
#include <barrier>
#include <thread>

#include "builder/build.h"
#include "kiln/file.h"
#include "on_each_device.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

using runtime::Context;

constexpr int kThreads = 16;
constexpr Tolerance kSums{.of_largest = 1e-5};

/// Has the threads start together, and waits for them.
void on_each_thread(const std::function<void(int)>& work) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

/// What a graph gives at each of several values of n.
class Answers {
 public:
  explicit Answers(const Graph& graph) {
    for (const i64 n : {1, 2, 3, 5, 8, 11, 17}) {
      inputs_.push_back(random_inputs(graph, {{"n", n}}));
      outputs_.push_back(reference::interpret(graph, inputs_.back()));
    }
  }

  /// In an order that differs from thread to thread.
  void check(const runtime::EnginePtr& engine, int thread) const {
    Context context(engine);
    for (std::size_t turn = 0; turn < 2 * inputs_.size(); ++turn) {
      const std::size_t i = (thread + turn * (1 + thread % 6)) % inputs_.size();
      EXPECT_TRUE(tensors_match(run(context, inputs_[i]), outputs_[i], kSums)) << "thread " << thread;
    }
  }

 private:
  std::vector<std::vector<Tensor>> inputs_, outputs_;
};

constexpr std::string_view kProducts = R"(
  input %x: f32[n, 24]
  input %w1: f32[24, 24]
  input %w2: f32[24, 24]
  %a = tanh(matmul(%x, %w1, dtype=f32))
  output matmul(add(matmul(%a, %w2, dtype=f32), softmax(%a, axis=1)), %w2, dtype=f32))";

constexpr std::string_view kPictures = R"(
  symbol n: 1..32
  input %x: f32[1, 16, n, 6]
  input %w1: f32[16, 16, 3, 3]
  input %w2: f32[16, 1, 3, 3]
  %a = max(conv(%x, %w1, groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]), 0)
  %b = conv(%a, %w2, groups=16, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1])
  output pool(%b, kind=max, taps=[1, 2], strides=[1, 2], dilations=[1, 1], before=[0, 0], after=[0, 0]))";

constexpr std::string_view kSequences = R"(
  input %x: f32[1, 2, n, 16]
  input %steps: f32[n, 2, 8]
  input %w: f32[8, 8]
  input %state: f32[2, 8]
  %all, %last = recurrent(%steps, %w, %state, cell=rnn, f=tanh)
  output normalize(attention(%x, %x, %x, scale=0.25), axes=[3], epsilon=1e-5, center=1)
  output %all
  output argsort(%steps, axis=0))";

constexpr std::string_view kLoop = R"(
  input %x: f32[n]
  %sum = loop(dims(values=[n], shape=[]), bool[]{1}, f32[1]{0}, %x, carried=1, shape0=[1], defines=[], body={
    input %trip: i64[]
    input %so_far: f32[1]
    input %all: f32[n]
    output bool[]{1}
    output add(%so_far, abs(gather(%all, reshape(%trip, shape=[1]))))
  })
  output %sum)";

KILN_ON_EACH_DEVICE(Threads);

TEST_P(Threads, ShareAnEngineAtChangingShapes) {
  for (const std::string_view text : {kProducts, kPictures, kSequences, kLoop}) {
    const runtime::EnginePtr shared = engine(text);
    const Answers answers(shared->graph());
    on_each_thread([&](int thread) { answers.check(shared, thread); });
  }
}

TEST(CpuThreads, LoadRunAndDropEnginesOfTheirOwn) {
  const runtime::EnginePtr first = engine_of(parse_with_weights(kPictures), compiler::open_backend("cpu"));
  const Answers answers(first->graph());
  const Tensor file = runtime::serialize_engine(first->contents());
  on_each_thread([&](int thread) {
    answers.check(builder::load_engine_bytes(as_text(file), {.device = "cpu", .tuning = kUntuned}), thread);
  });
}

TEST(CpuThreads, ShareAnEngineThatIsSpecialisedAsTheyRun) {
  const network::Network sum{.inputs = {{"x", DType::F32, std::vector<network::Size>{{2}, {2}}},
                                        {"axes", DType::I64, std::vector<network::Size>{{1}}}},
                             .outputs = {{"y"}},
                             .layers = {{"sum", "ReduceSum", {"x", "axes"}, {"y"}, {{"keepdims", i64{0}}}}}};
  const runtime::EnginePtr shared = builder::build_engine(sum, {{}, {.device = "cpu", .tuning = kUntuned}});
  const std::vector<double> sums[] = {{4, 6}, {3, 7}};
  on_each_thread([&](int thread) {
    Context context(shared);
    for (int turn = thread; turn < thread + 4; ++turn) {
      const std::vector<NamedTensor> results =
          context.run({{"x", Tensor::of(DType::F32, {2, 2}, {1, 2, 3, 4})},
                       {"axes", Tensor::of_integers(DType::I64, {1}, {turn % 2})}});
      EXPECT_EQ(results.at(0).tensor.to_doubles(), sums[turn % 2]);
    }
  });
}

}  // namespace
}  // namespace kiln::test
