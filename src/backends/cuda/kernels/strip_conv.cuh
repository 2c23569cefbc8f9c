// Stride-1 convolution on Hopper's tensor cores, with each input pixel brought to shared memory once, not
// once a tap.
//
// The usual roles are swapped: 64 output channels are wgmma's rows, and the pixels of a strip are its
// columns. A strip is 8 pixels wide, so each of its rows is one group of the operand, and a filter tap is
// only a start address in the patch of input around it. A layer with fewer outputs fills the 64 rows with
// several output rows, through a taller filter. Input channels come in slabs of one swizzled row.
//
// Blocks are persistent. One warpgroup loads; two take alternate strips, so that one's epilogue runs under
// the other's products. The settings `C` are described in families/strip_conv.cpp.
#pragma once

#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/conv_tiles.cuh"
#include "backends/cuda/kernels/strip_epilogue.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

template <class C>
struct StripMemory {
  u32 start = dynamic_shared_address();
  Ring<C::kPatchStages> patches{start + C::kBarriersAt};
  Ring<C::kFilterStages> filters{patches.barriers + patches.kBarrierBytes};

  KILN_INLINE u32 patch() const { return start + patches.stage * C::kPatchPitch; }
  /// One row of taps, for one slab.
  KILN_INLINE u32 filter() const { return start + C::kFiltersAt + filters.stage * C::kFilterBytes; }
  KILN_INLINE u32 staging(int consumer) const { return start + C::kStagingAt + consumer * kStagingBytes; }
};

/// By one thread. Filters that stay in shared memory are loaded for the first strip alone; the grid is such
/// that all of a block's strips then have the same output channels.
template <class C>
KILN_INLINE void load_filters(StripMemory<C> memory, const u8* filters, const ConvTiles& tiles) {
  if constexpr (C::kFiltersInRegisters) return;
  constexpr int kPieces = C::kSlabs * C::kTapRows;
  for (int tile = blockIdx.x; tile < tiles.count; tile += gridDim.x) {
    const u8* from = filters + i64{tile % C::kChannelBlocks} * kPieces * C::kFilterBytes;
    for (int piece = 0; piece < kPieces; ++piece, memory.filters.advance()) {
      memory.filters.wait_until_emptied();
      memory.filters.filled().arrive_expecting(C::kFilterBytes);
      copy_bytes(memory.filter(), from + piece * C::kFilterBytes, C::kFilterBytes, memory.filters.filled());
    }
    if constexpr (!C::kFiltersStream) break;
  }
}

/// Loads patches of a channels-last array by TMA, which supplies the padding.
template <class C>
struct CopiedPatches {
  static constexpr int kWarpgroups = 1;
  static constexpr int kArrivals = 1;
  const TensorMap& input;

  KILN_INLINE void load(StripMemory<C> memory, const u8* filters, const ConvTiles& tiles) const {
    if (threadIdx.x == kWarpSize) load_filters(memory, filters, tiles);
    if (threadIdx.x == 0) prefetch(input);
    take_turn();
    if (threadIdx.x != 0) return;
    for (int tile = blockIdx.x; tile < tiles.count; tile += gridDim.x) {
      const ConvTile at = tiles.locate<C>(tile);
      for (int slab = 0; slab < C::kSlabs; ++slab, memory.patches.advance()) {
        memory.patches.wait_until_emptied();
        memory.patches.filled().arrive_expecting(C::kPatchWidth * C::kPatchHeight * C::kSlabBytes);
        copy_box(memory.patch(), input, memory.patches.filled(),
                 slab * C::kSlabBytes / sizeof(typename C::Element), at.x - tiles.left, at.y - tiles.top,
                 at.image);
      }
    }
  }
};

/// Computes patches through a program, which may convert, pad, gate or rearrange the input. Two warpgroups
/// take alternate slabs, so that one computes while the other waits for memory. The ring has an even number
/// of stages, and each has its own. If filters stream, the last warp of each stands aside, and one of those
/// streams them.
template <class C, class Input>
struct ComputedPatches {
  static constexpr int kWarpgroups = 2;
  static constexpr int kArrivals = kWarpgroupSize - (C::kFiltersStream ? kWarpSize : 0);
  const typename Input::Args& args;
  const FaultWord& fault;

  KILN_INLINE void load(StripMemory<C> memory, const u8* filters, const ConvTiles& tiles) const {
    static_assert(C::kPatchStages % kWarpgroups == 0);
    const int team = threadIdx.x / kWarpgroupSize;
    const u32 member = threadIdx.x % kWarpgroupSize;
    if (threadIdx.x == kWarpgroupSize - 1) load_filters(memory, filters, tiles);
    take_turn();
    if (member >= kArrivals) return;
    memory.patches.skip(team);
    for (u32 turn = team;; turn += kWarpgroups, memory.patches.skip(kWarpgroups)) {
      const int tile = blockIdx.x + turn / C::kSlabs * gridDim.x;
      if (tile >= tiles.count) return;
      PatchReader<C, Input, kArrivals> reader{args, tiles, tiles.locate<C>(tile), int(turn % C::kSlabs),
                                              member};
      reader.fetch();
      memory.patches.wait_until_emptied();
      reader.deliver(fault, [&](int pixel, int piece, const auto& elements) {
        store_shared(memory.patch() + swizzled<C::kSlabBytes>(pixel * C::kSlabBytes + piece * 16), elements);
      });
      publish_to_async();
      memory.patches.filled().arrive();
    }
  }
};

/// One warpgroup's products.
template <class C>
struct StripProducts {
  static constexpr int kSteps = C::kSlabBytes / kProductDepthBytes;
  static constexpr int kHeld = C::kFiltersInRegisters ? C::kSlabs * C::kTapRows * C::kTapColumns * kSteps : 1;

  StripMemory<C> memory;
  u32 held_filters[kHeld][4];

  KILN_INLINE void hold(const u8* filters) {
    if constexpr (!C::kFiltersInRegisters) return;
    const uint4* from = reinterpret_cast<const uint4*>(filters) +
                        blockIdx.x % C::kChannelBlocks * kHeld * kWarpgroupSize +
                        threadIdx.x % kWarpgroupSize;
    KILN_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      const uint4 words = __ldg(from + i * kWarpgroupSize);
      held_filters[i][0] = words.x, held_filters[i][1] = words.y;
      held_filters[i][2] = words.z, held_filters[i][3] = words.w;
    }
  }

  /// Passes over the stages of a strip that the other warpgroup takes.
  KILN_INLINE void skip_strip() {
    memory.patches.skip(C::kSlabs);
    if constexpr (C::kFiltersStream) memory.filters.skip(C::kSlabs * C::kTapRows);
  }

  KILN_INLINE void multiply_tap_row(StripSums<C>& sums, int slab, int tap_row) {
    constexpr int kRowBytes = C::kPatchWidth * C::kSlabBytes;
    const auto pixels = TileDescriptor::at<C::kSlabBytes>(memory.patch(), C::kRowsPacked * kRowBytes) +
                        tap_row * C::kRowDilation * kRowBytes;
    const auto taps = TileDescriptor::at<C::kSlabBytes>(memory.filter());
    begin_products();
    KILN_UNROLL
    for (int i = 0; i < C::kTapColumns * kSteps; ++i) {
      const int column = i / kSteps;
      const int depth = i % kSteps * kProductDepthBytes;
      const TileDescriptor shifted = pixels + (column * C::kColumnDilation * C::kSlabBytes + depth);
      const bool accumulate = i > 0 || slab > 0 || tap_row > 0;
      if constexpr (C::kFiltersInRegisters) {
        const int held = (slab * C::kTapRows + tap_row) * C::kTapColumns * kSteps + i;
        multiply<StripOperands<C>>(sums, held_filters[held], shifted, accumulate);
      } else {
        multiply<StripOperands<C>>(sums, taps + (column * 64 * C::kSlabBytes + depth), shifted, accumulate);
      }
    }
    commit_products();
  }

  /// Calls `issued` when the tensor cores have been given all their work, and returns when it is done.
  template <class Issued>
  KILN_INLINE void run(StripSums<C>& sums, Issued issued) {
    const bool signals = threadIdx.x % kWarpSize == 0;
    Barrier patch_in_use{}, filter_in_use{};
#pragma unroll(C::kFiltersInRegisters ? C::kSlabs : 1)
    for (int slab = 0; slab < C::kSlabs; ++slab) {
      memory.patches.wait_until_filled();
      KILN_UNROLL
      for (int tap_row = 0; tap_row < C::kTapRows; ++tap_row) {
        if constexpr (!C::kFiltersInRegisters)
          memory.filters.filled().wait(C::kFiltersStream ? memory.filters.lap : 0);
        multiply_tap_row(sums, slab, tap_row);
        const bool frees_patch = tap_row == 0 && slab > 0;
        const bool frees_filter = C::kFiltersStream && (tap_row > 0 || slab > 0);
        if (C::kFiltersStream || (tap_row == 0 && C::kSlabs > 1)) wait_for_products<1>();
        if (frees_patch && signals) patch_in_use.arrive();
        if (frees_filter && signals) filter_in_use.arrive();
        filter_in_use = memory.filters.emptied();
        memory.filters.advance();
      }
      patch_in_use = memory.patches.emptied();
      memory.patches.advance();
    }
    issued();
    wait_for_products<0>();
    pin(sums);
    if (signals) patch_in_use.arrive();
    if (C::kFiltersStream && signals) filter_in_use.arrive();
  }
};

template <class C, class Early, class Late, class Patches>
KILN_INLINE void run_strips(const Patches& patches, const u8* filters, const ConvTiles& tiles,
                            const typename Early::Args& early, const typename Late::Args& late,
                            const FaultWord& fault) {
  constexpr int kWarpsInGroup = kWarpgroupSize / kWarpSize;
  const StripMemory<C> memory;
  if (threadIdx.x == 0) {
    memory.patches.init(Patches::kArrivals, kWarpsInGroup);
    memory.filters.init(1, kWarpsInGroup);
  }
  __syncthreads();

  const int consumer = warpgroup_index() - Patches::kWarpgroups;
  if (consumer < 0) {
    lower_registers_to<C::kLoaderRegisters>();
    patches.load(memory, filters, tiles);
  } else {
    raise_registers_to<C::kConsumerRegisters>();
    // The two take the rings' stages in order, so each must have issued its strip before the other starts
    // one.
    const NamedBarrier my_turn{1 + consumer, 2 * kWarpgroupSize};
    const NamedBarrier other_turn{2 - consumer, 2 * kWarpgroupSize};
    StripProducts<C> products{memory};
    products.hold(filters);
    if (consumer == 1) products.skip_strip();
    take_turn();
    for (int tile = blockIdx.x + consumer * gridDim.x; tile < tiles.count; tile += 2 * gridDim.x) {
      StripEpilogue<C, Early, Late> epilogue{early,
                                             late,
                                             fault,
                                             tiles,
                                             tiles.locate<C>(tile),
                                             memory.staging(consumer),
                                             {3 + consumer, kWarpgroupSize}};
      epilogue.fetch_ahead();
      if (tile != blockIdx.x) my_turn.sync();
      StripSums<C> sums;
      products.run(sums, [&] {
        if (tile + gridDim.x < tiles.count) other_turn.arrive();
      });
      products.skip_strip();
      epilogue.run(sums);
    }
  }
}

template <class C, class Early, class Late>
__global__ void __launch_bounds__(3 * kWarpgroupSize, 1)
    strip_conv(const __grid_constant__ TensorMap input, const u8* filters,
               const __grid_constant__ ConvTiles tiles, const __grid_constant__ typename Early::Args early,
               const __grid_constant__ typename Late::Args late, const __grid_constant__ FaultWord fault) {
  run_strips<C, Early, Late>(CopiedPatches<C>{input}, filters, tiles, early, late, fault);
}

template <class C, class Early, class Late, class Input>
__global__ void __launch_bounds__(4 * kWarpgroupSize, 1)
    strip_conv_computed(const __grid_constant__ typename Input::Args input, const u8* filters,
                        const __grid_constant__ ConvTiles tiles,
                        const __grid_constant__ typename Early::Args early,
                        const __grid_constant__ typename Late::Args late,
                        const __grid_constant__ FaultWord fault) {
  run_strips<C, Early, Late>(ComputedPatches<C, Input>{input, fault}, filters, tiles, early, late, fault);
}

}  // namespace kiln::device
