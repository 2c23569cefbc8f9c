#include "backends/cuda/products/packing.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cuda/kernels/swizzle.cuh"

namespace kiln::cuda {
namespace {

constexpr i64 kWidestTile = 256;
constexpr i64 kPanelColumns = 64;
/// The elements along k in a step of coded weights.
constexpr i64 kCodedDepth = 64;

/// The column whose sums the tensor cores leave at that position of the tile.
i64 column_at(i64 position, const TileLayout& layout) {
  if (layout.form == WeightForm::Streamed) return position;
  const i64 width = layout.run_width;
  if (layout.form == WeightForm::Dense) {
    // Of each 4 * width columns, lane q of a quad gets the pairs at 2q, 8 + 2q...
    const i64 within = position % (4 * width);
    return position - within + within % 8 / 2 * width + within / 8 * 2 + within % 2;
  }
  // Of the 16 columns that a warp takes in each of its panels, quad q gets q and q + 8.
  const i64 within = position % layout.column_multiple();
  const i64 quad = within % kPanelColumns / 16 * 8 + within % 8;
  return position - within + quad * width + within / kPanelColumns * 2 + within % 16 / 8;
}

/// Writes those of elements first to first + count - 1 along k that one column has.
template <class Bits>
void read_column(const Tensor& stored, const WeightMatrices& matrices, i64 matrix, i64 column, i64 tap,
                 i64 first, i64 count, Bits* to) {
  const Weights& w = matrices.source;
  const i64 group_depth = matrices.depth / w.merged_groups;
  const i64 start = w.merged_groups > 1 ? column / (matrices.columns / w.merged_groups) * group_depth : 0;
  const Bits* from = static_cast<const Bits*>(stored.data()) + w.offset + w.tap_offsets[tap] +
                     (matrix * matrices.columns + column) * w.column_stride;
  const i64 end = std::min(first + count, start + group_depth);
  for (i64 k = std::max(first, start); k < end; ++k) to[k - first] = from[(k - start) * w.depth_stride];
}

/// What one step reads of one column.
template <class Bits>
struct Line {
  std::array<Bits, 128 / sizeof(Bits)> elements{};
  i64 column = 0, first = 0;
};

/// Of each 16 words of the left operand, lane q of a quad multiplies q, 4 + q..., and holds the four from 4q
/// on.
template <class Bits>
void order_by_pieces(Line<Bits>& line, i64 word_elements) {
  const auto original = line.elements;
  for (i64 word = 0; word < 32; ++word) {
    const i64 held = word / 16 * 16 + word % 4 * 4 + word % 16 / 4;
    std::copy_n(&original[held * word_elements], word_elements, &line.elements[word * word_elements]);
  }
}

void write_swizzled(u8* rows, i64 row, i64 row_bytes, const void* from) {
  for (i64 byte = 0; byte < row_bytes; byte += kPieceBytes) {
    std::memcpy(rows + device::swizzled(row * row_bytes + byte, row_bytes),
                static_cast<const u8*>(from) + byte, kPieceBytes);
  }
}

template <class Bits>
void write_sparse(u8* panel, i64 row, const Line<Bits>& line, Bits magnitude) {
  std::array<Bits, 64 / sizeof(Bits)> kept{};
  u8* places = panel + kPanelColumns * sizeof(kept);
  const i64 quad = row / 16 * 8 + row % 8;
  const i64 lower = row % 16 / 8;
  for (i64 group = 0; group < std::ssize(line.elements) / 4; ++group) {
    const Bits* four = &line.elements[4 * group];
    unsigned mask = 0;
    for (int i = 0; i < 4; ++i) mask |= (four[i] & magnitude) != 0 ? 1U << i : 0;
    require(std::popcount(mask) <= 2, "the weights no longer have two zeros in every four");
    while (std::popcount(mask) < 2) mask |= mask + 1;
    const int low = std::countr_zero(mask);
    const int high = std::countr_zero(mask & (mask - 1));
    kept[2 * group] = four[low];
    kept[2 * group + 1] = four[high];
    // A word has eight groups' places: of 16-bit weights, four each of two rows.
    const i64 nibble = sizeof(Bits) == 2
                           ? (4 * quad + group / 4) * 8 + 4 * lower + group % 4
                           : ((4 * quad + group / 8 % 2 * 2 + lower) * 2 + group / 16) * 8 + group % 8;
    places[nibble / 2] |= (low | high << 2) << nibble % 2 * 4;
  }
  write_swizzled(panel, row, sizeof(kept), kept.data());
}

class CodeWriter {
 public:
  CodeWriter(const Region& region, const WeightMatrices& matrices)
      : matrices_(matrices),
        coding_(*matrices.coding),
        scales_(region.buffers[coding_.scales.buffer].constant),
        zeros_(region.buffers[coding_.zeros.buffer].constant) {}

  /// `group` holds 16 columns, of which this is `row`.
  void write(u8* group, i64 row, const Line<u8>& line) const {
    const int sign = 1 << (coding_.bits - 1);
    for (i64 k = 0; k < kCodedDepth; ++k) {
      const int code = (line.elements[k] ^ sign) & (2 * sign - 1);
      const i64 lane = row % 8 * 4 + k % 8 / 2;
      const i64 slice = k / 16;
      const i64 word = k % 16 / 8 * 2 + row / 8;  // of the operand
      if (coding_.bits == 4) {
        group[16 * lane + 4 * slice + 2 * (k % 2) + word / 2] |= code << word % 2 * 4;
      } else {
        group[512 * (slice / 2) + 16 * lane + 8 * (slice % 2) + 2 * word + k % 2] = code;
      }
    }
    const i64 blocks = blocks_in_step(coding_);
    for (i64 i = 0; i < blocks && line.column < matrices_.columns; ++i) {
      const i64 block = std::min(line.first + i * kCodedDepth / blocks, matrices_.depth - 1) / coding_.block;
      const std::array factors{element(scales_, coding_.scales, block, line.column),
                               offset_for(element(zeros_, coding_.zeros, block, line.column), sign)};
      std::memcpy(group + 128 * i64{coding_.bits} + 64 * i + row % 8 * 8 + row / 8 * 4, factors.data(), 4);
    }
  }

 private:
  static u16 element(const Tensor& stored, const Weights& array, i64 block, i64 column) {
    return static_cast<const u16*>(
        stored.data())[array.offset + block * array.depth_stride + column * array.column_stride];
  }

  /// What takes a zero point off a code that was made unsigned.
  u16 offset_for(u16 zero, int sign) const {
    const auto negated = [&](auto stored) {
      return decltype(stored)::from(-stored.get() - static_cast<float>(sign)).bits;
    };
    return zeros_.dtype() == DType::F16 ? negated(f16{zero}) : negated(bf16{zero});
  }

  const WeightMatrices& matrices_;
  const Coding& coding_;
  const Tensor& scales_;
  const Tensor& zeros_;
};

/// Calls write(slab, position, line) for each column of each step.
template <class Bits, class Write>
Tensor pack_lines(const Tensor& stored, const WeightMatrices& matrices, const TileLayout& layout,
                  Write write) {
  const i64 step_depth = matrices.coding ? kCodedDepth : layout.row_bytes / static_cast<i64>(sizeof(Bits));
  const i64 positions = round_up(matrices.columns, i64{layout.column_multiple()});
  const i64 steps_per_tap = ceil_div(matrices.depth, step_depth);
  const i64 steps = steps_per_tap * std::ssize(matrices.source.tap_offsets);
  Extents columns(positions);
  for (i64 position = 0; position < positions; ++position) columns[position] = column_at(position, layout);

  // The last tile of a step runs on into the next step, and that of the last step into some spare columns.
  const i64 slabs = matrices.count * steps;
  const Tensor packed = Tensor::zeros(DType::U8, {slabs * positions + kWidestTile, layout.column_bytes});
  u8* to = static_cast<u8*>(packed.data());
  for (i64 slab = 0; slab < slabs; ++slab, to += positions * layout.column_bytes) {
    const i64 tap = slab % steps / steps_per_tap;
    for (i64 position = 0; position < positions; ++position) {
      Line<Bits> line{.column = columns[position], .first = slab % steps_per_tap * step_depth};
      if (line.column < matrices.columns)
        read_column(stored, matrices, slab / steps, line.column, tap, line.first, step_depth,
                    line.elements.data());
      if (layout.by_pieces) order_by_pieces(line, step_depth * 4 / layout.row_bytes);
      write(to, position, line);
    }
  }
  for (i64 position = 0; position < kWidestTile; ++position) {
    Line<Bits> zeros{.column = matrices.columns};  // which as sparse weights have places too
    write(to, position, zeros);
  }
  return packed;
}

template <class Bits>
Tensor pack_tiles_of(const Tensor& stored, const WeightMatrices& matrices, const TileLayout& layout) {
  if (layout.form == WeightForm::Sparse) {
    const auto magnitude = static_cast<Bits>(magnitude_mask(stored.dtype()));
    return pack_lines<Bits>(stored, matrices, layout, [&](u8* slab, i64 position, const Line<Bits>& line) {
      const i64 row = position % kPanelColumns;
      write_sparse(slab + (position - row) * layout.column_bytes, row, line, magnitude);
    });
  }
  return pack_lines<Bits>(stored, matrices, layout, [&](u8* slab, i64 position, Line<Bits>& line) {
    if constexpr (sizeof(Bits) == 4)
      std::ranges::transform(line.elements, line.elements.begin(), rounded_to_tf32);
    write_swizzled(slab, position, layout.row_bytes, line.elements.data());
  });
}

template <class Bits>
Tensor pack_columns_of(const Tensor& stored, const WeightMatrices& matrices, i64 depth) {
  constexpr i64 kBlock = 64;  // keeps a transposition in the cache
  const Tensor packed = Tensor::zeros(stored.dtype(), {matrices.columns, depth});
  for (i64 first = 0; first < matrices.depth; first += kBlock) {
    for (i64 column = 0; column < matrices.columns; ++column) {
      read_column(stored, matrices, 0, column, 0, first, kBlock,
                  static_cast<Bits*>(packed.data()) + column * depth + first);
    }
  }
  return packed;
}

}  // namespace

u32 rounded_to_tf32(u32 bits) {
  constexpr u32 kInfinity = 0x7f800000;
  if ((bits & 0x7fffffff) > kInfinity) return 0x7fc00000;
  return (bits + 0x1000) & ~u32{0x1fff};
}

u32 magnitude_mask(DType dtype) { return ~u32{0} >> (32 - bits_of(dtype) + (is_float(dtype) ? 1 : 0)); }

WeightMatrices WeightMatrices::of(const Product& product) {
  return {product.weights.value(), product.sliding ? product.inner_batch.value() : 1, product.n.value(),
          product.depth.value(), product.coding};
}

int TileLayout::column_multiple() const {
  return form == WeightForm::Sparse || form == WeightForm::Coded ? 32 * run_width
                                                                 : std::max(32, 4 * run_width);
}

int blocks_in_step(const Coding& coding) {
  return coding.scaled ? static_cast<int>(kCodedDepth / std::gcd(coding.block, kCodedDepth)) : 1;
}

int column_bytes_of(const Product& product, WeightForm form, int row_bytes) {
  switch (form) {
    case WeightForm::Sparse: return row_bytes / 2 + row_bytes / static_cast<int>(product.element_bytes()) / 8;
    case WeightForm::Coded:
      return kCodedDepth / 8 * product.coding->bits + 4 * blocks_in_step(*product.coding);
    default: return row_bytes;
  }
}

Tensor pack_tiles(const Region& region, const WeightMatrices& matrices, const TileLayout& layout) {
  const Tensor& stored = region.buffers[matrices.source.buffer].constant;
  if (matrices.coding) {
    const CodeWriter writer(region, matrices);
    return pack_lines<u8>(stored, matrices, layout, [&](u8* slab, i64 position, const Line<u8>& line) {
      writer.write(slab + (position - position % 16) * layout.column_bytes, position % 16, line);
    });
  }
  const std::size_t bytes = bytes_of(stored.dtype());
  return (bytes == 4   ? pack_tiles_of<u32>
          : bytes == 2 ? pack_tiles_of<u16>
                       : pack_tiles_of<u8>)(stored, matrices, layout);
}

Tensor pack_columns(const Region& region, const WeightMatrices& matrices, i64 depth_multiple) {
  const Tensor& stored = region.buffers[matrices.source.buffer].constant;
  return (stored.dtype() == DType::F32
              ? pack_columns_of<u32>
              : pack_columns_of<u16>)(stored, matrices, round_up(matrices.depth, depth_multiple));
}

}  // namespace kiln::cuda
