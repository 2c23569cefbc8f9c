// Sharing work among the threads of OpenMP's pool, which oneDNN uses too.
#pragma once

#include "base/elements.h"

namespace kiln::cpu {

/// While it lives, work started from this thread uses `threads` threads, and counts as one run.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

/// The limit in force. Without a ThreadLimit, it follows OMP_NUM_THREADS.
int thread_count();
/// The most threads that are worth waking for work that would take one about `cycles`.
int threads_for(double cycles);

struct Range {
  i64 begin = 0, end = 0;
  i64 size() const { return end - begin; }
  Range operator+(i64 offset) const { return {begin + offset, end + offset}; }
};

/// Calls `visit` for consecutive pieces of `range`, all but the last of `size` elements.
template <class Visit>
void for_each_piece(Range range, i64 size, const Visit& visit) {
  for (; range.size() > size; range.begin += size) visit(Range{range.begin, range.begin + size});
  if (range.size() > 0) visit(range);
}

/// One of `parts` ranges that cover 0..count-1 and differ in size by at most 1.
Range share(i64 count, i64 parts, i64 part);

void run_on_threads(i64 count, double cycles, void (*call)(const void* body, Range), const void* body);

/// Calls body(range) for ranges that cover 0..count-1, one for each thread that is worth waking.
template <class Body>
void parallel_for(i64 count, double cycles, const Body& body) {
  const auto call = [](const void* erased, Range range) { (*static_cast<const Body*>(erased))(range); };
  run_on_threads(count, cycles, call, &body);
}

}  // namespace kiln::cpu
