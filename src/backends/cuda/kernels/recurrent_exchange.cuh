// Gives every block of a recurrent layer a number from every unit. All threads call share(), with their
// unit's value for their sequence, and get the values as [sequence, S::kSlots].
//
// Two buffers take turns: a thread can write one only after it has seen all of the other, by when all have
// finished reading the first.
#pragma once

#include "backends/cuda/kernels/cluster.cuh"
#include "backends/cuda/kernels/vector.cuh"

namespace kiln::device {

/// For one block or one cluster, and one sequence.
template <class S>
class ClusterExchange {
 public:
  struct Memory {
    alignas(16) f32 values[2][S::kSlots];
    u64 barriers[2];
  };

  KILN_INLINE ClusterExchange(Memory& memory, u64* /*board*/) : memory_(memory) {
    if constexpr (S::kBlocks > 1) {
      if (threadIdx.x < 2) barrier(threadIdx.x).init(1);
      arrive_in_cluster();
      wait_for_cluster();
      __syncthreads();
    }
  }

  KILN_INLINE const f32* share(int unit, f32 value) {
    const u32 side = round_ % 2;
    f32* values = memory_.values[side];
    if constexpr (S::kBlocks > 1) {
      if (threadIdx.x == 0) barrier(side).arrive_expecting(S::kSlots * sizeof(f32));
      KILN_UNROLL
      for (int rank = threadIdx.x % S::kLanes; rank < S::kBlocks; rank += S::kLanes)
        send_to_block(rank, u32(__cvta_generic_to_shared(values + unit)), value, barrier(side));
      barrier(side).template wait<kWithinCluster>(round_ / 2 % 2);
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

/// For the teams of a cooperative grid. The buffers are a board in global memory, which starts as zeros. Each
/// of its words holds a value and the number of its round, so reading one takes no barrier or fence.
template <class S>
class GridExchange {
 public:
  static constexpr int kValues = S::kSequences * S::kSlots;
  struct Memory {
    alignas(16) f32 values[kValues];
  };

  KILN_INLINE GridExchange(Memory& memory, u64* board)
      : memory_(memory), board_(board + blockIdx.x / S::kBlocks * 2 * kValues) {}

  KILN_INLINE const f32* share(int unit, f32 value) {
    u64* words = board_ + ++round_ % 2 * kValues;
    if (const int lane = threadIdx.x % S::kLanes; lane < S::kSequences)
      post(words + lane * S::kSlots + unit, u64{round_} << 32 | bit_cast<u32>(value));
    __syncthreads();  // the block has done with the last round's values
#pragma unroll 1
    for (int first = threadIdx.x; first < kValues; first += kTogether * S::kThreads) collect(words, first);
    __syncthreads();
    return memory_.values;
  }

 private:
  static constexpr int kTogether = least(ceil_div(kValues, S::kThreads), 16);

  static KILN_INLINE void post(u64* to, u64 word) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
  }
  static KILN_INLINE u64 peek(const u64* from) {
    u64 word;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
  }

  KILN_INLINE void collect(const u64* words, int first) {
    const auto place = [&](int i) { return first + i * S::kThreads; };
    u64 seen[kTogether];
    do {
      KILN_UNROLL
      for (int i = 0; i < kTogether; ++i) seen[i] = peek(words + least(place(i), kValues - 1));
    } while (!holds_for_all<kTogether>([&](int i) { return seen[i] >> 32 == round_; }));
    KILN_UNROLL
    for (int i = 0; i < kTogether; ++i) {
      if (place(i) < kValues) memory_.values[place(i)] = bit_cast<f32>(u32(seen[i]));
    }
  }

  Memory& memory_;
  u64* board_;
  u32 round_ = 0;
};

template <class S>
__global__ void clear_board(u64* board) {
  take_turn();
  for (int i = threadIdx.x; i < S::kWords; i += blockDim.x) board[i] = 0;
}

}  // namespace kiln::device
