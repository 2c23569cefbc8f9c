#include "backends/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <exception>

namespace kiln::cpu {
namespace {

/// Handing work to a spinning thread and waiting for it costs a few thousand cycles.
constexpr double kCyclesPerThread = 12'000;
/// Once threads have shared a kernel, its results lie in their caches. One thread alone would have to fetch
/// them and the others fetch them back, so then far less work is worth sharing.
constexpr double kCyclesPerThreadWithData = 2'000;
thread_local bool run_has_shared_work = false;

int threads_without_data(double cycles) {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, thread_count()));
}

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Whether the pool has lately been worth using. On a busy machine a thread that is not running holds up
/// every kernel for milliseconds, and the caller is far quicker alone.
class PoolLedger {
 public:
  bool is_resting(Clock::time_point now) const { return now < rest_until_; }

  /// `saved` is negative where the caller would have been quicker alone.
  void record(Clock::duration saved, Clock::time_point now) {
    balance_ = std::min<Clock::duration>(balance_ + saved, kMostCredit);
    if (balance_ > -kMostDebt) return;
    rest_until_ = now + std::min<Clock::duration>(-balance_ * kRestPerLoss, kLongestRest);
    balance_ = {};
  }

 private:
  static constexpr auto kMostCredit = 30ms;
  static constexpr auto kMostDebt = 2ms;
  static constexpr auto kLongestRest = 1s;
  /// So trying again wastes about a twentieth of the time.
  static constexpr int kRestPerLoss = 20;

  Clock::duration balance_{};
  Clock::time_point rest_until_;
};
thread_local PoolLedger ledger;

// A forked child has none of the pool's threads, and would wait for them for ever. So the pool ends before a
// fork, and each process starts its own when it next needs one.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

ThreadLimit::ThreadLimit(int threads) : outer_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
  run_has_shared_work = false;
}
ThreadLimit::~ThreadLimit() { omp_set_num_threads(outer_); }

int thread_count() { return omp_get_max_threads(); }

int threads_for(double cycles) {
  const int all = thread_count();
  return cycles >= all * kCyclesPerThreadWithData ? all : threads_without_data(cycles);
}

Range share(i64 count, i64 parts, i64 part) {
  const i64 least = count / parts;
  const i64 longer = count % parts;
  const i64 begin = part * least + std::min(part, longer);
  return {begin, begin + least + (part < longer ? 1 : 0)};
}

void run_on_threads(i64 count, double cycles, void (*call)(const void*, Range), const void* body) {
  if (count == 0) return;
  const int threads = threads_for(cycles);
  if (count == 1 || threads == 1 || (!run_has_shared_work && threads_without_data(cycles) == 1))
    return call(body, {0, count});
  run_has_shared_work = true;
  const i64 parts = std::min<i64>(count, threads);
  const Clock::time_point start = Clock::now();
  if (ledger.is_resting(start)) {
    for (i64 part = 0; part < parts; ++part) call(body, share(count, parts, part));
    return;
  }

  std::exception_ptr failure;
  Clock::duration own_part{};
  // The whole team starts even if some of it has nothing to do: libgomp ends the threads that a team omits.
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    const Clock::time_point began = thread == 0 ? Clock::now() : start;
    try {
      for (i64 part = thread; part < parts; part += omp_get_num_threads())
        call(body, share(count, parts, part));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
    if (thread == 0) own_part = Clock::now() - began;
  }
  const Clock::time_point end = Clock::now();
  ledger.record(own_part * parts - (end - start), end);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln::cpu
