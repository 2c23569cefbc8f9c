#include "compiler/cache_tiling.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/device_memory.h"
#include "compiler/slicing.h"
#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// Bounds the number of launches.
constexpr i64 kMostSlices = 32;

/// Steps in a row, each cut into the same number of slices.
struct Chain {
  int first = 0;
  i64 slices = 1;
  std::vector<RegionSlice> regions;

  int end() const { return first + static_cast<int>(regions.size()); }
};

class Tiler {
 public:
  Tiler(const Schedule& whole, const FusionPolicy& policy) : policy_(policy), result_(whole) {
    steps_ = std::exchange(result_.steps, {});
    // The host runs a segment's checks first in any case.
    const auto is_check = [](const Step& step) { return step.control && step.control->is(ops::kCheck); };
    const auto segment_end =
        std::ranges::find_if(steps_, [&](const Step& step) { return step.control && !is_check(step); });
    begin_ = static_cast<int>(std::stable_partition(steps_.begin(), segment_end, is_check) - steps_.begin());
    end_ = static_cast<int>(segment_end - steps_.begin());
  }

  Schedule run(const Bindings& typical, i64 cache_bytes) {
    const Extents wanted = wanted_slices(typical, cache_bytes);
    for (int step = 0; step < steps_.size();) {
      const Chain chain = chain_from(step, wanted);
      if (chain.regions.size() < 2) {
        result_.steps.push_back(steps_[step++]);
      } else {
        write(chain);
        step = chain.end();
      }
    }
    return std::move(result_);
  }

 private:
  /// The bytes that a step and its two nearest neighbours use, weights aside.
  i64 working_set(int step, const Bindings& typical) const {
    std::set<int> used;
    const int first = std::max(std::min(step - 1, end_ - 3), begin_);
    for (int near = first; near < std::min(first + 3, end_); ++near)
      used.insert(steps_[near].buffers.begin(), steps_[near].buffers.end());
    i64 bytes = 0;
    for (const int index : used) {
      const Buffer& buffer = result_.buffers[index];
      if (buffer.role != Buffer::Role::Constant)
        bytes += bytes_for(buffer.dtype, buffer.size.evaluate(typical));
    }
    return bytes;
  }

  /// By step. One that needs slices takes as many as any that follows it without a break, since what passes
  /// from one chain to the next goes through memory.
  Extents wanted_slices(const Bindings& typical, i64 cache_bytes) const {
    Extents wanted(steps_.size() + 1, 1);
    for (int step = end_ - 1; step >= begin_; --step) {
      const i64 own = ceil_div(working_set(step, typical), cache_bytes);
      if (own > 1) wanted[step] = std::max(own, wanted[step + 1]);
    }
    return wanted;
  }

  Chain chain_from(int first, const Extents& wanted) const {
    Chain chain{first, wanted[first]};
    if (chain.slices == 1 || steps_[first].region.epilogue.shape.empty()) return chain;
    while (chain.slices <= kMostSlices &&
           !proves_multiple(steps_[first].region.epilogue.shape[0], chain.slices))
      ++chain.slices;
    if (chain.slices > kMostSlices) return chain;

    std::set<int> written;
    std::set<int> read_whole;
    for (int step = first; 2 * wanted[step] > chain.slices; ++step) {
      std::optional<RegionSlice> slice = slice_region(steps_[step].region, chain.slices, policy_);
      if (!slice) break;
      for (std::size_t i = 0; i < slice->divided.size(); ++i) {
        if (slice->region.buffers[i].written) written.insert(steps_[step].buffers[i]);
        if (!slice->divided[i]) read_whole.insert(steps_[step].buffers[i]);
      }
      // A slice must not read what another writes.
      if (std::ranges::any_of(written, [&](int buffer) { return read_whole.contains(buffer); })) break;
      chain.regions.push_back(*std::move(slice));
    }
    return chain;
  }

  /// By buffer: the temporaries that no step outside the chain uses.
  std::vector<bool> locals_of(const Chain& chain) const {
    std::vector<bool> local;
    for (const Buffer& buffer : result_.buffers) local.push_back(buffer.role == Buffer::Role::Temporary);
    for (int step = 0; step < steps_.size(); ++step) {
      if (step >= chain.first && step < chain.end()) continue;
      for (const int buffer : steps_[step].buffers) local[buffer] = false;
    }
    return local;
  }

  /// Each slice has temporaries of its own, which the memory plan then lays over those of the one before.
  void write(const Chain& chain) {
    const std::vector<bool> local = locals_of(chain);
    for (i64 slice = 0; slice < chain.slices; ++slice) {
      std::map<int, int> own_buffers;
      for (int position = 0; position < chain.regions.size(); ++position) {
        const RegionSlice& part = chain.regions[position];
        Step step{.region = part.region, .buffers = steps_[chain.first + position].buffers};
        for (std::size_t i = 0; i < step.buffers.size(); ++i) {
          const RegionBuffer& share = part.region.buffers[i];
          int& buffer = step.buffers[i];
          const bool is_shifted = part.divided[i] && !local[buffer];
          step.offsets.push_back(is_shifted ? share.size * bytes_of(share.dtype) * slice : 0);
          if (!local[buffer]) continue;
          const auto [own, is_new] = own_buffers.emplace(buffer, result_.buffers.size());
          if (is_new) result_.buffers.push_back({Buffer::Role::Temporary, share.dtype, share.size});
          buffer = own->second;
        }
        result_.steps.push_back(std::move(step));
      }
    }
    for (const RegionSlice& part : chain.regions)
      result_.sliced_nodes.insert(result_.sliced_nodes.end(), part.nodes.begin(), part.nodes.end());
  }

  const FusionPolicy& policy_;
  Schedule result_;
  std::vector<Step> steps_;  ///< before tiling
  int begin_ = 0, end_ = 0;  ///< of the first segment's regions
};

}  // namespace

Schedule tile_for_cache(const Schedule& whole, const FusionPolicy& policy, const Bindings& typical,
                        i64 cache_bytes) {
  return Tiler(whole, policy).run(typical, cache_bytes);
}

}  // namespace kiln::compiler
