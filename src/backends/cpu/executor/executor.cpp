#include "backends/cpu/executor/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/copy.h"

namespace kiln::cpu {
namespace {

using Kind = Step::Kind;

/// Long enough to hide the cost of a step, and short enough for several values to stay in the first cache.
constexpr i64 kBlockElements = 1024;
/// For a program that only moves one value.
constexpr i64 kCopiedBlockElements = 4096;
constexpr i64 kSquareSide = 32;
constexpr i64 kCacheLine = 64;

/// Narrows `range` to the positions p at which first + p * step is not negative.
void keep_nonnegative(Range& range, i64 first, i64 step) {
  if (step > 0) {
    if (first < 0) range.begin = std::max(range.begin, ceil_div(-first, step));
  } else if (first < 0) {
    range.end = 0;
  } else if (step < 0) {
    range.end = std::min(range.end, first / -step + 1);
  }
}

}  // namespace

CompiledProgram::CompiledProgram(const Program& program, const MatrixAxes& axes, const Bindings& typical,
                                 bool keep_order)
    : nest_(program, axes, typical, keep_order), steps_(lower_to_steps(nest_)) {
  if (keep_order) steps_.holds_place_along = false;
}

BoundProgram::BoundProgram(const CompiledProgram& program, const Bindings& sizes)
    : program_(&program), extents_(evaluate(program.nest_.extents(), sizes)) {
  const LoopNest& nest = program.nest_;
  affines_.reserve(program.steps_.affines.size() * (extents_.size() + 1));
  for (const Affine& affine : program.steps_.affines) {
    affines_.push_back(affine.base.evaluate(sizes));
    for (const Dim& stride : affine.strides) affines_.push_back(stride.evaluate(sizes));
  }
  for (int loop = 0; loop < extents_.size(); ++loop)
    (loop < nest.row_loops() ? rows_ : columns_) *= extents_[loop];

  const i64 lines = std::max<i64>(extents_[nest.order().end()[-2]], 1);
  const i64 length = std::max<i64>(extents_[nest.order().back()], 1);
  block_elements_ = program.steps_.only_moves ? kCopiedBlockElements : kBlockElements;
  const i64 least_lines = nest.transposes() ? std::min(lines, kSquareSide) : 1;
  block_length_ = std::min(length, block_elements_ / least_lines / kSquareSide * kSquareSide);
  slot_elements_ = std::min(lines * length, block_elements_);
  // The extra lines keep slots from starting at the same place in a page, where they would evict each other.
  slot_bytes_ = round_up(slot_elements_ * i64{sizeof(i64)}, kCacheLine) + 5 * kCacheLine;
  static_assert(5 * kCacheLine >= simd::kShufflesExtraBytes);
}

double BoundProgram::cycles() const {
  return static_cast<double>(rows_ * columns_) * static_cast<double>(program_->steps_.steps.size()) / 8;
}

void BoundProgram::run(const Call& call, void* tile) const {
  const auto& steps = program_->steps_.steps;
  const auto uses_tile = std::ranges::find_if(steps, [](const Step& step) {
    return (step.kind == Kind::Load || step.kind == Kind::Store) && step.buffer == kTile;
  });
  const i64 row_bytes = uses_tile == steps.end() ? 0 : columns_ * uses_tile->bytes;
  parallel_for(rows_, cycles(), [&](Range rows) {
    Executor(*this, call)
        .run(rows, {0, columns_}, static_cast<std::byte*>(tile) + rows.begin * row_bytes, columns_);
  });
}

Executor::Executor(const BoundProgram& program, const Call& call)
    : program_(program),
      steps_(program.program_->steps_.steps),
      order_(program.program_->nest_.order()),
      call_(call),
      loops_(static_cast<int>(order_.size())),
      across_(order_[loops_ - 2]),
      along_(order_[loops_ - 1]),
      memory_(program.program_->steps_.slots * program.slot_bytes_ + (steps_.size() + 1) * sizeof(void*)),
      slots_(memory_.data()) {
  // One entry before the first stands for a missing argument.
  values_ = reinterpret_cast<const void**>(slots_ + program.program_->steps_.slots * program.slot_bytes_) + 1;
  values_[-1] = nullptr;
  std::fill_n(position_.begin(), loops_, 0);
}

// Walking the loops.

/// Covers a range of the `size` positions that loops `loop` to `end_loop` - 1 count through with boxes: a
/// ragged start, whole steps of the first loop, and a ragged end.
template <class Visit>
void Executor::for_each_box(int loop, int end_loop, i64 size, Range range, const Visit& visit) {
  if (loop + 1 == end_loop) {
    begin_[loop] = range.begin;
    end_[loop] = range.end;
    return visit();
  }
  const i64 step = size / program_.extents_[loop];
  while (range.size() > 0) {
    const i64 start = range.begin % step;
    const i64 whole = start == 0 ? range.size() / step : 0;
    const Range inner{start, std::min(step, start + range.size())};
    begin_[loop] = range.begin / step;
    end_[loop] = begin_[loop] + std::max<i64>(whole, 1);
    for_each_box(loop + 1, end_loop, step, inner, visit);
    range.begin += inner.size() * std::max<i64>(whole, 1);
  }
}

void Executor::run(Range rows, Range columns, void* tile, i64 pitch) {
  if (rows.size() == 0 || columns.size() == 0) return;
  const int row_loops = program_.program_->nest_.row_loops();
  tile_ = static_cast<std::byte*>(tile);
  tile_affine_[0] = -(rows.begin * pitch + columns.begin);
  for (i64 stride = 1, loop = loops_ - 1; loop >= 0; stride *= program_.extents_[loop--]) {
    if (loop == row_loops - 1) stride = pitch;
    tile_affine_[loop + 1] = stride;
  }
  for_each_box(0, row_loops, program_.rows_, rows,
               [&] { for_each_box(row_loops, loops_, program_.columns_, columns, [&] { run_loops(0); }); });
}

/// Where a part of the matrix is, if the program only copies it to or from the tile and it lies densely.
std::byte* Executor::dense_part(const Step& access, Range rows, Range columns) const {
  if (steps_.size() != 2 || loops_ != 2 || steps_[0].kind != Kind::Load || access.buffer == kTile ||
      !access.is_regular() || !access.ranges.empty()) {
    return nullptr;
  }
  const i64* affine = &program_.affines_[access.affine * (loops_ + 1)];
  const bool dense =
      (rows.size() == 1 || affine[1] == columns.size()) && (columns.size() == 1 || affine[2] == 1);
  return dense ? origin(access, {affine[0] + rows.begin * affine[1] + columns.begin * affine[2]}) : nullptr;
}

const std::byte* Executor::read(Range rows, Range columns, std::byte* tile) {
  if (const std::byte* place = dense_part(steps_[0], rows, columns)) return place;
  run(rows, columns, tile, columns.size());
  return tile;
}

std::byte* Executor::place_for(Range rows, Range columns, std::byte* tile) const {
  std::byte* place = steps_[0].buffer == kTile ? dense_part(steps_.back(), rows, columns) : nullptr;
  return place ? place : tile;
}

void Executor::move_to(int loop, i64 position) {
  if (position_[loop] != position) fired_ |= 1u << loop;
  position_[loop] = position;
}

void Executor::run_loops(int depth) {
  if (depth < loops_ - 2) {
    const int loop = order_[depth];
    if (depth == loops_ - 3 && copy_stack(loop)) return;
    for (i64 position = begin_[loop]; position < end_[loop]; ++position) {
      move_to(loop, position);
      run_loops(depth + 1);
    }
    return;
  }
  const i64 most_length = std::min(program_.block_length_, end_[along_] - begin_[along_]);
  // Blocks of one height, where possible, keep what was hoisted.
  i64 most_lines = end_[across_] - begin_[across_];
  if (most_lines * most_length > program_.block_elements_) {
    most_lines = ceil_div(most_lines, ceil_div(most_lines, program_.block_elements_ / most_length));
  }
  const auto visit = [&](Range lines, Range elements) {
    move_to(across_, lines.begin);
    move_to(along_, elements.begin);
    if (lines.size() != lines_ || elements.size() != length_) fired_ |= kOnResize;
    lines_ = lines.size();
    length_ = elements.size();
    run_block();
  };
  const Range all_lines{begin_[across_], end_[across_]};
  const Range all_elements{begin_[along_], end_[along_]};
  if (program_.program_->steps_.holds_place_along) {
    for_each_piece(all_elements, most_length, [&](Range elements) {
      for_each_piece(all_lines, most_lines, [&](Range lines) { visit(lines, elements); });
    });
  } else {
    for_each_piece(all_lines, most_lines, [&](Range lines) {
      for_each_piece(all_elements, most_length, [&](Range elements) { visit(lines, elements); });
    });
  }
}

/// Does all the blocks along a loop at once, if the program is a plain copy and one block covers the rest.
bool Executor::copy_stack(int loop) {
  const Step& source = steps_[0];
  const Step& destination = steps_.back();
  const auto is_plain = [](const Step& access) { return access.is_regular() && access.ranges.empty(); };
  const i64 lines = end_[across_] - begin_[across_];
  const i64 length = end_[along_] - begin_[along_];
  if (steps_.size() != 2 || source.kind != Kind::Load || !is_plain(source) || !is_plain(destination) ||
      lines * length > program_.block_elements_) {
    return false;
  }
  for (const int each : {loop, across_, along_}) move_to(each, begin_[each]);
  const Plane from = plane(source.affine);
  const Plane to = plane(destination.affine);
  simd::copy_stack(
      origin(destination, to), {to.across, to.along}, origin(source, from), {from.across, from.along}, lines,
      length, source.bytes,
      {end_[loop] - begin_[loop], terms_of(destination.affine)[loop + 1], terms_of(source.affine)[loop + 1]});
  return true;
}

void Executor::run_block() {
  const Triggers fired = std::exchange(fired_, 0) | kOnEveryBlock;
  const void** value = values_;
  for (const Step& step : steps_) {
    if (step.triggers & fired) *value = evaluate(step);
    ++value;
  }
}

// One block.

inline const i64* Executor::terms_of(int affine) const {
  return affine < 0 ? tile_affine_.data() : &program_.affines_[affine * (loops_ + 1)];
}

inline Executor::Plane Executor::plane(int affine) const {
  const i64* terms = terms_of(affine);
  i64 first = terms[0];
  for (int loop = 0; loop < loops_; ++loop) first += terms[loop + 1] * position_[loop];
  return {first, terms[across_ + 1], terms[along_ + 1]};
}

inline Executor::Rectangle Executor::inside(const Step& step) const {
  Rectangle part{{0, lines_of(step)}, {0, length_of(step)}};
  for (const int range : step.ranges) {
    const auto [first, across, along] = plane(range);
    keep_nonnegative(along == 0 ? part.lines : part.elements, first, across + along);
  }
  if (part.lines.size() <= 0 || part.elements.size() <= 0) part = {};
  return part;
}

std::byte* Executor::origin(const Step& access, const Plane& place) const {
  auto* start = access.buffer == kTile ? tile_ : static_cast<std::byte*>(call_.buffers[access.buffer]);
  return start + place.first * access.bytes;
}

inline bool Executor::is_dense(const Step& access, const Plane& place) const {
  const i64 length = length_of(access);
  return (length == 1 || place.along == 1) && (lines_of(access) == 1 || place.across == length);
}

const void* Executor::evaluate(const Step& step) {
  std::byte* out = slots_ + step.slot * program_.slot_bytes_;
  if (step.store >= 0) {
    const Step& destination = steps_[step.store];
    if (const Plane place = plane(destination.affine); is_dense(destination, place))
      out = origin(destination, place);
  }
  const i64 lines = lines_of(step);
  const i64 length = length_of(step);
  const void* first_arg = values_[step.args[0]];
  switch (step.kind) {
    case Kind::Constant: return &step.bits;
    case Kind::Ramp: {
      const auto [first, across, along] = plane(step.affine);
      simd::ramp(reinterpret_cast<i64*>(out), first, across, along, lines, length);
      break;
    }
    case Kind::Inside: {
      const Rectangle part = inside(step);
      std::memset(out, 0, lines * length);
      for (i64 line = part.lines.begin; line < part.lines.end; ++line) {
        std::memset(out + line * length + part.elements.begin, 1, part.elements.size());
      }
      break;
    }
    case Kind::Load: return load(step, out);
    case Kind::Shuffles:
      simd::plan_shuffles(reinterpret_cast<i64*>(out), static_cast<const i64*>(first_arg), length);
      break;
    case Kind::Map:
      step.loop(out, first_arg, values_[step.args[1]], values_[step.args[2]], lines * length);
      break;
    case Kind::Repeat: {
      const Step& source = steps_[step.args[0]];
      const simd::Strides from{source.varies_across ? length_of(source) : 0, source.varies_along ? 1 : 0};
      simd::copy(out, {length, 1}, first_arg, from, lines, length, step.bytes);
      break;
    }
    case Kind::Fill: simd::copy(out, {0, 1}, first_arg, {}, 1, program_.slot_elements_, step.bytes); break;
    case Kind::Store: store(step); break;
    case Kind::Clamp: clamp(step, reinterpret_cast<i64*>(out)); break;
    case Kind::Overflow:
      if (std::memchr(first_arg, 1, lines * length)) call_.report(Fault::Overflow);
      break;
  }
  return out;
}

void Executor::clamp(const Step& step, i64* out) {
  const auto* indices = static_cast<const i64*>(values_[step.args[0]]);
  const auto* mask = static_cast<const bool*>(values_[step.mask]);
  const i64 count = lines_of(step) * length_of(step);
  const i64 extent = plane(step.affine).first;
  const i64 wrap = step.wraps ? extent : 0;
  if (simd::clamp_indices(out, indices, count, extent, wrap)) return;
  for (i64 i = 0; i < count; ++i) {
    if ((!mask || mask[i]) && (indices[i] < -wrap || indices[i] >= extent))
      return call_.report(Fault::BadIndex);
  }
}

const void* Executor::load(const Step& step, std::byte* slot) {
  const Plane place = plane(step.affine);
  const auto is_whole = [&] {
    const Rectangle part = inside(step);
    return part.lines.size() == lines_of(step) && part.elements.size() == length_of(step);
  };
  if (step.mask >= 0 || (!step.ranges.empty() && !is_whole())) {
    std::memset(slot, 0, lines_of(step) * length_of(step) * step.bytes);
  } else if (step.is_regular() && is_dense(step, place)) {
    return origin(step, place);
  } else if (step.is_regular() && step.store >= 0 && steps_.size() == 2) {
    // A plain copy needs no slot between two strided places.
    const Plane to = plane(steps_[step.store].affine);
    std::byte* const destination = origin(steps_[step.store], to);
    simd::copy(destination, {to.across, to.along}, origin(step, place), {place.across, place.along}, lines_,
               length_, step.bytes);
    return destination;
  }
  transfer(step, place, slot);
  return slot;
}

void Executor::store(const Step& step) {
  const Plane place = plane(step.affine);
  auto* values = static_cast<std::byte*>(const_cast<void*>(values_[step.args[0]]));
  const bool written_directly = steps_[step.args[0]].store >= 0 && values == origin(step, place);
  if (!written_directly) transfer(step, place, values);
}

/// A part of a step's value, as if that had been repeated over the block.
template <class T>
Lines<const T> Executor::part_of(int position, const Rectangle& part) const {
  if (position < 0) return {};
  const Step& step = steps_[position];
  const simd::Strides strides{step.varies_across ? length_of(step) : 0, step.varies_along ? 1 : 0};
  return {static_cast<const T*>(values_[position]) + part.lines.begin * strides.row +
              part.elements.begin * strides.column,
          strides};
}

void Executor::transfer(const Step& step, const Plane& place, std::byte* values) {
  const Rectangle part = inside(step);
  const auto& [lines, elements] = part;
  const Transfer access{
      .memory = {origin(step, place) +
                     (lines.begin * place.across + elements.begin * place.along) * step.bytes,
                 {place.across, place.along}},
      .block = {values + (lines.begin * length_of(step) + elements.begin) * step.bytes, {length_of(step), 1}},
      .line_offsets = part_of<i64>(step.line_offsets, part),
      .offsets = part_of<i64>(step.offsets, part),
      .mask = part_of<bool>(step.mask, part),
      .lines = lines.size(),
      .length = elements.size(),
      .bytes = step.bytes,
      .shuffles = step.kind == Kind::Load ? static_cast<const i64*>(values_[step.args[0]]) : nullptr};
  step.kind == Kind::Load ? access.load() : access.store(step.loop);
}

}  // namespace kiln::cpu
