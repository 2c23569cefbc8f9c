// result[batch, m, n] = sum over k of a[batch, m, k] * b[batch, n, k], by ordinary multiply-adds. The
// operands are programs, so a convolution is only another way to read them.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

template <class Index>
struct PlainProductSizes {
  Index m, n, k;
  DivisorOf<Index> m_tiles, n_tiles;
};

namespace plain {

inline constexpr int kThreads = 256;
inline constexpr int kDepth = 16;
/// A tile is made of squares of this side, in each of which a thread sums a patch of 4 by 4.
inline constexpr int kSide = 64;
inline constexpr int kPatch = 4;

template <class T>
struct alignas(kPatch * sizeof(T)) Quad {
  T items[kPatch];
};

/// Brings kDepth columns of an operand's rows to shared memory, through registers.
template <class P, class T, int kRows, bool kAlongDepth>
struct OperandReader {
  using Index = typename P::Index;
  using Tile = Quad<T>[kDepth][kRows / kPatch + 1];
  static constexpr int kReads = kRows * kDepth / (kThreads * kPatch);

  const typename P::Args& args;
  Index batch, first_row, rows, depth;
  typename P::Loaded loaded[kReads];

  static KILN_INLINE u32 element(int read) { return (read * kThreads + threadIdx.x) * kPatch; }
  static KILN_INLINE int row(int read) {
    return kAlongDepth ? element(read) / kDepth : element(read) % kRows;
  }
  static KILN_INLINE int column(int read) {
    return kAlongDepth ? element(read) % kDepth : element(read) / kRows;
  }

  // Reads past an edge go to the start instead.
  KILN_INLINE Index readable_row(int read) const {
    return first_row + row(read) < rows ? first_row + row(read) : 0;
  }
  KILN_INLINE Index readable_column(int read, Index k) const {
    return k + column(read) < depth ? k + column(read) : 0;
  }

  KILN_INLINE void fetch(Index k) {
    KILN_UNROLL
    for (int read = 0; read < kReads; ++read)
      loaded[read] = P::fetch(args, batch, readable_row(read), readable_column(read, k));
  }

  KILN_INLINE void deposit(Index k, Tile& tile) const {
    KILN_UNROLL
    for (int read = 0; read < kReads; ++read) {
      typename P::Value values[kPatch];
      P::value(args, loaded[read], batch, readable_row(read), readable_column(read, k), values);
      KILN_UNROLL
      for (int lane = 0; lane < kPatch; ++lane) {
        const int to_column = column(read) + (kAlongDepth ? lane : 0);
        const int to_item = kAlongDepth ? row(read) % kPatch : lane;
        tile[to_column][row(read) / kPatch].items[to_item] =
            k + to_column < depth ? convert<T>(values[lane]) : T(0);
      }
    }
  }
};

}  // namespace plain

template <class S, class A, class B, class E>
__global__ void __launch_bounds__(plain::kThreads, 2)
    plain_product(const typename A::Args a_args, const typename B::Args b_args,
                  const typename E::Args epilogue, const PlainProductSizes<typename E::Index> sizes) {
  using namespace plain;
  using Index = typename E::Index;
  using T = typename S::Sum;
  using ReaderA = OperandReader<A, T, S::kSquaresM * kSide, S::kAAlongDepth>;
  using ReaderB = OperandReader<B, T, S::kSquaresN * kSide, S::kBAlongDepth>;
  __shared__ union {
    struct {
      typename ReaderA::Tile a;
      typename ReaderB::Tile b;
    } stages[2];
    T square[kSide][kSide + 1];
  } shared;

  Index batch = blockIdx.x;
  const Index first_n = take_digit(batch, sizes.n_tiles) * (S::kSquaresN * kSide);
  const Index first_m = take_digit(batch, sizes.m_tiles) * (S::kSquaresM * kSide);
  ReaderA a{a_args, batch, first_m, sizes.m, sizes.k};
  ReaderB b{b_args, batch, first_n, sizes.n, sizes.k};
  constexpr int kPatches = kSide / kPatch;
  // A warp covers 4 by 8 patches, so that each of its reads of shared memory takes one cycle.
  const int patch_m = threadIdx.x / 64 * 4 + threadIdx.x % 4;
  const int patch_n = threadIdx.x / 4 % kPatches;
  T sums[S::kSquaresM * kPatch][S::kSquaresN * kPatch] = {};
  take_turn();

  // Each trip fetches one slice while it multiplies the slice before.
  int stage = 0;
#pragma unroll 1
  for (Index k = 0; k < sizes.k + kDepth; k += kDepth, stage ^= 1) {
    if (k < sizes.k) {
      a.fetch(k);
      b.fetch(k);
    }
    if (k > 0) {
#pragma unroll 8
      for (int column = 0; column < kDepth; ++column) {
        Quad<T> left[S::kSquaresM], right[S::kSquaresN];
        KILN_UNROLL
        for (int i = 0; i < S::kSquaresM; ++i)
          left[i] = shared.stages[stage ^ 1].a[column][i * kPatches + patch_m];
        KILN_UNROLL
        for (int j = 0; j < S::kSquaresN; ++j)
          right[j] = shared.stages[stage ^ 1].b[column][j * kPatches + patch_n];
        KILN_UNROLL
        for (int i = 0; i < S::kSquaresM * kPatch; ++i) {
          KILN_UNROLL
          for (int j = 0; j < S::kSquaresN * kPatch; ++j) {
            sums[i][j] = math::add(sums[i][j], math::mul(left[i / kPatch].items[i % kPatch],
                                                         right[j / kPatch].items[j % kPatch]));
          }
        }
      }
    }
    if (k < sizes.k) {
      a.deposit(k, shared.stages[stage].a);
      b.deposit(k, shared.stages[stage].b);
    }
    __syncthreads();
  }

  // The squares pass through shared memory, so that the epilogue is compiled once and may run along either
  // axis.
#pragma unroll 1
  for (int square = 0; square < S::kSquaresM * S::kSquaresN; ++square) {
    KILN_UNROLL
    for (int i = 0; i < S::kSquaresM * kPatch; ++i) {
      KILN_UNROLL
      for (int j = 0; j < S::kSquaresN * kPatch; ++j) {
        if (square != i / kPatch * S::kSquaresN + j / kPatch) continue;
        const int m = patch_m * kPatch + i % kPatch;
        const int n = patch_n * kPatch + j % kPatch;
        (S::kStoreAlongN ? shared.square[m][n] : shared.square[n][m]) = sums[i][j];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (u32 element = threadIdx.x * E::kWidth; element < kSide * kSide; element += kThreads * E::kWidth) {
      const int slow = element / kSide;
      const int fast = element % kSide;
      const Index m = first_m + square / S::kSquaresN * kSide + (S::kStoreAlongN ? slow : fast);
      const Index n = first_n + square % S::kSquaresN * kSide + (S::kStoreAlongN ? fast : slow);
      T values[E::kWidth];
      KILN_UNROLL
      for (int lane = 0; lane < E::kWidth; ++lane) values[lane] = shared.square[slow][fast + lane];
      if (m < sizes.m && n < sizes.n) emit<E>(epilogue, values, batch, m, n);
    }
    __syncthreads();
  }
}

}  // namespace kiln::device
