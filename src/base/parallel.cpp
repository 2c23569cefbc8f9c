#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <vector>

#include "base/cancellation.h"
#include "base/cpu_quota.h"
#include "base/lasting_threads.h"

namespace kiln {

int available_cores() {
  static const int kQuota = cpu_quota().value_or(CPU_SETSIZE);
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::min(CPU_COUNT(&allowed), kQuota) : 1;
}

void parallel_jobs(i64 count, const std::function<void(i64)>& job) {
  std::atomic<i64> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto work = [&, query = cancellation_query()] {
    const CancellationScope scope(query);
    try {
      for (i64 i = next++; i < count && !failed.test(); i = next++) job(i);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  std::vector<std::future<void>> helpers;
  try {
    for (i64 i = 1; i < std::min<i64>(count, available_cores()); ++i)
      helpers.push_back(run_on_lasting_thread(work));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads so far do all the jobs
  }
  work();
  // The helpers learn of a cancellation only if this thread goes on asking for one.
  for (const std::future<void>& helper : helpers) {
    while (helper.wait_for(kCancellationPeriod) == std::future_status::timeout) is_cancelled();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln
