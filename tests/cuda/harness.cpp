#include "harness.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>

#include "base/module.h"
#include "base/parallel.h"
#include "compiler/disk_cache.h"
#include "compiler/plan.h"
#include "ir/ops.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

bool matches_pattern(const Candidate& candidate) {
  const char* pattern = std::getenv("KILN_TEST_KERNELS");
  return !pattern || fnmatch(pattern, candidate.name.c_str(), FNM_EXTMATCH) == 0;
}

const bool kIsBrief = std::getenv("KILN_TEST_BRIEF") != nullptr;

/// A candidate's name without its numbers.
std::string form_of(const Candidate& candidate) {
  std::string name = candidate.name;
  std::erase_if(name, [](char letter) { return std::isdigit(letter); });
  return name;
}

constexpr i64 kFenceBytes = 1024;
constexpr int kGarbage = 0xff;

std::shared_ptr<Backend> open_cuda(const BackendOptions& options) {
  std::shared_ptr<Backend> backend;
  reinterpret_cast<OpenBackend*>(module_symbol("cuda", "kiln_open_backend"))(options, backend);
  return backend;
}

std::string binary_of(const CodeSource& source) {
  const char* folder = std::getenv("KILN_TEST_CACHE");
  const compiler::DiskCache cache = folder ? compiler::DiskCache(folder) : compiler::DiskCache();
  if (std::optional<std::string> kept = cache.find(source.key)) return std::move(*kept);
  std::string binary = source.compile();
  cache.insert(source.key, binary);
  return binary;
}

/// A graph's regions with all their candidates, the best by the cost model first.
struct Offers {
  Offers(const Backend& backend, const Graph& graph, const Bindings& typical)
      : plan(schedule(backend.prepare(graph), backend)) {
    std::erase_if(plan.steps, [](const Step& step) { return step.control && step.control->is(ops::kCheck); });
    for (const Step& step : plan.steps) {
      ensure(!step.control, "the harness runs no control flow");
      std::vector<Candidate>& offered = candidates.emplace_back(backend.propose(step.region, typical));
      std::erase_if(offered, [](const Candidate& candidate) {
        return !candidate.installed() || (!candidate.plain && !matches_pattern(candidate));
      });
      std::ranges::stable_sort(offered, {}, &Candidate::estimated_seconds);
      std::set<std::string> forms;
      std::erase_if(offered, [&](const Candidate& candidate) {
        return kIsBrief && !forms.insert(form_of(candidate)).second && !candidate.plain;
      });
      EXPECT_EQ(std::ranges::count_if(offered, [](const Candidate& c) { return c.plain && c.guard == 1; }), 1)
          << step.region.key();
      for (const Candidate& candidate : offered) {
        EXPECT_EQ(std::ranges::count(offered, candidate.name, &Candidate::name), 1) << candidate.name;
        sources.insert(sources.end(), candidate.sources.begin(), candidate.sources.end());
      }
    }
  }

  void load(const Binaries& binaries) {
    for (std::size_t step = 0; step < candidates.size(); ++step) {
      kernels.emplace_back();
      for (const Candidate& candidate : candidates[step])
        kernels.back().push_back(candidate.load(plan.steps[step].region, binaries));
    }
  }

  Schedule plan;
  std::vector<std::vector<Candidate>> candidates;
  std::vector<std::vector<std::shared_ptr<const Kernel>>> kernels;
  std::vector<CodeSource> sources;
};

/// Buffers in one block of memory, with fences between them.
class FencedBuffers {
 public:
  int add(i64 bytes, Tensor contents = {}) {
    places_.push_back({total_, bytes, std::move(contents)});
    total_ += round_up(bytes + kFenceBytes, kFenceBytes);
    return static_cast<int>(places_.size()) - 1;
  }

  void reset(const Backend& backend, Queue& queue) {
    if (!device_) device_ = backend.allocate(total_);
    host_.assign(total_, static_cast<char>(kGarbage));
    for (const Place& place : places_) {
      if (place.contents.size() > 0) std::memcpy(&host_[place.start], place.contents.data(), place.bytes);
    }
    queue.copy(device_.get(), host_.data(), total_);
  }

  void* address(int buffer) const { return static_cast<char*>(device_.get()) + places_[buffer].start; }

  /// False if a fence was written to.
  bool download(Queue& queue) {
    queue.copy(host_.data(), device_.get(), total_);
    queue.wait();
    const auto untouched = [&](i64 start) { return host_.compare(start, kFenceBytes, kFence) == 0; };
    return std::ranges::all_of(places_, [&](const Place& place) {
      return untouched(place.start - kFenceBytes) && untouched(place.start + place.bytes);
    });
  }

  Tensor downloaded(int buffer, DType dtype, Extents shape) const {
    Tensor tensor(dtype, std::move(shape));
    std::memcpy(tensor.data(), &host_[places_[buffer].start], tensor.bytes());
    return tensor;
  }

 private:
  struct Place {
    i64 start, bytes;
    Tensor contents;
  };
  inline static const std::string kFence = std::string(kFenceBytes, static_cast<char>(kGarbage));

  std::vector<Place> places_;
  i64 total_ = kFenceBytes;
  std::shared_ptr<void> device_;
  std::string host_;
};

/// Runs a plan at one set of sizes.
class Trial {
 public:
  Trial(const Backend& backend, const Offers& offers, const std::vector<Tensor>& inputs)
      : backend_(backend), offers_(offers), sizes_(sizes_of(*offers.plan.graph, inputs)) {
    for (const Buffer& buffer : offers.plan.buffers) {
      memory_.add(buffer.size.evaluate(sizes_) * static_cast<i64>(bytes_of(buffer.dtype)),
                  buffer.role == Buffer::Role::Input ? inputs[buffer.port] : buffer.constant);
    }
    for (std::size_t step = 0; step < offers.candidates.size(); ++step) {
      if (compiler::result_count(offers.plan.steps[step].region).evaluate(sizes_) == 0) continue;
      std::vector<Choice>& allowed = choices_.emplace_back();
      for (std::size_t i = 0; i < offers.candidates[step].size(); ++i) {
        const Candidate& candidate = offers.candidates[step][i];
        if (candidate.guard.evaluate(sizes_))
          allowed.push_back({step, i, memory_.add(candidate.workspace_bytes.evaluate(sizes_))});
      }
      const auto is_unwanted = [&](const Choice& choice) {
        return !matches_pattern(offers.candidates[step][choice.candidate]);
      };
      if (!std::ranges::all_of(allowed, is_unwanted)) std::erase_if(allowed, is_unwanted);
      turns_ = std::max(turns_, allowed.size());
    }
  }

  std::size_t turns() const { return turns_; }

  GpuRun run(Queue& queue, Batch& batch, std::size_t turn) {
    GpuRun result{std::vector<Tensor>(offers_.plan.graph->outputs().size())};
    memory_.reset(backend_, queue);
    std::vector<Launch> launches;
    for (const std::vector<Choice>& allowed : choices_) {
      const auto [step, candidate, workspace] = allowed[turn % allowed.size()];
      Launch launch{offers_.kernels[step][candidate].get(), {}, memory_.address(workspace)};
      for (const int buffer : offers_.plan.steps[step].buffers) {
        launch.buffers.push_back(launch.kernel->reads(static_cast<int>(launch.buffers.size()))
                                     ? memory_.address(buffer)
                                     : nullptr);
      }
      if (!launches.empty()) launch.after = {static_cast<int>(launches.size()) - 1};
      launches.push_back(std::move(launch));
      result.kernels += fmt::format("[{}]", offers_.candidates[step][candidate].name);
    }
    try {
      batch.bind(launches, sizes_);
      batch.run();
      EXPECT_TRUE(memory_.download(queue)) << result.kernels << " wrote outside a buffer";
    } catch (const Error& error) {
      fail("{}: {}", result.kernels, error.what());
    }
    result.fault = static_cast<Fault>(queue.take_fault());
    for (int i = 0; i < offers_.plan.buffers.size(); ++i) {
      const Buffer& buffer = offers_.plan.buffers[i];
      if (buffer.role != Buffer::Role::Output) continue;
      const Shape& shape = offers_.plan.graph->outputs()[buffer.port].value.shape();
      result.outputs[buffer.port] = memory_.downloaded(i, buffer.dtype, evaluate(shape, sizes_));
    }
    return result;
  }

 private:
  struct Choice {
    std::size_t step, candidate;
    int workspace;
  };

  const Backend& backend_;
  const Offers& offers_;
  Bindings sizes_;
  FencedBuffers memory_;
  std::vector<std::vector<Choice>> choices_;
  std::size_t turns_ = 1;
};

bool same_bits(const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.bytes()) == 0; }

Offers offers_for(const Backend& backend, const Case& row) {
  const Graph graph = parse_with_weights(row.text);
  return {backend, graph, sizes_of(graph, random_inputs(graph, row.sizes.back()))};
}

/// A case with all that can be worked out beforehand, on another thread.
struct ReadyCase {
  std::optional<Offers> offers;
  std::vector<std::vector<Tensor>> inputs, wanted;
};

void check_case(const Backend& backend, Queue& queue, const Case& row, const ReadyCase& ready) {
  const std::unique_ptr<Batch> batch = queue.new_batch();
  for (std::size_t i = kIsBrief ? row.sizes.size() - 1 : 0; i < row.sizes.size(); ++i) {
    SCOPED_TRACE(fmt::format("{}", row.sizes[i]));
    Trial trial(backend, *ready.offers, ready.inputs[i]);
    for (std::size_t turn = 0; turn < trial.turns(); ++turn) {
      const GpuRun run = trial.run(queue, *batch, turn);
      EXPECT_EQ(run.fault, Fault::None) << run.kernels;
      EXPECT_TRUE(tensors_match(run.outputs, ready.wanted[i], row.tolerance)) << run.kernels;
      if (kIsBrief || i + 1 < row.sizes.size()) continue;
      const int reruns = run.kernels.find("[" + row.kernel) == std::string::npos ? 1 : row.reruns;
      int different = 0;
      for (int rerun = 0; rerun < reruns; ++rerun)
        different +=
            std::ranges::equal(trial.run(queue, *batch, turn).outputs, run.outputs, same_bits) ? 0 : 1;
      EXPECT_EQ(different, 0) << run.kernels << " varies, in " << reruns << " runs";
    }
  }
}

}  // namespace

std::shared_ptr<Backend> open_gpu(const Knobs& knobs) {
  try {
    return open_cuda({.knobs = knobs});
  } catch (const NoDevice&) {
    return nullptr;
  }
}

std::shared_ptr<Backend> open_offline(const std::string& architecture, const Knobs& knobs) {
  return open_cuda({.architecture = architecture, .knobs = knobs});
}

const Binaries& compiled(const std::vector<CodeSource>& sources) {
  static Binaries binaries;
  std::vector<std::pair<const CodeSource*, std::string*>> missing;
  for (const CodeSource& source : sources) {
    const auto [entry, is_new] = binaries.try_emplace(source.key);
    if (is_new) missing.emplace_back(&source, &entry->second);
  }
  try {
    parallel_jobs(std::ssize(missing), [&](i64 i) { *missing[i].second = binary_of(*missing[i].first); });
  } catch (const Error&) {
    std::erase_if(binaries, [](const auto& entry) { return entry.second.empty(); });
    throw;
  }
  return binaries;
}

std::vector<GpuRun> run_every_candidate(const Backend& backend, const Graph& graph,
                                        const std::vector<Tensor>& inputs) {
  Offers offers(backend, graph, sizes_of(graph, inputs));
  offers.load(compiled(offers.sources));
  const std::unique_ptr<Queue> queue = backend.new_queue();
  const std::unique_ptr<Batch> batch = queue->new_batch();
  Trial trial(backend, offers, inputs);
  std::vector<GpuRun> runs;
  for (std::size_t turn = 0; turn < trial.turns(); ++turn) runs.push_back(trial.run(*queue, *batch, turn));
  return runs;
}

void expect_agreement(const std::vector<Case>& cases, const Knobs& knobs) {
  KILN_REQUIRE_GPU();
  const std::shared_ptr<Backend> backend = open_gpu(knobs);
  std::vector<ReadyCase> ready(cases.size());
  parallel_jobs(std::ssize(cases), [&](i64 i) {
    ready[i].offers = offers_for(*backend, cases[i]);
    const Graph graph = parse_with_weights(cases[i].text);
    for (const Sizes& sizes : cases[i].sizes) {
      ready[i].wanted.push_back(
          reference::interpret(graph, ready[i].inputs.emplace_back(random_inputs(graph, sizes))));
    }
  });
  std::vector<CodeSource> sources;
  for (const ReadyCase& row : ready)
    sources.insert(sources.end(), row.offers->sources.begin(), row.offers->sources.end());
  const Binaries& binaries = compiled(sources);
  parallel_jobs(std::ssize(cases), [&](i64 i) { ready[i].offers->load(binaries); });

  const std::unique_ptr<Queue> queue = backend->new_queue();
  for (std::size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(cases[i].text);
    ASSERT_NO_THROW(check_case(*backend, *queue, cases[i], ready[i]));
  }
}

void expect_compiles(const std::vector<Case>& cases, const Knobs& knobs) {
  const std::vector<std::string> architectures{"sm_90a", "sm_75", "sm_89", "sm_120"};
  const bool everything = std::getenv("KILN_TEST_EVERY_KERNEL") != nullptr;
  std::vector<CodeSource> sources;
  for (std::size_t which = 0; which < architectures.size(); ++which) {
    const std::shared_ptr<Backend> backend = open_offline(architectures[which], knobs);
    std::set<std::string> kinds;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      SCOPED_TRACE(cases[i].text);
      std::vector<std::string> names;
      for (const Offers offers = offers_for(*backend, cases[i]);
           const std::vector<Candidate>& offered : offers.candidates) {
        for (const Candidate& candidate : offered) {
          names.push_back(candidate.name);
          const bool new_kind =
              kinds.insert(candidate.name.substr(0, candidate.name.find_first_of("0123456789"))).second;
          const bool its_turn = &candidate == offered.data() && i % architectures.size() == which;
          if (everything || new_kind || its_turn)
            sources.insert(sources.end(), candidate.sources.begin(), candidate.sources.end());
        }
      }
      const auto is_wanted = [&](const std::string& name) { return name.starts_with(cases[i].kernel); };
      EXPECT_TRUE(which != 0 || std::ranges::any_of(names, is_wanted))
          << fmt::format("the candidates were {}", names);
    }
  }
  EXPECT_NO_THROW(compiled(sources));
}

}  // namespace kiln::test
