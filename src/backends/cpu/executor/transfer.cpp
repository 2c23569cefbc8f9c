#include "backends/cpu/executor/transfer.h"

namespace kiln::cpu {
namespace {

/// Calls whole(memory, block) for each line that has no offsets or mask of its elements, and single(memory,
/// block) for the elements of the others.
template <class T, class WholeLine, class Single>
void for_each_place(const Transfer& t, const WholeLine& whole, const Single& single) {
  const i64 stride = t.memory.strides.column;
  const i64 length = t.length;
  for (i64 line = 0; line < t.lines; ++line) {
    const bool* mask = t.mask.strides.column != 0 ? t.mask.line(line) : nullptr;
    if (t.mask.data && !mask && !*t.mask.line(line)) continue;
    const i64* offsets = t.offsets.line(line);
    T* memory = reinterpret_cast<T*>(t.memory.data) + line * t.memory.strides.row;
    if (t.line_offsets.data) memory += *t.line_offsets.line(line);
    T* block = reinterpret_cast<T*>(t.block.data) + line * t.block.strides.row;

    if (offsets && !mask && stride == 0) {
#pragma GCC unroll 4
      for (i64 i = 0; i < length; ++i) single(memory + offsets[i], block + i);
    } else if (offsets || mask || stride != 1) {
      for (i64 i = 0; i < length; ++i) {
        if (!mask || mask[i]) single(memory + i * stride + (offsets ? offsets[i] : 0), block + i);
      }
    } else {
      whole(memory, block);
    }
  }
}

bool moves_whole_lines(const Transfer& t) { return !t.offsets.data && !t.mask.data; }

}  // namespace

void Transfer::load() const {
  if (lines == 0) return;
  if (moves_whole_lines(*this) && line_offsets.strides.row == 0) {
    const std::byte* from = memory.data + (line_offsets.data ? *line_offsets.data * bytes : 0);
    return simd::copy(block.data, block.strides, from, memory.strides, lines, length, bytes);
  }
  if (moves_whole_lines(*this) && (memory.strides.column == 1 || length == 1)) {
    return simd::gather_rows(block.data, block.strides.row, memory.data, memory.strides.row,
                             line_offsets.data, lines, length, bytes);
  }
  if (shuffles) {
    static constexpr i64 kNoOffset = 0;
    return simd::gather_columns(reinterpret_cast<u32*>(block.data), block.strides.row,
                                reinterpret_cast<const u32*>(memory.data), memory.strides.row,
                                line_offsets.data ? line_offsets.data : &kNoOffset, line_offsets.strides.row,
                                offsets.data, shuffles, lines, length);
  }
  simd::dispatch_width(bytes, [&]<class T>(T) {
    for_each_place<T>(
        *this, [&](T* from, T* to) { simd::copy(to, {0, 1}, from, {0, 1}, 1, length, bytes); },
        [](T* from, T* to) { *to = *from; });
  });
}

void Transfer::store(MapLoop combine) const {
  if (moves_whole_lines(*this) && !line_offsets.data && !combine) {
    return simd::copy(memory.data, memory.strides, block.data, block.strides, lines, length, bytes);
  }
  // A call for each element would take several times as long as the commonest of them, a sum.
  if (combine && combine == scalar_loop(ScalarOp::Add, DType::F32)) {
    return for_each_place<f32>(
        *this, [&](f32* to, f32* from) { combine(to, to, from, nullptr, length); },
        [](f32* to, const f32* from) { *to += *from; });
  }
  simd::dispatch_width(bytes, [&]<class T>(T) {
    if (combine) {
      for_each_place<T>(
          *this, [&](T* to, T* from) { combine(to, to, from, nullptr, length); },
          [&](T* to, T* from) { combine(to, to, from, nullptr, 1); });
    } else {
      for_each_place<T>(
          *this, [&](T* to, T* from) { simd::copy(to, {0, 1}, from, {0, 1}, 1, length, bytes); },
          [](T* to, T* from) { *to = *from; });
    }
  });
}

}  // namespace kiln::cpu
