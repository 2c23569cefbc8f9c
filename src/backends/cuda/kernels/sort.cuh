// A stable sort of each line of a program over [line, position]. Tiles are sorted in shared memory; longer
// lines then go through passes that each merge neighbouring runs.
#pragma once

#include "backends/cuda/kernels/program.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace kiln::device {

/// Equal keys keep their order because the position takes part in comparing.
template <class S>
struct alignas(8) SortItem {
  using Key = typename S::Key;
  Key key;
  typename S::Index position;

  KILN_INLINE bool operator<(const SortItem& other) const {
    if constexpr (sizeof(SortItem) == sizeof(u64)) {
      return (u64(key) << 32 | u32(position)) < (u64(other.key) << 32 | u32(other.position));
    }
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

inline constexpr int kItemsInThread = 8;

/// The tiles of a block, one after another in its slots.
template <class S>
struct BlockTiles {
  using Index = typename S::Index;
  static constexpr int kSlots = kItemsInThread * S::kThreads;

  const SortSizes<Index>& sizes;

  /// False for a slot that only fills up its tile.
  KILN_INLINE bool place_of(u32 slot, Index& line, Index& position) const {
    line = Index(blockIdx.x) * (kSlots / S::kTile) + slot / S::kTile;
    position = take_digit(line, sizes.tiles) * S::kTile + slot % S::kTile;
    return line < sizes.lines && position < sizes.length;
  }

  template <class X>
  KILN_INLINE SortItem<S> item_at(const typename X::Args& x, u32 slot) const {
    Index line, position;
    const bool inside = place_of(slot, line, position);
    return {inside ? SortItem<S>::key_of(evaluate<X>(x, line, position)) : ~typename S::Key{0}, position};
  }

  template <class Sink>
  KILN_INLINE void deliver(u32 slot, const SortItem<S>& item, Sink sink) const {
    Index line, rank;
    if (place_of(slot, line, rank) && slot % S::kTile < sizes.wanted) sink(line, rank, item);
  }
};

/// A bitonic network. Between two visits to shared memory, a thread takes its items through three steps.
template <class S, class X, class Sink>
KILN_INLINE void sort_fully(const typename X::Args& x, BlockTiles<S> tiles, Sink sink) {
  using Item = SortItem<S>;
  __shared__ Item items[BlockTiles<S>::kSlots];
  // This spreads the items of neighbouring threads over the banks, at each of their spacings.
  const auto at = [&](u32 slot) -> Item& { return items[slot ^ (slot / 8 % 16)]; };
#pragma unroll 4
  for (u32 slot = threadIdx.x; slot < BlockTiles<S>::kSlots; slot += S::kThreads)
    at(slot) = tiles.template item_at<X>(x, slot);
  __syncthreads();

#pragma unroll 1
  for (u32 run = 2, first_least = 1; run <= S::kTile; run *= 2) {
    if (run > first_least * kItemsInThread) first_least *= kItemsInThread;
    const u32 falling = run % S::kTile;  // the bit that tells the runs which are to fall
#pragma unroll 1
    for (u32 least_distance = first_least; least_distance > 0; least_distance /= kItemsInThread) {
      const u32 spacing = least<u32>(least_distance, S::kThreads);
      const u32 within = threadIdx.x & (spacing - 1);
      const u32 first = (threadIdx.x - within) * kItemsInThread + within;
      Item own[kItemsInThread];
      KILN_UNROLL
      for (int i = 0; i < kItemsInThread; ++i) own[i] = at(first + i * spacing);
      KILN_UNROLL
      for (int gap = kItemsInThread / 2; gap > 0; gap /= 2) {
        if (gap * spacing >= run || gap * spacing < least_distance) continue;
        KILN_UNROLL
        for (int i = 0; i < kItemsInThread; ++i) {
          if (i & gap) continue;
          const Item a = own[i], b = own[i + gap];
          const bool swaps = (b < a) != (((first + i * spacing) & falling) != 0);
          own[i] = swaps ? b : a;
          own[i + gap] = swaps ? a : b;
        }
      }
      KILN_UNROLL
      for (int i = 0; i < kItemsInThread; ++i) at(first + i * spacing) = own[i];
      __syncthreads();
    }
  }

#pragma unroll 1
  for (u32 slot = threadIdx.x; slot < BlockTiles<S>::kSlots; slot += S::kThreads)
    tiles.deliver(slot, at(slot), sink);
}

/// Where few items are wanted, a team for each tile finds one after another.
template <class S, class X, class Sink>
KILN_INLINE void pick_best(const typename X::Args& x, BlockTiles<S> tiles, Sink sink) {
  using Item = SortItem<S>;
  const Item taken{~typename S::Key{0}, typename S::Index(~Unsigned<sizeof(typename S::Index)>{0} >> 1)};
  const auto better = [](const Item& a, const Item& b) { return b < a ? b : a; };
  const u32 first = Team<S>::number() * S::kTile;
  Item own[kItemsInThread];
  KILN_UNROLL
  for (int i = 0; i < kItemsInThread; ++i)
    own[i] = tiles.template item_at<X>(x, first + i * S::kTeamSize + Team<S>::member());

#pragma unroll 1
  for (int rank = 0; rank < least<typename S::Index>(tiles.sizes.wanted, S::kTile); ++rank) {
    Item best = own[0];
    KILN_UNROLL
    for (int i = 1; i < kItemsInThread; ++i) best = better(best, own[i]);
    best = Team<S>::merged(best, better);
    KILN_UNROLL
    for (Item& item : own) item = item.position == best.position ? taken : item;
    if (Team<S>::member() == 0) tiles.deliver(first + rank, best, sink);
  }
}

/// Calls sink(line, rank, item) for the wanted items of the block's tiles.
template <class S, class X, class Sink>
KILN_INLINE void sort_block(const typename X::Args& x, const SortSizes<typename S::Index>& sizes, Sink sink) {
  take_turn();
  if constexpr (S::kPicks) {
    pick_best<S, X>(x, {sizes}, sink);
  } else {
    sort_fully<S, X>(x, {sizes}, sink);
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
