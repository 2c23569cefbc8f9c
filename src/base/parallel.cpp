#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <future>
#include <vector>

#include "base/cancellation.h"

namespace kiln {

int available_cores() {
  // A container's share of processor time. Without a limit, the quota is "max" or -1.
  static const int kQuota = [] {
    i64 quota = 0;
    i64 period = 0;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
    std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
    return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : CPU_SETSIZE;
  }();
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
  for (i64 i = 1; i < std::min<i64>(count, available_cores()); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  // The helpers learn of a cancellation only if this thread goes on asking for one.
  for (const std::future<void>& helper : helpers) {
    while (helper.wait_for(kCancellationPeriod) == std::future_status::timeout) is_cancelled();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln
