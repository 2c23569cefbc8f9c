// A back end for graphs of `neg`, whose candidates take the time and make the mistakes that a test gives
// them.
#pragma once

#include <atomic>

#include "compiler/backend.h"

namespace kiln::test {

enum class Flaw : u8 { None, FailsToCompile, FailsToLoad, FailsToLaunch, WrongValues, SkipsTheLast };

struct FakeCandidate {
  std::string name;
  double estimate = 1e-6;
  /// What a launch takes: this, and `seconds_each` for each element.
  double seconds = 1e-6;
  double seconds_each = 0;
  Flaw flaw = Flaw::None;
  /// It is guarded by, and wrong unless, the size being a multiple of this.
  i64 multiple = 1;
  std::string source_version;
  i64 workspace_each = 0;
  /// What it takes in addition, if the launch before it in its batch is another step's.
  double seconds_after_another = 0;
};

struct FakeLaunch {
  std::string name;
  i64 elements;
};

class FakeBackend : public Backend {
 public:
  /// The one named "plain" is added.
  explicit FakeBackend(std::vector<FakeCandidate> candidates, double plain_estimate = 1e-3);

  const DeviceInfo& info() const override { return device; }
  Graph prepare(const Graph& graph) const override;
  std::vector<Candidate> propose(const Region& region, const Bindings& typical) const override;
  std::shared_ptr<void> allocate(std::size_t bytes) const override;
  std::unique_ptr<Queue> new_queue() const override;
  OperandNeed need(const Node& /*anchor*/, int /*operand*/) const override { return {}; }
  Extents result_order(const Node& /*anchor*/) const override { return {}; }
  bool takes_epilogue(const Node& /*anchor*/) const override { return true; }

  DeviceInfo device{.name = "a fake", .target = "fake", .shares_host_memory = true};
  mutable std::atomic<int> compilations = 0;
  mutable std::vector<FakeLaunch> launches;

 private:
  std::vector<FakeCandidate> candidates_;
};

}  // namespace kiln::test
