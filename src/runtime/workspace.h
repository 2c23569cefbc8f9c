#pragma once

#include <functional>
#include <memory>

#include "compiler/device_memory.h"
#include "compiler/plan.h"

namespace kiln::runtime {

using compiler::DeviceMemory;

/// What the runners of one context share: the queue, the arena, and the count of memory.
class Workspace {
 public:
  Workspace(const Backend& backend, const compiler::Plan& plan);
  /// Goes on with the queue and the memory of `earlier`.
  Workspace(const Backend& backend, const compiler::Plan& plan, Workspace&& earlier);

  Queue& queue() { return *queue_; }
  bool is_on_gpu() const { return !backend_.info().shares_host_memory; }
  /// Null returns to the queue's own.
  void use_stream(void* stream);
  /// The stream that the work is on, for code outside the back end. A queue on its own stream moves to CUDA's
  /// default one for that.
  void* shared_stream();
  /// Queue::copy, unless there is nothing to copy.
  void copy(void* to, const void* from, i64 bytes);
  /// Waits for the queue, and then calls raise_fault().
  void wait();
  /// After an error: waits so that no work refers to the caller's memory, and forgets any further failure.
  void abandon() noexcept;
  /// Throws if a kernel has reported a fault since the last call, unless faults are deferred.
  void raise_fault();
  void defer_faults() { defers_faults_ = true; }
  /// The first since the last call, without waiting.
  std::optional<Error> take_fault();

  /// See DeviceMemory::reserve.
  void* reserve(DeviceMemory& memory, i64 bytes, i64 kept = 0);
  i64 allocated_bytes() const { return allocated_bytes_; }

  /// The same address for every segment, until one needs more.
  void* arena(i64 bytes);
  /// Frees the workspace's own arena, and allocates exactly this much for it.
  void resize_arena(i64 bytes);
  /// Uses the caller's memory instead. Packing is not quite monotonic in the sizes, and some sizes depend on
  /// data, so where memory that `should_suffice` does not, the workspace's own steps in.
  /// Without `should_suffice` the loan ends.
  void lend_arena(void* address, i64 bytes, std::function<bool()> should_suffice);

  /// If set, it sees each launch before its segment runs.
  std::function<void(const Launch&, const Bindings&)> observer;

 private:
  struct Loan {
    void* address = nullptr;
    i64 bytes = 0;
    std::function<bool()> should_suffice;
  };

  std::optional<Error> read_fault();

  const Backend& backend_;
  const compiler::Plan& plan_;
  std::unique_ptr<Queue> queue_;
  void* stream_ = nullptr;
  DeviceMemory arena_;
  Loan loan_;
  i64 allocated_bytes_ = 0;
  bool defers_faults_ = false;
  std::optional<Error> deferred_;
};

}  // namespace kiln::runtime
