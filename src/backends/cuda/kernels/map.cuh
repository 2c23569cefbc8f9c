// Regions without an anchor.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

/// Runs a program of one axis. A thread issues the loads of S::kVectors vectors before it uses any.
template <class S, class P>
__global__ void __launch_bounds__(S::kThreads)
    map(const typename P::Args args, const typename P::Index count) {
  using Index = typename P::Index;
  constexpr int kStep = S::kThreads * P::kWidth;
  const Index first = Index(blockIdx.x) * (S::kVectors * kStep) + int(threadIdx.x) * P::kWidth;
  take_turn();
  if (first >= count) return;

  typename P::Loaded loaded[S::kVectors];
  KILN_UNROLL
  for (int v = 0; v < S::kVectors; ++v)
    loaded[v] = P::fetch(args, first + v * kStep < count ? first + v * kStep : first);
  KILN_UNROLL
  for (int v = 0; v < S::kVectors; ++v) {
    if (first + v * kStep < count) P::finish(args, loaded[v], first + v * kStep);
  }
}

/// Runs a program over [slab, pixel, channel] in which a thread takes all S::kChannels channels of S::kPixels
/// pixels. They are constants, so the compiler drops the parts of a concat that a channel is not in, and
/// computes once what channels share, such as where a warp samples.
template <class S, class P>
__global__ void __launch_bounds__(S::kThreads)
    pixel_map(const typename P::Args args, const typename P::Index pixels) {
  using Index = typename P::Index;
  constexpr int kVectors = ceil_div(S::kChannels, P::kWidth);
  const Index first = Index(blockIdx.x) * (S::kPixels * S::kThreads) + int(threadIdx.x);
  take_turn();
  if (first >= pixels) return;

  typename P::Loaded loaded[S::kPixels][kVectors];
  KILN_UNROLL
  for (int i = 0; i < S::kPixels; ++i) {
    const Index pixel = first + i * S::kThreads;
    KILN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      loaded[i][v] = P::fetch(args, blockIdx.y, pixel < pixels ? pixel : first, v * P::kWidth);
  }
  KILN_UNROLL
  for (int i = 0; i < S::kPixels; ++i) {
    const Index pixel = first + i * S::kThreads;
    KILN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (pixel < pixels) P::finish(args, loaded[i][v], blockIdx.y, pixel, v * P::kWidth);
    }
  }
}

template <class Index>
struct BlockCounts {
  Index all;
  DivisorOf<Index> across, down;
};

/// Runs a program over [plane, band, row, column] in which a thread takes a vector of each of the S::kRows
/// rows of a band. The compiler sees how their indices differ, and loads once what they share.
template <class S, class P>
__global__ void __launch_bounds__(S::kThreads)
    block_map(const typename P::Args args, const BlockCounts<typename P::Index> counts) {
  using Index = typename P::Index;
  Index plane = Index(blockIdx.x) * S::kThreads + int(threadIdx.x);
  take_turn();
  if (plane >= counts.all) return;
  const Index column = take_digit(plane, counts.across) * P::kWidth;
  const Index band = take_digit(plane, counts.down);

  typename P::Loaded loaded[S::kRows];
  KILN_UNROLL
  for (int row = 0; row < S::kRows; ++row) loaded[row] = P::fetch(args, plane, band, row, column);
  KILN_UNROLL
  for (int row = 0; row < S::kRows; ++row) P::finish(args, loaded[row], plane, band, row, column);
}

template <class Index>
struct TransposeSizes {
  Index rows, columns;
  DivisorOf<Index> row_tiles, column_tiles;
};

/// Both programs are over [batch, row, column]. Source is read along rows and Sink stores along columns, so a
/// tile of Source's values passes through shared memory to become Sink's anchor.
template <class S, class Source, class Sink>
__global__ void __launch_bounds__(S::kThreads)
    transposing_map(const typename Source::Args source, const typename Sink::Args sink,
                    const TransposeSizes<typename Sink::Index> sizes) {
  using Index = typename Sink::Index;
  using Value = typename Source::Value;
  __shared__ Value tile[S::kColumns][S::kRows + 1];

  Index batch = blockIdx.x;
  const Index first_column = take_digit(batch, sizes.column_tiles) * S::kColumns;
  const Index first_row = take_digit(batch, sizes.row_tiles) * S::kRows;
  take_turn();

  // Reads past an edge go to the tile's start instead, and are never stored.
  constexpr int kReads = S::kRows * S::kColumns / (S::kThreads * Source::kWidth);
  const auto read_place = [&](int read, int& row, int& column) {
    const u32 element = (read * S::kThreads + threadIdx.x) * Source::kWidth;
    row = element % S::kRows;
    column = element / S::kRows;
    return first_row + row < sizes.rows && first_column + column < sizes.columns;
  };
  typename Source::Loaded loaded[kReads];
  KILN_UNROLL
  for (int read = 0, row, column; read < kReads; ++read) {
    const bool inside = read_place(read, row, column);
    loaded[read] =
        Source::fetch(source, batch, first_row + (inside ? row : 0), first_column + (inside ? column : 0));
  }
  KILN_UNROLL
  for (int read = 0, row, column; read < kReads; ++read) {
    read_place(read, row, column);
    Value values[Source::kWidth];
    Source::value(source, loaded[read], batch, first_row + row, first_column + column, values);
    KILN_UNROLL
    for (int lane = 0; lane < Source::kWidth; ++lane) tile[column][row + lane] = values[lane];
  }
  __syncthreads();

#pragma unroll 2
  for (u32 element = threadIdx.x * Sink::kWidth; element < S::kRows * S::kColumns;
       element += S::kThreads * Sink::kWidth) {
    const int row = element / S::kColumns;
    const int column = element % S::kColumns;
    if (first_row + row >= sizes.rows || first_column + column >= sizes.columns) continue;
    Value values[Sink::kWidth];
    KILN_UNROLL
    for (int lane = 0; lane < Sink::kWidth; ++lane) values[lane] = tile[column + lane][row];
    emit<Sink>(sink, values, batch, first_row + row, first_column + column);
  }
}

}  // namespace kiln::device
