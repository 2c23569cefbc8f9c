#include "runtime/overwrite_weights.h"

#include <algorithm>
#include <map>

#include "ir/ops.h"

namespace kiln::runtime {
namespace {

using compiler::GraphPlan;
using compiler::Winner;
using Block = std::span<std::byte>;

bool same_buffer(const Buffer& a, const Buffer& b) {
  return a.role == b.role && a.dtype == b.dtype && a.port == b.port;
}

/// The host keeps what it has read of the constants of branches, loops and sizes, so those steps never count
/// as the same.
bool same_step(const Step& a, const Step& b) {
  const auto text = [](const auto& sizes) { return fmt::format("{}", sizes); };  // symbols go by name
  if (a.buffers != b.buffers || text(a.offsets) != text(b.offsets)) return false;
  if (!a.control && !b.control) return a.region.key() == b.region.key();
  return a.control && b.control && a.control->is(ops::kCheck) && b.control->is(ops::kCheck) &&
         text(a.control->attrs.dim("condition")) == text(b.control->attrs.dim("condition"));
}

bool same_kernels(const compiler::StepPlan& a, const compiler::StepPlan& b) {
  return std::ranges::equal(a.winners, b.winners, {}, &Winner::name, &Winner::name);
}

/// What is to be copied where. Equal weights share their memory, so one place may be named several times.
class Copies {
 public:
  /// False if the blocks differ in size, or if the place is to get something else already.
  bool add(Block to, Block from) {
    if (to.size() != from.size() || (to.data() == nullptr) != (from.data() == nullptr)) return false;
    return to.data() == nullptr || sources_.emplace(to.data(), from).first->second.data() == from.data();
  }

  void run(Queue& queue) const {
    for (const auto& [to, from] : sources_) queue.copy(to, from.data(), from.size());
    queue.wait();
  }

 private:
  std::map<std::byte*, Block> sources_;
};

std::vector<Block> weights_of(const GraphPlan& graph) {
  std::vector<Block> blocks;
  for (std::size_t buffer = 0; buffer < graph.constants.size(); ++buffer) {
    auto* address = static_cast<std::byte*>(graph.constants[buffer]);
    blocks.emplace_back(address, address ? graph.schedule.buffers[buffer].constant.bytes() : 0);
  }
  for (const compiler::StepPlan& step : graph.steps) {
    for (const Winner& winner : step.winners)
      std::ranges::copy(winner.kernel->packed(), std::back_inserter(blocks));
  }
  return blocks;
}

}  // namespace

bool overwrite_weights(const compiler::Plan& plan, const compiler::Plan& source, const Backend& backend) {
  const GraphPlan &to = plan.root, &from = source.root;
  Copies copies;
  const bool alike = std::ranges::equal(to.schedule.buffers, from.schedule.buffers, same_buffer) &&
                     std::ranges::equal(to.schedule.steps, from.schedule.steps, same_step) &&
                     std::ranges::equal(to.steps, from.steps, same_kernels) &&
                     std::ranges::equal(weights_of(to), weights_of(from),
                                        [&](Block old, Block fresh) { return copies.add(old, fresh); });
  if (alike) copies.run(*backend.new_queue());
  return alike;
}

}  // namespace kiln::runtime
