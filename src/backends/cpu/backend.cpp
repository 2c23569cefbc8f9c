#include "compiler/backend.h"

#include <algorithm>
#include <charconv>

#include "backends/cpu/memory.h"
#include "backends/cpu/prepare.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/queue.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/tactic.h"
#include "backends/cpu/threads.h"
#include "base/mapped_file.h"
#include "base/parallel.h"

namespace kiln::cpu {
namespace {

// The ceilings of a typical core.
constexpr double kCyclesPerSecond = 3.5e9;
constexpr double kBytesPerSecond = 32 * kCyclesPerSecond;  // from the second cache

struct Settings {
  int threads = std::min(thread_count(), available_cores());
  PrepareOptions rewrites{.in_pairs = processor().separate_adders};

  explicit Settings(const std::map<std::string, std::string>& knobs) {
    for (const auto& [name, value] : knobs) {
      if (name == "threads") {
        constexpr int kMostThreads = 4096;
        const char* end = value.data() + value.size();
        const auto [stop, error] = std::from_chars(value.data(), end, threads);
        require(stop == end && error == std::errc() && threads >= 1 && threads <= kMostThreads,
                "the CPU knob threads takes a number from 1 to {}, not '{}'", kMostThreads, value);
      } else if (name == "emulate-narrow" || name == "pairs") {
        require(value == "0" || value == "1", "the CPU knob {} takes 0 or 1, not '{}'", name, value);
        (name == "pairs" ? rewrites.in_pairs : rewrites.emulate_narrow) = value == "1";
      } else {
        throw Error(fmt::format("the CPU back end has no knob '{}'", name),
                    "use threads, pairs or emulate-narrow");
      }
    }
  }
};

const Tactic& tactic_of(const Node* anchor) {
  if (!anchor) return kMapTactic;
  const Tactic* tactic = tactic_for(*anchor);
  ensure(tactic != nullptr, "{} was not expanded for the CPU", describe(*anchor));
  return *tactic;
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options) : settings_(options.knobs) {
    const int threads = settings_.threads;
    info_.name = fmt::format("CPU ({}, {} thread{})", processor(), threads, threads == 1 ? "" : "s");
    info_.target = fmt::format("cpu {}{}{}", processor(), settings_.rewrites.in_pairs ? " pairs" : "",
                               settings_.rewrites.emulate_narrow ? " emulate-narrow" : "");
    info_.shares_host_memory = true;
    info_.has_fp8 = settings_.rewrites.emulate_narrow;
    info_.f32_flops = info_.narrow_flops = 2 * threads * kCyclesPerSecond / product_cycles(1);
    info_.bytes_per_second = kBytesPerSecond * threads;
  }

  const DeviceInfo& info() const override { return info_; }
  Graph prepare(const Graph& graph) const override { return cpu::prepare(graph, settings_.rewrites); }

  OperandNeed need(const Node& anchor, int operand) const override {
    const Tactic& tactic = tactic_of(&anchor);
    return tactic.need ? tactic.need(anchor, operand) : OperandNeed();
  }
  Extents result_order(const Node& anchor) const override {
    const Tactic& tactic = tactic_of(&anchor);
    return tactic.result_order ? tactic.result_order(anchor) : Extents();
  }
  bool takes_epilogue(const Node& anchor) const override { return tactic_of(&anchor).takes_epilogue; }

  // One candidate: timing a kernel alone finds its weights in cache, where a whole model does not, and so
  // would choose worse than the tactics' own estimates.
  std::vector<Candidate> propose(const Region& region, const Bindings& typical) const override {
    Choice choice = tactic_of(region.anchor).choose(region, typical);
    const double seconds =
        std::max(region.flops(typical) / info_.f32_flops, region.bytes(typical) / info_.bytes_per_second);
    return {{.name = std::move(choice.name),
             .estimated_seconds = seconds,
             .plain = true,
             .workspace_bytes = choice.workspace_bytes,
             .load = [load = choice.load, typical, threads = settings_.threads](const Region& equal,
                                                                                const Binaries&) {
               const ThreadLimit limit(threads);
               KernelPtr kernel = load(equal, typical);
               for (const RegionBuffer& buffer : equal.buffers) finish_reading(buffer.constant);
               return kernel;
             }}};
  }

  std::shared_ptr<void> allocate(std::size_t bytes) const override { return allocate_memory(bytes); }
  std::unique_ptr<Queue> new_queue() const override { return new_host_queue(settings_.threads); }

 private:
  Settings settings_;
  DeviceInfo info_;
};

}  // namespace
}  // namespace kiln::cpu

extern "C" [[gnu::visibility("default")]] void kiln_open_backend(const kiln::BackendOptions& options,
                                                                 std::shared_ptr<kiln::Backend>& result) {
  result = std::make_shared<kiln::cpu::CpuBackend>(options);
}
