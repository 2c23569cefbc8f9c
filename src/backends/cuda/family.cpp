#include "backends/cuda/family.h"

#include <algorithm>
#include <map>

#include "compiler/node_costs.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

constexpr double kLaunchSeconds = 1.5e-6;

std::multimap<const OpDef*, Family>& families() {
  static std::multimap<const OpDef*, Family> table;
  return table;
}

}  // namespace

double Problem::estimate(double bandwidth_share, double flops) const {
  const double moving = region.bytes(typical) / (target.bytes_per_second * bandwidth_share);
  return kLaunchSeconds + std::max(moving, flops > 0 ? region.flops(typical) / flops : 0);
}

Extents channels_last(const Node& node) {
  Extents order = axis_range(1, node.result().rank() + 1);
  order.front() = 0;
  order.back() = 1;
  return order;
}

bool reads_only_sources(Value value, int budget) {
  return budget > 0 && !is_anchor(*value.node) && std::ranges::all_of(value.node->inputs, [&](Value input) {
           return reads_only_sources(input, budget - 1);
         });
}

FamilyRegistration::FamilyRegistration(Family family) { families().emplace(family.op, std::move(family)); }

const Family* family_of(const Node* anchor, const Target& target) {
  const Family* best = nullptr;
  for (auto [entry, end] = families().equal_range(anchor ? anchor->op : nullptr); entry != end; ++entry) {
    const Family& family = entry->second;
    if (best && best->priority >= family.priority) continue;
    if (!family.takes || family.takes(*anchor, target)) best = &family;
  }
  return best;
}

}  // namespace kiln::cuda
