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

/// Two sorted runs.
template <class Item, class Index>
struct RunPair {
  const Item *first, *second;
  Index first_count, second_count;

  /// How many of the best `count` of both are from the first.
  KILN_INLINE Index share_of_first(Index count) const {
    Index low = greatest<Index>(count - second_count, 0);
    for (Index high = least(count, first_count); low < high;) {
      const Index middle = low + (high - low) / 2;
      if (first[middle] < second[count - 1 - middle]) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  /// The same by a whole warp, which has to wait for far fewer loads.
  KILN_INLINE Index share_found_by_warp(Index count) const {
    Index low = greatest<Index>(count - second_count, 0);
    for (Index high = least(count, first_count); low < high;) {
      const Index step = ceil_div<Index>(high - low, kWarpSize);
      const Index offset = (Index(threadIdx.x % kWarpSize) + 1) * step - 1;
      const bool is_among = offset < high - low && first[low + offset] < second[count - 1 - low - offset];
      low += __popc(__ballot_sync(kAllLanes, is_among)) * step;
      high = least(high, low + step - 1);
    }
    return low;
  }
};

template <class Index>
struct MergeSizes {
  Index length, run, wanted;
  DivisorOf<Index> pairs;   ///< of runs in a line
  DivisorOf<Index> pieces;  ///< of a pair's result
};

/// A block makes one piece of the result of merging two runs, and each thread S::kItems of that.
template <class S, class Index = typename S::Index>
__global__ void __launch_bounds__(S::kThreads)
    merge_runs(const MergeSizes<Index> sizes, SortItem<S>* from, SortItem<S>* to) {
  using Item = SortItem<S>;
  constexpr int kPiece = S::kItems * S::kThreads;
  __shared__ Item items[kPiece];
  __shared__ Index shares[2];
  Index line = blockIdx.x;
  const Index begin = take_digit(line, sizes.pieces) * kPiece;
  const Index start = take_digit(line, sizes.pairs) * sizes.run * 2;
  const auto held = [&](Index rest) {
    return greatest<Index>(least(least(sizes.run, sizes.wanted), rest), 0);
  };
  from += line * sizes.length + start;
  const RunPair<Item, Index> runs{from, from + sizes.run, held(sizes.length - start),
                                  held(sizes.length - start - sizes.run)};
  const auto count =
      int(least<Index>(least(runs.first_count + runs.second_count, sizes.wanted) - begin, kPiece));
  take_turn();
  if (count <= 0) return;

  if (const int warp = threadIdx.x / kWarpSize; warp < 2) {
    const Index share = runs.share_found_by_warp(begin + warp * count);
    if (threadIdx.x % kWarpSize == 0) shares[warp] = share;
  }
  __syncthreads();
  const auto firsts = int(shares[1] - shares[0]);
  for (int i = threadIdx.x; i < count; i += S::kThreads)
    items[i] = i < firsts ? runs.first[shares[0] + i] : runs.second[begin - shares[0] + (i - firsts)];
  __syncthreads();

  const int own_begin = least<int>(threadIdx.x * S::kItems, count);
  int first = RunPair<Item, int>{items, items + firsts, firsts, count - firsts}.share_of_first(own_begin);
  int second = firsts + own_begin - first;
  Item own[S::kItems];
  KILN_UNROLL
  for (int i = 0; i < S::kItems; ++i) {
    const Item a = items[least(first, kPiece - 1)], b = items[least(second, kPiece - 1)];
    const bool takes_first = second >= count || (first < firsts && a < b);
    own[i] = takes_first ? a : b;
    first += takes_first;
    second += !takes_first;
  }
  __syncthreads();
  KILN_UNROLL
  for (int i = 0; i < S::kItems; ++i) items[threadIdx.x * S::kItems + i] = own[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += S::kThreads)
    to[line * sizes.length + start + begin + i] = items[i];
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
