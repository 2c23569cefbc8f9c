// The elementwise work and index arithmetic around an anchor, for one element. The CUDA back end prints a
// program into a kernel; the CPU back end interprets it a block at a time.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "ir/scalar_op.h"
#include "kiln/tensor.h"

namespace kiln {

/// Gives a value of type `dtype`, which is held in compute_type(dtype). A float is rounded to a narrow type
/// only by a Store, or by a cast that is not `narrowed`; a small integer wraps only there too.
struct Instruction {
  enum class Kind : u8 {
    Constant,  ///< `constant`, a scalar
    Index,     ///< `expression`, as i64
    Inside,    ///< whether `conditions` hold, as bool
    Anchor,    ///< the anchor's result at the program's index
    Load,      ///< element `expression` of `buffer`, or 0 where `conditions` fail
    Scalar,    ///< `op` on `args`
    /// Gives `symbol` the value of args[0], for later expressions. A value outside 0..expression-1 is
    /// clamped, and where `conditions` hold it is also reported as Fault::BadIndex.
    Lookup,
    /// Writes args[0] to element `expression` of `buffer` where `conditions` hold. If `narrowed`, a finite
    /// value that becomes infinite is reported as Fault::Overflow.
    Store,
  };

  Kind kind;
  DType dtype;
  ScalarOp op = ScalarOp::None;
  std::vector<int> args;  ///< positions of earlier instructions
  Dim expression;
  Shape conditions;  ///< they hold where none is negative
  Dim symbol;
  int buffer = -1;  ///< a position in Region::buffers
  Tensor constant;
  bool narrowed = false;
  /// A Store may also write zeros to the rest of any piece of kBufferAlignment bytes that it writes.
  bool owns_padding = false;

  /// Whether its expression or conditions use that symbol.
  bool mentions(const Dim& other) const;
};

/// An array in one of a region's buffers: element [i...] is at offset + sum(i * strides). Axes of size 1 have
/// stride 0.
struct Strided {
  int buffer = -1;
  Dim offset;
  Shape strides;
};

/// Runs once for each index in `shape`. Expressions use the graph's symbols, `index`, and the symbols of
/// Lookups.
struct Program {
  Shape shape;
  Shape index;  ///< a Dim::index for each axis; 0 for an axis of size 1
  std::vector<Instruction> code;
  int result = -1;  ///< the instruction that gives an operand's value; -1 in a program that stores

  /// An empty program over `shape`.
  static Program over(Shape shape);

  /// The same work over another shape; `old_index` maps the new index to this program's.
  Program reindexed(Shape new_shape, const std::function<Shape(const Shape&)>& old_index) const;
  /// The same work with each group of axes, listed slowest first, merged into one axis. Every axis of a size
  /// other than 1 is in one group. For a convolution, {{0, 2, 3}, {1}} gives [pixel, channel].
  Program regrouped(const std::vector<Extents>& groups) const;
  /// Without the instructions that neither the result nor a store needs.
  Program pruned() const;

  /// The array that a Load or Store reaches, if it is unconditional and affine in the index.
  std::optional<Strided> strided(const Instruction& access) const;
  /// The array that holds the result, if the program is only such a Load.
  std::optional<Strided> as_array() const;
  /// The axes from slowest to fastest in memory, for the first Store, or else for the largest Load.
  Extents memory_order(const Bindings& typical) const;
  /// For each instruction, whether its value depends on the anchor.
  std::vector<bool> depends_on_anchor() const;
  /// For each instruction, whether its value or place changes along `axis`, other than through the anchor.
  std::vector<bool> varies_along(int axis) const;
};

/// One line for each instruction.
std::string format_as(const Program& program);

}  // namespace kiln
