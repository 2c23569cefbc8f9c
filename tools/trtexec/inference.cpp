#include "inference.h"

#include <algorithm>
#include <future>
#include <thread>

#include "common/timing.h"

namespace kiln::trtexec {
namespace {

// Runs that nothing comes between are queued this long ahead, so that the device never waits for the host.
constexpr double kBurstMs = 10;
constexpr double kLongestBurst = 1024;

void pause(double ms) { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms)); }

class Stream {
 public:
  Stream(const Engine& engine, const Settings& settings, const Inputs& inputs)
      : context_(start_context(engine, settings, inputs)),
        settings_(settings),
        inputs_(inputs),
        copies_(copies_data(engine, settings)) {}

  Trace run(const tools::Stopwatch& clock) {
    Trace trace;
    pause(settings_.sleep_ms);
    const bool endless = settings_.duration_seconds < 0;
    const auto fewest = static_cast<std::size_t>(std::max(settings_.iterations, 1));
    for (int burst = 1;;) {
      for (const Query& query : run_burst(burst, clock)) {
        if (query.start < settings_.warm_up_ms) {
          ++trace.warm_up_queries;
        } else if (!endless) {
          trace.queries.push_back(query);
        }
        last_ms_ = query.compute;
      }
      const std::size_t done = trace.queries.size();
      const bool long_enough =
          done > 0 && trace.queries.back().end() - trace.queries[0].start >= settings_.duration_seconds * 1e3;
      if (long_enough && done >= fewest) return trace;
      pause(settings_.idle_ms);
      burst = next_burst(long_enough ? static_cast<double>(fewest - done) : kLongestBurst);
    }
  }

 private:
  int next_burst(double most) const {
    if (copies_ || settings_.idle_ms > 0) return 1;
    return static_cast<int>(
        std::clamp(kBurstMs / std::max(last_ms_, 1e-6), 1.0, std::min(most, kLongestBurst)));
  }

  std::vector<Query> run_burst(int count, const tools::Stopwatch& clock) {
    const auto now = [&] { return clock.seconds() * 1e3; };
    std::vector<Query> queries(count);
    const double start = now();
    if (copies_) {
      for (const PortInfo& input : context_.engine().inputs())
        context_.upload(input.name, inputs_.at(input.name));
      queries[0].upload = now() - start;
    }
    std::vector<double> enqueue;
    const std::vector<double> compute = context_.time(count, &enqueue);
    if (copies_) {
      const double computed = now();
      for (const PortInfo& output : context_.engine().outputs()) context_.download(output.name);
      queries[0].download = now() - computed;
    }
    for (int i = 0; i < count; ++i) {
      queries[i].start = i == 0 ? start : queries[i - 1].end();
      queries[i].compute = compute[i] * 1e3;
      queries[i].enqueue = enqueue[i] * 1e3;
    }
    return queries;
  }

  Context context_;
  const Settings& settings_;
  const Inputs& inputs_;
  const bool copies_;
  double last_ms_ = 0;
};

}  // namespace

bool copies_data(const Engine& engine, const Settings& settings) {
  return engine.device().is_gpu() && (settings.transfers || settings.validates());
}

Context start_context(const Engine& engine, const Settings& settings, const Inputs& inputs) {
  Context context(engine);
  if (engine.profiles().size() > 1) context.select_profile(settings.profile);
  for (const PortInfo& input : engine.inputs()) context.upload(input.name, inputs.at(input.name));
  context.enqueue();
  context.wait();
  return context;
}

Trace time_queries(const Engine& engine, const Settings& settings, const Inputs& inputs) {
  std::vector<Stream> streams;
  streams.reserve(settings.streams);
  for (int i = 0; i < settings.streams; ++i) streams.emplace_back(engine, settings, inputs);

  const tools::Stopwatch clock;
  std::vector<std::future<Trace>> traces;
  traces.reserve(streams.size());
  for (Stream& stream : streams)
    traces.push_back(std::async(std::launch::async, [&] { return stream.run(clock); }));
  Trace all;
  for (std::future<Trace>& future : traces) {
    const Trace trace = future.get();
    all.warm_up_queries += trace.warm_up_queries;
    all.queries.insert(all.queries.end(), trace.queries.begin(), trace.queries.end());
  }
  std::ranges::sort(all.queries, {}, &Query::start);
  return all;
}

}  // namespace kiln::trtexec
