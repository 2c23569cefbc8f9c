// The loops that run a program: which there are, and in what order.
#pragma once

#include <vector>

#include "compiler/program.h"

namespace kiln::cpu {

/// A program's axes seen as a matrix. Each group lists its axes slowest first; those of size 1 may be
/// missing.
struct MatrixAxes {
  Extents rows, columns;
};

/// base + sum(position * stride), with a stride for each loop.
struct Affine {
  Dim base;
  Shape strides;
  bool operator==(const Affine&) const = default;
};

/// A term that is not affine: what stays the same throughout, times atoms that do not.
struct Product {
  Dim coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

struct SplitExpression {
  Affine affine;
  std::vector<Product> rest;
};

/// Splits axes where that removes a division, as a pixel shuffle has, and merges those that every expression
/// steps through as one. The loops of the rows come first; neither group is empty.
class LoopNest {
 public:
  /// With `keep_order`, elements are visited row by row, and not in the order that suits memory.
  LoopNest(const Program& program, const MatrixAxes& axes, const Bindings& typical, bool keep_order);

  const Program& program() const { return program_; }
  const Shape& extents() const { return extents_; }
  int row_loops() const { return row_loops_; }
  /// Outermost first. The last two are run together, as the lines of a block and the elements along each.
  const std::vector<int>& order() const { return order_; }
  /// Whether some array is contiguous across the lines of a block, so that blocks should be square.
  bool transposes() const { return transposes_; }

  /// An expression of program().
  SplitExpression split(const Dim& expression) const;

 private:
  void split_axes();
  bool split_an_axis(const Dim& expression);
  void merge_axes();
  void collect_affine_parts(const Dim& expression, std::vector<Affine>& parts) const;
  void choose_order(const Bindings& typical);

  Program program_;
  int row_loops_ = 0;
  Shape extents_;
  Shape counters_;  ///< for each loop, the index of the fastest axis in it
  Shape varying_;   ///< the program's index and the symbols of its lookups
  std::vector<int> order_;
  bool transposes_ = false;
};

}  // namespace kiln::cpu
