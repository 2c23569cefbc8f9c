// The CPU back end behaving as badly as a GPU may, so that machines without one test the runtime's side of
// the contract.
#pragma once

#include <atomic>

#include "compiler/device.h"

namespace kiln::test {

/// It claims memory of its own, which starts as garbage. Nothing runs until it is waited for,
/// and launches then run as far out of order as Launch::after allows.
class LazyDevice : public Backend {
 public:
  LazyDevice();

  const DeviceInfo& info() const override { return info_; }
  Graph prepare(const Graph& graph) const override { return cpu_->prepare(graph); }
  std::vector<Candidate> propose(const Region& region, const Bindings& typical) const override {
    return cpu_->propose(region, typical);
  }
  OperandNeed need(const Node& anchor, int operand) const override { return cpu_->need(anchor, operand); }
  Extents result_order(const Node& anchor) const override { return cpu_->result_order(anchor); }
  bool takes_epilogue(const Node& anchor) const override { return cpu_->takes_epilogue(anchor); }
  std::shared_ptr<void> allocate(std::size_t bytes) const override;
  std::unique_ptr<Queue> new_queue() const override;

  struct Counts {
    std::atomic<i64> binds, waits, allocations, bytes_in_use;
  };
  mutable Counts counts;
  /// The most that one allocation may take.
  std::size_t limit = -1;

 private:
  compiler::BackendPtr cpu_ = compiler::open_backend("cpu");
  DeviceInfo info_ = cpu_->info();
};

}  // namespace kiln::test
