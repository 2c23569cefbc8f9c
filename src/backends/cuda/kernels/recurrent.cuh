// All the steps of a recurrent layer. Each sequence has a cluster of S::kBlocks blocks, and each hidden unit
// S::kLanes neighbouring threads, which share the rows of its gates' weights.
#pragma once

#include "backends/cuda/kernels/cluster.cuh"
#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

/// As RecurrentLayer::Cell.
enum RecurrentCell { kRnn, kGru, kLinearGru, kLstm };

/// Gives every block of the cluster a number from every unit. Two buffers take turns: a thread can write one
/// only after it has seen all of the other, by when all have finished reading the first.
template <class S>
class UnitExchange {
 public:
  static constexpr int kUnits = S::kBlocks * S::kThreads / S::kLanes;
  struct Memory {
    alignas(16) f32 values[2][kUnits];
    u64 barriers[2];
  };

  KILN_INLINE explicit UnitExchange(Memory& memory) : memory_(memory) {
    if constexpr (S::kBlocks > 1) {
      if (threadIdx.x < 2) barrier(threadIdx.x).init(1);
      arrive_in_cluster();
      wait_for_cluster();
      __syncthreads();
    }
  }

  /// All threads call it, and those of a unit with the same value.
  KILN_INLINE const f32* share(int unit, f32 value) {
    const u32 side = round_ % 2;
    f32* values = memory_.values[side];
    if constexpr (S::kBlocks > 1) {
      if (threadIdx.x == 0) barrier(side).arrive_expecting(kUnits * sizeof(f32));
      KILN_UNROLL
      for (int rank = threadIdx.x % S::kLanes; rank < S::kBlocks; rank += S::kLanes)
        send_to_block(rank, u32(__cvta_generic_to_shared(values + unit)), value, barrier(side));
      barrier(side).wait(round_ / 2 % 2);
    } else {
      if (threadIdx.x % S::kLanes == 0) values[unit] = value;
      __syncthreads();
    }
    ++round_;
    return values;
  }

 private:
  KILN_INLINE Barrier barrier(u32 side) const {
    return {u32(__cvta_generic_to_shared(memory_.barriers + side))};
  }

  Memory& memory_;
  u32 round_ = 0;
};

/// A thread's share of a unit's weights. W is a program over [gate * hidden + unit, hidden].
template <class S, class W>
class UnitWeights {
 public:
  KILN_INLINE UnitWeights(const typename W::Args& args, int unit) : args_(args), unit_(unit) {
    if constexpr (S::kInRegisters) {
      KILN_UNROLL
      for (int gate = 0; gate < S::kGates; ++gate) {
        KILN_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          if (is_inside(i)) read(gate, i, held_[gate][i]);
        }
      }
    }
  }

  /// Sets the sums of the gates from kFirst to kEnd - 1, in all of the unit's threads.
  template <int kFirst, int kEnd>
  KILN_INLINE void multiply(const f32* state, f32 (&sums)[S::kGates]) const {
    KILN_UNROLL
    for (int gate = kFirst; gate < kEnd; ++gate) sums[gate] = 0;
#pragma unroll(S::kInRegisters ? kVectors : 2)
    for (int i = 0; i < kVectors; ++i) {
      if (!is_inside(i)) continue;
      const auto x = *reinterpret_cast<const Vector<f32, kWidth>*>(state + column(i));
      KILN_UNROLL
      for (int gate = kFirst; gate < kEnd; ++gate) {
        f32 fetched[kWidth];
        if constexpr (!S::kInRegisters) read(gate, i, fetched);
        KILN_UNROLL
        for (int j = 0; j < kWidth; ++j)
          sums[gate] += x[j] * (S::kInRegisters ? held_[gate][i][j] : fetched[j]);
      }
    }
    KILN_UNROLL
    for (int gate = kFirst; gate < kEnd; ++gate) sums[gate] = sum_over_lanes<S::kLanes>(sums[gate]);
  }

 private:
  using Index = typename W::Index;
  static constexpr int kWidth = W::kWidth;
  static constexpr int kVectors = ceil_div(S::kHidden, S::kLanes* kWidth);

  static KILN_INLINE int column(int i) { return (i * S::kLanes + threadIdx.x % S::kLanes) * kWidth; }
  static KILN_INLINE bool is_inside(int i) {
    return S::kHidden % (S::kLanes * kWidth) == 0 || column(i) < S::kHidden;
  }
  KILN_INLINE void read(int gate, int i, f32 (&weights)[kWidth]) const {
    const Index row = gate * S::kHidden + unit_;
    W::value(args_, W::fetch(args_, row, Index(column(i))), row, Index(column(i)), weights);
  }

  const typename W::Args& args_;
  int unit_;
  f32 held_[S::kGates][kVectors][kWidth];
};

/// X is a program over [step, sequence, gate * hidden + unit], and Rows one over [step, sequence, unit]. The
/// others but W are over [sequence, unit], and are ignored where the layer has no use for them.
template <class S, class X, class W, class State, class Extra, class Lengths, class Rows, class LastState,
          class LastCell, class Index = typename X::Index>
__global__ void __launch_bounds__(S::kThreads, 1)
    recurrent(const typename X::Args x, const typename W::Args w, const typename State::Args first_state,
              const typename Extra::Args extra, const typename Lengths::Args lengths,
              const typename Rows::Args rows, const typename LastState::Args last_state,
              const typename LastCell::Args last_cell, const Index steps) {
  __shared__ typename UnitExchange<S>::Memory memory;
  const Index sequence = blockIdx.x / S::kBlocks;
  const int slot = (blockIdx.x % S::kBlocks * S::kThreads + threadIdx.x) / S::kLanes;
  // Threads beyond the last unit repeat its work.
  const Index unit = least(slot, S::kHidden - 1);
  const bool writes = slot == unit && threadIdx.x % S::kLanes == 0;
  UnitExchange<S> exchange(memory);
  take_turn();
  const UnitWeights<S, W> weights(w, unit);

  f32 state = evaluate<State>(first_state, sequence, unit);
  f32 cell = evaluate<Extra>(extra, sequence, unit);  // or a linear GRU's bias
  const i64 length = S::kHasLengths ? i64(evaluate<Lengths>(lengths, sequence, unit)) : i64(steps);
  const auto time_of = [&](Index step) { return S::kReverse ? steps - 1 - step : step; };
  f32 upcoming[S::kGates];
  const auto fetch_inputs = [&](Index step) {
    KILN_UNROLL
    for (int gate = 0; gate < S::kGates; ++gate)
      upcoming[gate] = evaluate<X>(x, time_of(step), sequence, gate * S::kHidden + unit);
  };
  if (steps > 0) fetch_inputs(0);

#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
    f32 inputs[S::kGates], sums[S::kGates];
    KILN_UNROLL
    for (int gate = 0; gate < S::kGates; ++gate) inputs[gate] = upcoming[gate];
    fetch_inputs(least(step + 1, steps - 1));
    weights.template multiply<0, S::kCell == kGru ? 2 : S::kGates>(exchange.share(slot, state), sums);
    const auto opening = [&](int gate) { return math::sigmoid(inputs[gate] + sums[gate]); };

    f32 next, next_cell = cell;
    if constexpr (S::kCell == kRnn) {
      next = math::tanh(inputs[0] + sums[0]);
    } else if constexpr (S::kCell == kLstm) {
      next_cell = opening(2) * cell + opening(0) * math::tanh(inputs[3] + sums[3]);
      next = opening(1) * math::tanh(next_cell);
    } else {
      if constexpr (S::kCell == kGru) {
        weights.template multiply<2, 3>(exchange.share(slot, opening(1) * state), sums);
      } else {
        sums[2] = opening(1) * (sums[2] + cell);
      }
      const f32 update = opening(0);
      next = (1 - update) * math::tanh(inputs[2] + sums[2]) + update * state;
    }

    const bool active = time_of(step) < length;
    if (active) {
      state = next;
      cell = next_cell;
    }
    if (writes) emit<Rows, f32>(rows, {active ? next : 0.f}, time_of(step), sequence, unit);
  }
  if (!writes) return;
  emit<LastState, f32>(last_state, {state}, sequence, unit);
  if constexpr (S::kCell == kLstm) emit<LastCell, f32>(last_cell, {cell}, sequence, unit);
}

}  // namespace kiln::device
