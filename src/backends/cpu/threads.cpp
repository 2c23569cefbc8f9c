#include "backends/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>

namespace kiln::cpu {
namespace {

/// Handing work to a spinning thread and waiting for it costs a few thousand cycles.
constexpr double kCyclesPerThread = 12'000;

// A forked child has none of the pool's threads, and would wait for them for ever. So the pool ends before a
// fork, and each process starts its own when it next needs one.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

ThreadLimit::ThreadLimit(int threads) : outer_(omp_get_max_threads()) { omp_set_num_threads(threads); }
ThreadLimit::~ThreadLimit() { omp_set_num_threads(outer_); }

int thread_count() { return omp_get_max_threads(); }

int threads_for(double cycles) {
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int>(std::min<double>(cycles / kCyclesPerThread, thread_count()));
}

Range share(i64 count, i64 parts, i64 part) {
  const i64 least = count / parts;
  const i64 longer = count % parts;
  const i64 begin = part * least + std::min(part, longer);
  return {begin, begin + least + (part < longer ? 1 : 0)};
}

void run_on_threads(i64 count, int threads, void (*call)(const void*, Range), const void* body) {
  if (count == 0) return;
  if (count == 1 || threads == 1) return call(body, {0, count});
  std::exception_ptr failure;
  // The whole team starts even if some of it has nothing to do: libgomp ends the threads that a team omits.
#pragma omp parallel
  {
    const i64 parts = std::min<i64>({count, threads, omp_get_num_threads()});
    try {
      if (omp_get_thread_num() < parts) call(body, share(count, parts, omp_get_thread_num()));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln::cpu
