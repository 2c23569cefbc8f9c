#include "backends/cpu/tactics/sort.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <type_traits>

#include "backends/cpu/memory.h"
#include "backends/cpu/tactics/rows.h"
#include "base/dispatch.h"

namespace kiln::cpu {
namespace {

/// An unsigned integer that sorts as the value does.
template <class T>
u64 rank_of(T value) {
  using Bits = std::conditional_t<sizeof(T) <= 4, u32, u64>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (kIsFloat<T>) {
    const Bits bits = bit_cast<Bits>(value + T(0));  // makes -0 equal to 0
    return value != value ? ~Bits{0} : bits & kSign ? ~bits : bits | kSign;
  } else {
    return static_cast<Bits>(value) ^ (kIsSigned<T> ? kSign : 0);
  }
}

// A key is a rank followed by a position, so keys are distinct and any sort of them is stable.
void make_key(u64& key, u64 rank, u64 position) { key = rank << 32 | position; }
void make_key(hwy::uint128_t& key, u64 rank, u64 position) { key = {.lo = position, .hi = rank}; }
i64 position_of(u64 key) { return static_cast<u32>(key); }
i64 position_of(hwy::uint128_t key) { return static_cast<i64>(key.lo); }

/// For a few positions: each value that beats the last of the best so far is inserted among them.
constexpr i64 kMostInserted = 16;

template <class T, bool kDescending>
void sort_by_insertion(i64* positions, i64 count, const T* values, i64 length) {
  u64 ranks[kMostInserted];
  const auto insert = [&](i64 position, i64 place, u64 rank) {
    for (; place > 0 && rank < ranks[place - 1]; --place) {
      ranks[place] = ranks[place - 1];
      positions[place] = positions[place - 1];
    }
    ranks[place] = rank;
    positions[place] = position;
  };
  const auto rank_at = [&](i64 i) { return kDescending ? ~rank_of(values[i]) : rank_of(values[i]); };
  for (i64 i = 0; i < count; ++i) insert(i, i, rank_at(i));
  T bar = values[positions[count - 1]];
  for (i64 i = count; i < length; ++i) {
    if (kDescending ? values[i] <= bar : values[i] >= bar) [[likely]]
      continue;
    if (const u64 rank = rank_at(i); rank < ranks[count - 1]) insert(i, count - 1, rank);
    bar = values[positions[count - 1]];
  }
}

template <class Key, class T>
void sort_by_keys(i64* positions, i64 count, const T* values, i64 length, bool descending) {
  // Whenever the keys fill their room, the best `count` stay, and set a bar for those to come.
  const i64 room = std::min(length, 4 * count + 32);
  const Scratch memory(room * sizeof(Key));
  auto* keys = reinterpret_cast<Key*>(memory.data());
  const u64 flip = descending ? ~u64{0} : 0;
  i64 held = 0;
  i64 i = 0;
  for (; i < room; ++i) make_key(keys[held++], rank_of(values[i]) ^ flip, i);
  while (held > count) {
    hwy::VQSelect(keys, held, count - 1, hwy::SortAscending());
    const Key bar = keys[count - 1];
    const T bar_value = values[position_of(bar)];
    for (held = count; i < length && held < room; ++i) {
      if (descending ? values[i] <= bar_value : values[i] >= bar_value) [[likely]]
        continue;
      make_key(keys[held], rank_of(values[i]) ^ flip, i);
      held += keys[held] < bar ? 1 : 0;
    }
  }
  hwy::VQSort(keys, count, hwy::SortAscending());
  for (i64 i = 0; i < count; ++i) positions[i] = position_of(keys[i]);
}

RowOp sorting_op(const Node& node) {
  const DType dtype = compute_type(node.inputs[0].dtype());
  const auto sort = [dtype, descending = node.attrs.flag("descending")](void* results, const void* values,
                                                                        i64 rows, i64 length, i64 count) {
    for (i64 r = 0; r < rows; ++r) {
      sort_positions(static_cast<i64*>(results) + r * count, count,
                     static_cast<const std::byte*>(values) + r * length * bytes_of(dtype), dtype, length,
                     descending);
    }
  };
  return {{node.attrs.integer("axis")}, 10, sort};
}

}  // namespace

const Tactic kArgsortTactic{
    .choose = [](const Region&, const Bindings&) { return row_choice<sorting_op>("argsort"); }};

void sort_positions(i64* positions, i64 count, const void* values, DType dtype, i64 length, bool descending) {
  if (count == 0) return;
  dispatch_native(dtype, [&]<class T>(T) {
    if (count <= kMostInserted) {
      const auto sort = descending ? sort_by_insertion<T, true> : sort_by_insertion<T, false>;
      return sort(positions, count, static_cast<const T*>(values), length);
    }
    const bool fits_64_bits = sizeof(T) <= 4 && length <= i64{1} << 32;
    const auto sort = fits_64_bits ? sort_by_keys<u64, T> : sort_by_keys<hwy::uint128_t, T>;
    sort(positions, count, static_cast<const T*>(values), length, descending);
  });
}

}  // namespace kiln::cpu
