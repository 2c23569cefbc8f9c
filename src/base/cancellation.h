// How long loops deep in a build learn that it has been cancelled.
#pragma once

#include <chrono>
#include <functional>

namespace kiln {

/// How long a loop may go without asking.
inline constexpr std::chrono::milliseconds kCancellationPeriod{50};

/// Cheap and thread-safe, and stays true once it is.
using CancellationQuery = std::function<bool()>;

/// Makes `query`, which may be null, this thread's while it lives. parallel_jobs() passes it on.
class CancellationScope {
 public:
  explicit CancellationScope(const CancellationQuery* query);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  const CancellationQuery* outer_;
};

/// Null outside any scope.
const CancellationQuery* cancellation_query();
bool is_cancelled();
/// Throws Cancelled.
void stop_if_cancelled();

}  // namespace kiln
