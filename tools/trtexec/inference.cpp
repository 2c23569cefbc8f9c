#include "inference.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <thread>

#include "common/timing.h"
#include "transfers.h"

namespace kiln::trtexec {
namespace {

// Runs that nothing comes between are queued this long ahead, so that the device never waits for the host.
constexpr double kBurstMs = 10;
constexpr double kLongestBurst = 1024;
// While one query computes, the next uploads and the last downloads.
constexpr int kOverlappingQueries = 3;

void pause(double ms) { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms)); }

/// Queries that compute one after another. Where copies overlap with that, several threads take turns, each
/// with a context of its own.
class Stream {
 public:
  Stream(const Engine& engine, const Settings& settings, const Inputs& inputs) : settings_(settings) {
    const bool copies = copies_data(engine, settings);
    const bool overlaps = copies && !settings.expose_dma && settings.idle_ms == 0;
    for (int i = 0; i < (overlaps ? kOverlappingQueries : 1); ++i)
      contexts_.push_back(loaded_context(engine, settings, inputs));
    arena_bytes_ = contexts_[0].arena_bytes();
    if (settings.allocation != "runtime") share_an_arena(engine);
    for (Context& context : contexts_) {
      context.enqueue();
      context.wait();
      if (copies) transfers_.emplace_back(context, inputs);
    }
  }

  std::size_t arena_bytes() const { return arena_bytes_; }

  void start(const tools::Stopwatch& clock, std::vector<std::future<Trace>>& traces) {
    for (std::size_t i = 0; i < contexts_.size(); ++i)
      traces.push_back(std::async(std::launch::async, [&, i] { return run(i, clock); }));
  }

 private:
  void share_an_arena(const Engine& engine) {
    for (int profile = 0; profile < std::max<int>(engine.profiles().size(), 1); ++profile) {
      if (settings_.allocation == "static" || profile == settings_.profile)
        arena_bytes_ = std::max(arena_bytes_, engine.arena_bytes(profile));
    }
    arena_ = engine.device().allocate(DType::U8, {static_cast<std::int64_t>(arena_bytes_)});
    for (Context& context : contexts_) context.set_arena(arena_.data, arena_bytes_);
  }

  Trace run(std::size_t thread, const tools::Stopwatch& clock) {
    Trace trace;
    pause(settings_.sleep_ms);
    const bool endless = settings_.duration_seconds < 0;
    const std::size_t fewest = (std::max(settings_.iterations, 1) - 1) / contexts_.size() + 1;
    for (int burst = 1;;) {
      const std::vector<Query> queries = transfers_.empty() ? run_burst(contexts_[thread], burst, clock)
                                                            : std::vector{run_with_copies(thread, clock)};
      for (const Query& query : queries) {
        if (query.start < settings_.warm_up_ms) {
          ++trace.warm_up_queries;
        } else if (!endless) {
          trace.queries.push_back(query);
        }
      }
      const std::size_t done = trace.queries.size();
      const bool long_enough =
          done > 0 && trace.queries.back().end() - trace.queries[0].start >= settings_.duration_seconds * 1e3;
      if (long_enough && done >= fewest) return trace;
      pause(settings_.idle_ms);
      const double most = long_enough ? std::min<double>(fewest - done, kLongestBurst) : kLongestBurst;
      if (settings_.idle_ms == 0)
        burst = static_cast<int>(std::clamp(kBurstMs / std::max(queries.back().compute, 1e-6), 1.0, most));
    }
  }

  std::vector<Query> run_burst(Context& context, int count, const tools::Stopwatch& clock) {
    const std::scoped_lock turn(computing_);
    double start = clock.seconds() * 1e3;
    std::vector<double> enqueue;
    std::vector<Query> queries;
    for (const double seconds : context.time(count, &enqueue)) {
      const double compute = seconds * 1e3;
      queries.push_back({.start = start,
                         .compute_start = start,
                         .download_start = start + compute,
                         .compute = compute,
                         .enqueue = enqueue[queries.size()] * 1e3});
      start += compute;
    }
    return queries;
  }

  Query run_with_copies(std::size_t thread, const tools::Stopwatch& clock) {
    const auto now = [&] { return clock.seconds() * 1e3; };
    std::unique_lock turn(uploading_);
    const double start = now();
    transfers_[thread].upload(contexts_[thread]);
    const double uploaded = now();
    turn.unlock();

    Query query = run_burst(contexts_[thread], 1, clock)[0];
    query.start = start;
    query.upload = uploaded - start;

    turn = std::unique_lock(downloading_);
    query.download_start = now();
    transfers_[thread].download(contexts_[thread]);
    query.download = now() - query.download_start;
    return query;
  }

  const Settings& settings_;
  std::size_t arena_bytes_ = 0;
  DeviceTensor arena_;
  /// One for each context, or none. They own the contexts' CUDA streams, and so must go after them.
  std::vector<Transfers> transfers_;
  std::vector<Context> contexts_;
  std::mutex uploading_, computing_, downloading_;
};

}  // namespace

bool copies_data(const Engine& engine, const Settings& settings) {
  return engine.device().is_gpu() && (settings.transfers || settings.validates());
}

Context loaded_context(const Engine& engine, const Settings& settings, const Inputs& inputs) {
  Context context(engine);
  if (engine.profiles().size() > 1) context.select_profile(settings.profile);
  for (const PortInfo& input : engine.inputs()) context.upload(input.name, inputs.at(input.name));
  return context;
}

Trace time_queries(const Engine& engine, const Settings& settings, const Inputs& inputs) {
  std::list<Stream> streams;
  for (int i = 0; i < settings.streams; ++i) streams.emplace_back(engine, settings, inputs);

  const tools::Stopwatch clock;
  std::vector<std::future<Trace>> traces;
  for (Stream& stream : streams) stream.start(clock, traces);
  Trace all{.arena_bytes = streams.front().arena_bytes()};
  for (std::future<Trace>& future : traces) {
    const Trace trace = future.get();
    all.warm_up_queries += trace.warm_up_queries;
    all.queries.insert(all.queries.end(), trace.queries.begin(), trace.queries.end());
  }
  std::ranges::sort(all.queries, {}, &Query::start);
  return all;
}

}  // namespace kiln::trtexec
