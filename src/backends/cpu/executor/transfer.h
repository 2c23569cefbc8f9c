// Moves a rectangle of a block to or from memory.
#pragma once

#include <cstddef>

#include "backends/cpu/executor/loops.h"
#include "backends/cpu/simd/copy.h"

namespace kiln::cpu {

template <class T>
struct Lines {
  T* data = nullptr;
  simd::Strides strides{};  ///< in elements

  T* line(i64 index) const { return data + index * strides.row; }
};

/// An element is at its place in `memory` plus its offsets, and is left alone where `mask` is false. The
/// offsets and the mask may be null.
struct Transfer {
  Lines<std::byte> memory, block;
  Lines<const i64> line_offsets, offsets;
  Lines<const bool> mask;
  i64 lines, length;
  int bytes;  ///< of an element
  /// From simd::plan_shuffles(), for a load in which only the offsets vary along a line.
  const i64* shuffles;

  void load() const;
  /// In order. `combine`, if there is one, joins each element with what is in memory.
  void store(MapLoop combine) const;
};

}  // namespace kiln::cpu
