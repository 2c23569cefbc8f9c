// A stable sort of each line of a program over [line, position]. Tiles are sorted in shared memory; longer
// lines then go through passes that each merge neighbouring runs.
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

/// Equal keys keep their order because the position takes part in comparing.
template <class S>
struct SortItem {
  using Key = typename S::Key;
  Key key;
  typename S::Index position;

  KILN_INLINE bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }

  /// A number that orders as the value does, with NaN greatest and both zeros equal.
  template <class T>
  static KILN_INLINE Key key_of(T value) {
    constexpr Key kTopBit = Key{1} << (8 * sizeof(Key) - 1);
    Key key;
    if constexpr (kIsFloat<T>) {
      const Key bits = value == 0 ? 0 : bit_cast<Key>(value);
      key = value != value ? ~Key{0} : bits & kTopBit ? ~bits : bits | kTopBit;
    } else {
      key = Key(value) ^ (kIsSigned<T> ? kTopBit : 0);
    }
    return S::kDescending ? ~key : key;
  }
};

template <class Index>
struct SortSizes {
  Index lines, length;
  Index wanted;            ///< items at the start of each line, and so of each run
  DivisorOf<Index> tiles;  ///< in a line
};

/// Calls sink(line, rank, item) for the items of the block's tiles. Each thread brings two.
template <class S, class X, class Sink>
KILN_INLINE void sort_block(const typename X::Args& x, const SortSizes<typename S::Index>& sizes, Sink sink) {
  using Index = typename S::Index;
  using Item = SortItem<S>;
  constexpr int kSlots = 2 * S::kThreads;
  __shared__ Item items[kSlots];
  const auto place_of = [&](u32 slot, Index& line, Index& position) {
    line = Index(blockIdx.x) * (kSlots / S::kTile) + slot / S::kTile;
    position = take_digit(line, sizes.tiles) * S::kTile + slot % S::kTile;
    return line < sizes.lines && position < sizes.length;
  };
  take_turn();

  Index line, position;
#pragma unroll 1
  for (u32 slot = threadIdx.x; slot < kSlots; slot += S::kThreads) {
    const bool inside = place_of(slot, line, position);
    items[slot] = {inside ? Item::key_of(evaluate<X>(x, line, position)) : ~typename S::Key{0}, position};
  }
  __syncthreads();

  // A bitonic network. The first step of each merge mirrors one half, so that every run ends up rising.
  for (u32 run = 1; run < S::kTile; run *= 2) {
    for (u32 distance = run; distance > 0; distance /= 2) {
      const u32 low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
      const u32 high = distance == run ? low ^ (2 * run - 1) : low + distance;
      const Item first = items[low];
      const Item second = items[high];
      if (second < first) {
        items[low] = second;
        items[high] = first;
      }
      __syncthreads();
    }
  }

#pragma unroll 1
  for (u32 slot = threadIdx.x; slot < kSlots; slot += S::kThreads) {
    if (place_of(slot, line, position) && slot % S::kTile < sizes.wanted) sink(line, position, items[slot]);
  }
}

/// For lines that fit a tile. The epilogue gets the sorted positions.
template <class S, class X, class E>
__global__ void __launch_bounds__(S::kThreads)
    argsort(const typename X::Args x, const typename E::Args epilogue,
            const SortSizes<typename S::Index> sizes) {
  sort_block<S, X>(x, sizes, [&](auto line, auto rank, const SortItem<S>& item) {
    emit<E, i64>(epilogue, {item.position}, line, rank);
  });
}

template <class S, class X>
__global__ void __launch_bounds__(S::kThreads)
    sort_tiles(const typename X::Args x, const SortSizes<typename S::Index> sizes, SortItem<S>* sorted) {
  sort_block<S, X>(x, sizes, [&](auto line, auto rank, const SortItem<S>& item) {
    sorted[line * sizes.length + rank] = item;
  });
}

/// Each item finds its place by a binary search of the other run.
template <class S, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    merge_runs(const Index count, const DivisorOf<Index> length, const Index run, const Index wanted,
               SortItem<S>* from, SortItem<S>* to) {
  const Index number = Index(blockIdx.x) * S::kThreads + threadIdx.x;
  take_turn();
  if (number >= count) return;
  const Index position = modulo(number, length);
  const Index own_start = position & ~(run - 1);
  if (position - own_start >= wanted) return;
  const Index other_start = own_start ^ run;
  const SortItem<S>* other = from + (number - position) + other_start;
  const SortItem<S> item = from[number];

  Index low = 0;
  for (Index high = least(least(run, wanted), value_of(length) - other_start); low < high;) {
    const Index middle = low + (high - low) / 2;
    if (other[middle] < item) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  to[number - (own_start & run) + low] = item;
}

/// Gives the sorted positions to an epilogue over [line, position].
template <class S, class E, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    emit_positions(const typename E::Args epilogue, const Index count, const DivisorOf<Index> wanted,
                   const Index length, SortItem<S>* sorted) {
  const Index number = Index(blockIdx.x) * S::kThreads + threadIdx.x;
  take_turn();
  if (number >= count) return;
  const Index line = quotient(number, wanted);
  const Index rank = modulo(number, wanted);
  emit<E, i64>(epilogue, {sorted[line * length + rank].position}, line, rank);
}

}  // namespace kiln::device
