// Runs a Program a block at a time, in three stages: compiled when a kernel is loaded, bound when sizes are
// known, and run by each thread on its part.
#pragma once

#include <array>

#include "backends/cpu/executor/steps.h"
#include "backends/cpu/executor/transfer.h"
#include "backends/cpu/kernel.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/threads.h"

namespace kiln::cpu {

class CompiledProgram {
 public:
  /// With `keep_order`, one run visits its elements row by row.
  CompiledProgram(const Program& program, const MatrixAxes& axes, const Bindings& typical,
                  bool keep_order = false);

 private:
  friend class BoundProgram;
  friend class Executor;
  LoopNest nest_;
  Steps steps_;
};

class BoundProgram {
 public:
  BoundProgram(const CompiledProgram& program, const Bindings& sizes);

  i64 rows() const { return rows_; }
  i64 columns() const { return columns_; }
  /// Roughly what all of it takes on one thread.
  double cycles() const;
  /// Runs all of it on all threads. A tile, if the program has one, holds the whole matrix.
  void run(const Call& call, void* tile = nullptr) const;

 private:
  friend class Executor;
  const CompiledProgram* program_;
  Extents extents_;
  Extents affines_;  ///< for each, the base and then the strides
  i64 rows_ = 1, columns_ = 1;
  i64 block_elements_ = 1, block_length_ = 1;
  i64 slot_elements_ = 0, slot_bytes_ = 0;
};

/// One thread's state. It remembers values between runs, so make one for all of a thread's part.
class Executor {
 public:
  Executor(const BoundProgram& program, const Call& call);

  /// Runs a part of the matrix. `tile` points to that part's anchor values, or to the place for its results,
  /// in their compute type and with rows `pitch` elements apart.
  void run(Range rows, Range columns, void* tile, i64 pitch);
  /// The values of an operand for a part of the matrix, dense: where they are, if they lie so, or else in
  /// `tile`.
  const std::byte* read(Range rows, Range columns, std::byte* tile);
  /// Where an anchor's results for a part go, dense: to their destination if they are only to be stored, and
  /// else to `tile`, for run().
  std::byte* place_for(Range rows, Range columns, std::byte* tile) const;

 private:
  /// The elements of a block that an access reaches.
  struct Rectangle {
    Range lines, elements;
  };
  /// An affine function over the current block.
  struct Plane {
    i64 first, across, along;
  };

  template <class Visit>
  void for_each_box(int loop, int end_loop, i64 size, Range range, const Visit& visit);
  std::byte* dense_part(const Step& access, Range rows, Range columns) const;
  void run_loops(int depth);
  bool copy_stack(int loop);
  void move_to(int loop, i64 position);
  void run_block();

  i64 lines_of(const Step& step) const { return step.varies_across ? lines_ : 1; }
  i64 length_of(const Step& step) const { return step.varies_along ? length_ : 1; }
  template <class T>
  Lines<const T> part_of(int position, const Rectangle& part) const;
  const i64* terms_of(int affine) const;
  Plane plane(int affine) const;
  Rectangle inside(const Step& step) const;
  std::byte* origin(const Step& access, const Plane& place) const;
  bool is_dense(const Step& access, const Plane& place) const;
  const void* evaluate(const Step& step);
  const void* load(const Step& step, std::byte* slot);
  void store(const Step& step);
  void clamp(const Step& step, i64* out);
  void transfer(const Step& step, const Plane& place, std::byte* values);

  const BoundProgram& program_;
  const std::vector<Step>& steps_;
  const std::vector<int>& order_;
  const Call& call_;
  int loops_, across_, along_;
  Scratch memory_;
  const void** values_;  ///< for each step, its slot, or the memory that a Load found it in
  std::byte* slots_;

  std::byte* tile_ = nullptr;
  std::array<i64, kMostLoops + 1> tile_affine_;
  std::array<i64, kMostLoops> begin_, end_, position_;
  i64 lines_ = 0, length_ = 0;
  Triggers fired_ = kOnStart;
};

}  // namespace kiln::cpu
