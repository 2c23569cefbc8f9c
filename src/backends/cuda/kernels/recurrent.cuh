// All the steps of a recurrent layer. A team of S::kBlocks blocks, which is a cluster or a part of a
// cooperative grid, takes S::kSequences sequences at a time. Each hidden unit has S::kLanes neighbouring
// threads. They share the rows of its gates' weights, and each keeps the unit's state in one of the
// sequences.
#pragma once

#include "backends/cuda/kernels/program.cuh"
#include "backends/cuda/kernels/recurrent_exchange.cuh"

namespace kiln::device {

/// As RecurrentLayer::Cell.
enum RecurrentCell { kRnn, kGru, kLinearGru, kLstm };

/// Gives lane l the sum of parts[l % kCount] over kLanes neighbouring lanes, and spoils the parts.
template <int kLanes, int kCount>
KILN_INLINE f32 own_sum(f32* parts) {
  KILN_UNROLL
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool keeps_upper = threadIdx.x & half;
    KILN_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      if (i >= half) continue;
      const f32 lower = parts[i], upper = parts[half + i];
      parts[i] =
          (keeps_upper ? upper : lower) + __shfl_xor_sync(kAllLanes, keeps_upper ? lower : upper, half);
    }
  }
  return sum_over_lanes<kLanes, kCount>(parts[0]);
}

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

  /// Sets the sums of the gates from kFirst to kEnd - 1, for this thread's sequence.
  template <int kFirst, int kEnd>
  KILN_INLINE void multiply(const f32* states, f32 (&sums)[S::kGates]) const {
    f32 parts[S::kGates][S::kSequences] = {};
#pragma unroll(S::kInRegisters ? kVectors : 2)
    for (int i = 0; i < kVectors; ++i) {
      if (!is_inside(i)) continue;
      f32 fetched[S::kGates][kWidth];
      if constexpr (!S::kInRegisters) {
        KILN_UNROLL
        for (int gate = kFirst; gate < kEnd; ++gate) read(gate, i, fetched[gate]);
      }
      KILN_UNROLL
      for (int sequence = 0; sequence < S::kSequences; ++sequence) {
        const auto x =
            *reinterpret_cast<const Vector<f32, kWidth>*>(states + sequence * S::kSlots + column(i));
        KILN_UNROLL
        for (int gate = kFirst; gate < kEnd; ++gate) {
          KILN_UNROLL
          for (int j = 0; j < kWidth; ++j)
            parts[gate][sequence] += x[j] * (S::kInRegisters ? held_[gate][i][j] : fetched[gate][j]);
        }
      }
    }
    KILN_UNROLL
    for (int gate = kFirst; gate < kEnd; ++gate) sums[gate] = own_sum<S::kLanes, S::kSequences>(parts[gate]);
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
              const typename LastCell::Args last_cell, const Index steps, const Index sequences, u64* board) {
  using Exchange = Choose<S::kInGrid, GridExchange<S>, ClusterExchange<S>>;
  __shared__ typename Exchange::Memory memory;
  const int slot = (blockIdx.x % S::kBlocks * S::kThreads + threadIdx.x) / S::kLanes;
  const int lane = threadIdx.x % S::kLanes;
  // Threads beyond the last unit or sequence repeat its work.
  const Index unit = least(slot, S::kHidden - 1);
  Exchange exchange(memory, board);
  take_turn();
  const UnitWeights<S, W> weights(w, unit);

  for (Index first = blockIdx.x / S::kBlocks * S::kSequences; first < sequences;
       first += gridDim.x / S::kBlocks * S::kSequences) {
    const Index sequence = least<Index>(first + lane % S::kSequences, sequences - 1);
    const bool writes = slot == unit && sequence == first + lane;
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
    if (!writes) continue;
    emit<LastState, f32>(last_state, {state}, sequence, unit);
    if constexpr (S::kCell == kLstm) emit<LastCell, f32>(last_cell, {cell}, sequence, unit);
  }
}

}  // namespace kiln::device
