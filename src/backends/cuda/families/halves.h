// An anchor that stands for two can always run as the kernels of each, one after the other.
#pragma once

#include <algorithm>

#include "backends/cuda/families/workspace_arrays.h"

namespace kiln::cuda {

// Halves(region) has the regions `first` and `second`.

using Packer = std::function<Tensor(const Region&)>;

template <class Halves>
Packer packer_of_half(Packer pack, Region Halves::* half) {
  return [pack = std::move(pack), half](const Region& loaded) { return pack(Halves(loaded).*half); };
}

/// The plain one first, and then those that can run at the typical sizes, from the fastest.
template <class Halves>
std::vector<Proposal> ranked_proposals(const Problem& whole, const Halves& halves, Region Halves::* half) {
  std::vector<Proposal> all;
  for (const Tactic tactic : family_of((halves.*half).anchor, whole.target)->tactics) {
    for (Proposal& proposal : tactic({halves.*half, whole.typical, whole.target})) {
      const bool is_library = std::ranges::any_of(
          proposal.calls, [](const auto& call) { return std::holds_alternative<LibraryCall>(call); });
      if (is_library || whole.typical_value(proposal.guard) == 0) continue;
      for (Packer& pack : proposal.packed) pack = packer_of_half(pack, half);
      all.push_back(std::move(proposal));
    }
  }
  std::ranges::stable_sort(all, {}, [](const Proposal& p) { return p.plain ? 0 : p.estimated_seconds; });
  return all;
}

/// The plain kernels of both, and the best few of the others.
template <class Halves>
std::vector<Proposal> one_after_the_other(const Problem& whole, const Halves& halves) {
  constexpr std::size_t kMostProposals = 4;
  const std::vector<Proposal> firsts = ranked_proposals(whole, halves, &Halves::first);
  const std::vector<Proposal> seconds = ranked_proposals(whole, halves, &Halves::second);
  std::vector<Proposal> proposals;
  for (std::size_t i = 0; i < std::min(kMostProposals, std::max(firsts.size(), seconds.size())); ++i) {
    proposals.push_back(
        in_sequence(firsts[std::min(i, firsts.size() - 1)], seconds[std::min(i, seconds.size() - 1)]));
  }
  return proposals;
}

}  // namespace kiln::cuda
