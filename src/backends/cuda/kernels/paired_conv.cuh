// Two narrow convolutions in one kernel, so that the picture between them never leaves the SM.
//
// The first works as in patch_conv.cuh, but writes its tile to shared memory, as the second's patch. The
// second computes a tile of the same size, and drops the rows and columns whose taps reached past that patch.
#pragma once

#include "backends/cuda/kernels/patch_conv.cuh"

namespace kiln::device {

/// The picture between the two, and the second's padding.
struct MiddlePicture {
  int height, width, top, left;
};

/// Every slab of the second convolution has a stage of its own, in which its filter stays.
template <class Second>
KILN_INLINE void prepare_stages(u32 stages, const u8* filters) {
  KILN_UNROLL
  for (int slab = 0; slab < Second::kSlabs; ++slab) {
    const u32 stage = stages + slab * Second::kStageBytes;
    FilterSlab<Second> filter{filters, slab};
    KILN_UNROLL
    for (int round = 0; round < filter.kRounds; ++round) filter.start(stage, round);
    // The channels that fill up the last slab are never written again.
    for (int byte = threadIdx.x * kPieceBytes; byte < 2 * Second::kPlaneBytes;
         byte += Second::kThreads * kPieceBytes)
      store_shared(stage + byte, uint4{});
    filter.land();
  }
}

template <class Second, int kWidth>
KILN_INLINE void put_in_patch(u32 stages, int pixel, int channel, const float (&values)[kWidth]) {
  using Element = typename Second::Element;
  constexpr int kRun = least<int>(kWidth, kPieceBytes / sizeof(Element));
  KILN_UNROLL
  for (int first = 0; first < kWidth; first += kRun) {
    const u32 byte = (channel + first) * sizeof(Element);
    const u32 stage = stages + byte / Second::kSlabBytes * Second::kStageBytes;
    store_shared(patch_place<Second>(stage, pixel, byte / kPieceBytes % 2) + byte % kPieceBytes,
                 pack<Element, kRun>(values + first));
  }
}

/// `tiles` describes the two as one convolution: it has the first's input, the second's output and the
/// padding of both. `Between` is the program from the first's sums to the second's input.
template <class First, class Second, class Between, class Epilogue, class... Input>
__global__ void __launch_bounds__(First::kThreads, First::kBlocksPerSm)
    paired_conv(const __grid_constant__ typename PatchesOf<First, Input...>::Args input,
                const u8* first_filters, const u8* second_filters, const __grid_constant__ ConvTiles tiles,
                const __grid_constant__ MiddlePicture middle,
                const __grid_constant__ typename Between::Args between,
                const __grid_constant__ typename Epilogue::Args epilogue,
                const __grid_constant__ FaultWord fault) {
  const u32 stages = dynamic_shared_address() + 2 * First::kStageBytes;
  prepare_stages<Second>(stages, second_filters);

  const auto second_half = [&](const WarpTile<First>& first, const ConvTile& tile) {
    const ConvTile patch{tile.image, tile.y - middle.top, tile.x - middle.left, 0};
    first.template for_each_vector<Between>(
        between, patch, middle.height, middle.width,
        [&](const auto& loaded, int row, int column, int channel, const auto& sums) {
          const int y = patch.y + row, x = patch.x + column;
          float values[Between::kWidth] = {};
          if (u32(y) < u32(middle.height) && u32(x) < u32(middle.width))
            Between::value(between, loaded, tile.image, channel, y, x, values, sums);
          finish_input<Second>(values, channel, fault);
          put_in_patch<Second>(stages, row * Second::kPatchWidth + column, channel, values);
        });
    __syncthreads();

    WarpTile<Second> second;
#pragma unroll 1
    for (int slab = 0; slab < Second::kSlabs; ++slab)
      second.multiply(stages + slab * Second::kStageBytes, [](int) {});
    second.template finish<Epilogue>(epilogue, tiles, tile);
  };
  run_patches<First, PatchesOf<First, Input...>>(input, first_filters, tiles, fault, second_half);
}

}  // namespace kiln::device
