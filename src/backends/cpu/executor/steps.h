// A program as steps that each handle a whole block: some lines of elements, taken from the two innermost
// loops.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/executor/loop_nest.h"
#include "backends/cpu/executor/loops.h"

namespace kiln::cpu {

inline constexpr int kMostLoops = 29;

/// When a step's value goes stale: a bit for each loop that it depends on, and the three below. A step is
/// skipped while none of them applies, which hoists it out of the other loops.
using Triggers = u32;
inline constexpr Triggers kOnStart = 1u << kMostLoops;
inline constexpr Triggers kOnResize = 2u << kMostLoops;
inline constexpr Triggers kOnEveryBlock = 4u << kMostLoops;

/// In place of a buffer: the tile that holds an anchor's results, or is to hold an operand's values.
inline constexpr int kTile = -1;

/// Gives a dense array, which has only one line unless it `varies_across`, and only one element to a line
/// unless it `varies_along`. Elements are inside where `ranges` are not negative and `mask` is true.
struct Step {
  enum class Kind : u8 {
    Constant,  ///< `bits`
    Ramp,      ///< `affine`, as i64
    Inside,    ///< whether each element is inside `ranges`, as bool
    Load,      ///< element `affine` + `line_offsets` + `offsets` of `buffer`, or 0 outside
    Shuffles,  ///< simd::plan_shuffles() of args[0]; it is args[0] of a Load with those offsets
    Map,       ///< `loop` on `args`, which have this step's shape
    Repeat,    ///< args[0], repeated to this step's shape
    Fill,      ///< args[0], which never changes, repeated to any shape
    Store,     ///< writes args[0] where a Load would read; a `loop` first combines it with what is there
    Clamp,     ///< args[0] within 0..`affine`-1; reports a bad index where `mask`, of the same shape, is true
    Overflow,  ///< reports one if args[0] is true anywhere
  };

  Kind kind;
  int bytes = 0;  ///< of an element
  bool varies_across = false, varies_along = false;
  Triggers triggers = kOnResize;
  std::array<int, 3> args{-1, -1, -1};  ///< positions of earlier steps, as are the next three
  int line_offsets = -1;                ///< the part that does not vary along a line
  int offsets = -1, mask = -1;
  int affine = -1;          ///< a position in Steps::affines
  std::vector<int> ranges;  ///< likewise; none varies both across and along
  int buffer = kTile;
  MapLoop loop = nullptr;
  u64 bits = 0;
  bool wraps = false;  ///< of a Clamp: a negative index counts from the end

  int slot = -1;   ///< the memory for its value
  int store = -1;  ///< a Store of its value, to whose place it may write directly

  /// Of a Load or Store: whether it is a plain copy of a strided rectangle.
  bool is_regular() const { return line_offsets < 0 && offsets < 0 && mask < 0 && !loop; }
  bool operator==(const Step&) const = default;
};

struct Steps {
  std::vector<Step> steps;
  std::vector<Affine> affines;
  int slots = 0;
  /// Whether more is saved by keeping the place along the lines from one block to the next than the lines.
  bool holds_place_along = false;
  /// Whether no step but one Load gives a new value for every block.
  bool only_moves = false;
};

/// A program with a result stores it in the tile. A Store with an `op` combines with what is in memory.
Steps lower_to_steps(const LoopNest& nest);

}  // namespace kiln::cpu
