#include "fake_backend.h"

#include <algorithm>
#include <cstring>

#include "ir/text.h"

namespace kiln::test {
namespace {

struct FakeKernel : Kernel {
  FakeCandidate traits;
  Dim size;
  int written = 0;
};

class FakeQueue : public Queue {
 public:
  explicit FakeQueue(const FakeBackend& backend) : backend_(backend) {}

  std::unique_ptr<Batch> new_batch() override { return std::make_unique<FakeBatch>(*this); }
  void copy(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void wait() override {}
  u32 take_fault() override { return 0; }

  std::vector<double> time(int count, const std::function<void()>& enqueue) override {
    std::vector<double> seconds;
    for (int i = 0; i < count; ++i) {
      clock_ = 0;
      enqueue();
      seconds.push_back(clock_);
    }
    return seconds;
  }

 private:
  class FakeBatch : public Batch {
   public:
    explicit FakeBatch(FakeQueue& queue) : queue_(queue) {}
    void bind(std::span<const Launch> launches, const Bindings& sizes) override {
      launches_.assign(launches.begin(), launches.end());
      sizes_ = sizes;
    }
    void run() override {
      for (const Launch& launch : launches_) queue_.negate(launch, sizes_, launch.id != launches_.front().id);
    }

   private:
    FakeQueue& queue_;
    std::vector<Launch> launches_;
    Bindings sizes_;
  };

  void negate(const Launch& launch, const Bindings& sizes, bool after_another) {
    const auto& kernel = dynamic_cast<const FakeKernel&>(*launch.kernel);
    const FakeCandidate& traits = kernel.traits;
    require(traits.flaw != Flaw::FailsToLaunch, "too many threads");
    const i64 size = kernel.size.evaluate(sizes);
    const i64 count = traits.flaw == Flaw::SkipsTheLast ? size - 1 : size - size % traits.multiple;
    const float factor = traits.flaw == Flaw::WrongValues ? -1.05f : -1;
    const auto* from = static_cast<const float*>(launch.buffers[1 - kernel.written]);
    std::transform(from, from + count, static_cast<float*>(launch.buffers[kernel.written]),
                   [&](float x) { return x * factor; });
    std::memset(launch.workspace, 1, size * traits.workspace_each);
    clock_ += traits.seconds + traits.seconds_each * static_cast<double>(size);
    if (after_another) clock_ += traits.seconds_after_another;
    backend_.launches.push_back({traits.name, size});
  }

  const FakeBackend& backend_;
  double clock_ = 0;
};

}  // namespace

FakeBackend::FakeBackend(std::vector<FakeCandidate> candidates, double plain_estimate)
    : candidates_(std::move(candidates)) {
  candidates_.push_back({.name = "plain", .estimate = plain_estimate, .seconds = 1});
}

Graph FakeBackend::prepare(const Graph& graph) const { return parse_graph(print_graph(graph)); }

std::vector<Candidate> FakeBackend::propose(const Region& region, const Bindings& /*typical*/) const {
  std::vector<Candidate> proposed;
  for (const FakeCandidate& traits : candidates_) {
    const Dim size = product(region.epilogue.shape);
    const std::string key = traits.name + traits.source_version;
    const auto compile = [this, traits] {
      ++compilations;
      require(traits.flaw != Flaw::FailsToCompile, "syntax error");
      return "code of " + traits.name;
    };
    const auto load = [traits, key, size](const Region& own, const Binaries& binaries) {
      require(traits.flaw != Flaw::FailsToLoad, "too many registers");
      require(binaries.at(key) == "code of " + traits.name, "it was given other code");
      auto kernel = std::make_shared<FakeKernel>();
      kernel->traits = traits;
      kernel->size = size;
      kernel->written = own.buffers[0].written ? 0 : 1;
      return kernel;
    };
    proposed.push_back({.name = traits.name,
                        .estimated_seconds = traits.estimate,
                        .guard = is_equal(size % traits.multiple, 0),
                        .plain = traits.name == "plain",
                        .workspace_bytes = size * traits.workspace_each,
                        .sources = {{key, compile}},
                        .load = load});
  }
  return proposed;
}

std::shared_ptr<void> FakeBackend::allocate(std::size_t bytes) const {
  return {std::aligned_alloc(256, bytes), std::free};
}

std::unique_ptr<Queue> FakeBackend::new_queue() const { return std::make_unique<FakeQueue>(*this); }

}  // namespace kiln::test
