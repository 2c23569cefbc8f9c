// What one multiprocessor holds, and the rates that the tactics' cost models give it.
#pragma once

#include "backends/cuda/target.h"

namespace kiln::cuda {

/// The registers that each thread can have while that many warps share a multiprocessor.
int registers_per_thread(int warps);
/// The shared memory that each of that many blocks on a multiprocessor can have.
i64 shared_bytes_for(int blocks_per_sm, const Target& target);

/// Cost models count the cycles of one multiprocessor.
inline constexpr double kCyclesPerSecond = 1.7e9;

/// What a kind of kernel gets from a multiprocessor, as fitted to its timings on an H100.
struct Rates {
  double shared_bytes_per_cycle;
  /// When all multiprocessors read the L2 cache at once.
  double cache_bytes_per_cycle;
  double load_latency;  ///< in cycles
  /// How much faster than its sustained rate a card multiplies for a short while.
  double burst_speed;

  /// Of the tensor cores, on 16-bit floats.
  double flops_per_second(const Target& target) const {
    return burst_speed * target.narrow_flops / target.sm_count;
  }
};

inline constexpr Rates kProductRates{160, 53, 1300, 1.2};
inline constexpr Rates kStripRates{115, 56, 1500, 1.15};

}  // namespace kiln::cuda
