// The vertical half of a resize. A thread walks down a band of rows, and keeps in registers the source rows
// that it last read. So the horizontal half, which is the source's program, runs once for each.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

template <class Index>
struct BlendSizes {
  Index rows, source_rows;
  Index vectors;  ///< in a row of all planes
  DivisorOf<Index> plane_vectors, band_blocks;
};

/// Source and Epilogue are over [plane, row, place], First over [row], and Weights over [row, tap].
template <class S, class Source, class First, class Weights, class Epilogue>
__global__ void __launch_bounds__(S::kThreads)
    blend_rows(const typename Source::Args source, const typename First::Args first,
               const typename Weights::Args weights, const typename Epilogue::Args epilogue,
               const BlendSizes<typename Epilogue::Index> sizes, const FaultWord fault) {
  using Index = typename Epilogue::Index;
  constexpr int kWidth = Epilogue::kWidth;
  constexpr int kBatch = 4;  // a multiple of the taps, so that a row's place in the window is a constant
  __shared__ Index last_tap[S::kRows];
  __shared__ Vector<f32, S::kTaps> tap_weights[S::kRows];

  Index band = blockIdx.x;
  Index plane = take_digit(band, sizes.band_blocks) * S::kThreads + int(threadIdx.x);
  const Index top = band * S::kRows;
  const int rows = least<Index>(S::kRows, sizes.rows - top);
  take_turn();
  if (sizes.source_rows == 0) return fault.report_bad_index();
  if (const int row = threadIdx.x; row < rows) {
    last_tap[row] = evaluate<First>(first, top + row) + S::kTaps - 1;
    f32 values[S::kTaps];
    KILN_UNROLL
    for (int tap = 0; tap < S::kTaps; ++tap) values[tap] = evaluate<Weights>(weights, top + row, Index(tap));
    tap_weights[row] = pack<f32, S::kTaps>(values);
  }
  __syncthreads();
  if (plane >= sizes.vectors) return;
  const Index place = take_digit(plane, sizes.plane_vectors) * kWidth;

  f32 window[S::kTaps][kWidth];
  int row = 0;
#pragma unroll 1
  for (Index next = last_tap[0] - (S::kTaps - 1);; next += kBatch) {
    const auto source_row = [&](int i) { return clamp_index(next + i, sizes.source_rows); };
    typename Source::Loaded loaded[kBatch];
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i) loaded[i] = Source::fetch(source, plane, source_row(i), place);
    KILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      Source::value(source, loaded[i], plane, source_row(i), place, window[i % S::kTaps]);
#pragma unroll 1
      while (last_tap[row] <= next + i) {
        const Vector<f32, S::kTaps> weight = tap_weights[row];
        f32 blended[kWidth];
        KILN_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) {
          blended[lane] = weight[0] * window[(i + 1) % S::kTaps][lane];
          KILN_UNROLL
          for (int tap = 1; tap < S::kTaps; ++tap)
            blended[lane] += weight[tap] * window[(i + 1 + tap) % S::kTaps][lane];
        }
        emit<Epilogue>(epilogue, blended, plane, top + row, place);
        if (++row == rows) return;
      }
    }
  }
}

}  // namespace kiln::device
