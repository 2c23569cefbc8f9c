// Attention with mma.sync, in one pass over the keys, with a running softmax, so that scores never leave the
// registers.
//
// A block takes some rows of one key head, where the rows are the queries of all the heads that share it.
// With few rows, groups of warps take different keys, and are merged at the end. With T::kParted, so do
// blocks along the grid's y axis, and join_attention_parts follows.
#pragma once

#include "backends/cuda/kernels/attention_parts.cuh"
#include "backends/cuda/kernels/attention_products.cuh"
#include "backends/cuda/kernels/attention_spans.cuh"
#include "backends/cuda/kernels/piece_copy.cuh"

namespace kiln::device {

/// An operand [batch, head, row, element]. Strides count elements.
template <class Element>
struct Heads {
  const Element* data;
  i32 batch_stride, head_stride, pitch;

  KILN_INLINE const Element* head(int batch, int head) const {
    return data + (batch * batch_stride + head * head_stride);
  }
};

struct AttentionShape {
  Divisor row_tiles, key_heads, queries;
  i32 heads_per_key_head, keys;
  i32 part_keys;  ///< a multiple of a tile's
  float scale;    ///< positive
  KeySpans spans;
};

/// The rows of one block.
template <class T>
struct QueryRows {
  const AttentionShape& shape;
  /// Under a causal mask, the last rows take longest.
  int first = (T::kHasSpans ? last_block_first() : int(blockIdx.x)) % shape.row_tiles * T::kRows;
  int key_head = int(blockIdx.x) / shape.row_tiles % shape.key_heads;
  int batch = int(blockIdx.x) / shape.row_tiles / shape.key_heads;
  int end = shape.heads_per_key_head * shape.queries.value;

  /// Rows past the end repeat the last.
  KILN_INLINE QueryPlace operator[](int row) const {
    row = least(first + row, end - 1);
    return {batch, key_head * shape.heads_per_key_head + row / shape.queries, row % shape.queries};
  }
  /// Among the rows of all blocks.
  KILN_INLINE int number(int row) const { return int(blockIdx.x) / shape.row_tiles * end + first + row; }
};

/// A tile of keys or values, on its way to shared memory. What lies outside the operand becomes zero.
template <class T, int kElements>
class KeyTile {
  static constexpr int kRowBytes = kElements * sizeof(typename T::Element);
  static constexpr int kPerRow = ceil_div(kElements, 16) * 16 * sizeof(typename T::Element) / kPieceBytes;
  static constexpr int kPieces = T::kTileKeys * kPerRow;
  static constexpr int kRounds = ceil_div(kPieces, T::kThreads);

 public:
  KILN_INLINE void start(u32 to, const typename T::Element* head, int pitch, int first, int end) {
    for_each_piece([&](PieceCopy& copy, int row, int byte) {
      const int bytes = first + row < end ? least(greatest(kRowBytes - byte, 0), kPieceBytes) : 0;
      copy.start(to + T::place(row, byte), reinterpret_cast<const u8*>(head + (first + row) * pitch) + byte,
                 bytes);
    });
  }
  KILN_INLINE void land() {
    for_each_piece([](PieceCopy& copy, int, int) { copy.land(); });
  }

 private:
  template <class Visit>
  KILN_INLINE void for_each_piece(Visit visit) {
    KILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const u32 piece = round * T::kThreads + threadIdx.x;
      if (kPieces % T::kThreads == 0 || piece < kPieces)
        visit(copies_[round], piece / kPerRow, piece % kPerRow * kPieceBytes);
    }
  }

  PieceCopy copies_[kRounds];
};

template <class T>
KILN_INLINE void load_queries(typename T::Queries& queries, const Heads<typename T::Element>& q,
                              const QueryPlace (&rows)[2]) {
  KILN_UNROLL
  for (int slice = 0; slice < T::kSlices; ++slice) {
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto [batch, head, query] = rows[i % 2];
      const auto* words = reinterpret_cast<const u32*>(q.head(batch, head) + query * q.pitch);
      const int word = slice * 8 + i / 2 * 4 + threadIdx.x % 4;
      queries[slice][i] = load_if<1>(word * 4 < T::kHeadSize * sizeof(typename T::Element), words + word)[0];
    }
  }
}

template <class Config, class Bias, class Epilogue>
__global__ void __launch_bounds__(AttentionTiling<Config>::kThreads, Config::kBlocksPerSm)
    attention_mma(const Heads<typename Config::Element> q, const Heads<typename Config::Element> k,
                  const Heads<typename Config::Element> v, const __grid_constant__ AttentionShape shape,
                  const __grid_constant__ typename Bias::Args bias_args,
                  const __grid_constant__ typename Epilogue::Args args,
                  OutputPart<AttentionTiling<Config>>* parts) {
  using T = AttentionTiling<Config>;
  using Products = WarpProducts<T>;
  const u32 memory = dynamic_shared_address();
  const int warp = warp_index();
  const int group = warp / T::kQueryWarps;
  const int own_row = warp % T::kQueryWarps * 16 + threadIdx.x % kWarpSize / 4;
  const QueryRows<T> rows{shape};
  const QueryPlace own_rows[2] = {rows[own_row], rows[own_row + 8]};

  KeyTile<T, T::kHeadSize> keys;
  KeyTile<T, T::kValueSize> values;
  const auto start_tile = [&](u32 stage, int first) {
    keys.start(stage, k.head(rows.batch, rows.key_head), k.pitch, first, shape.keys);
    values.start(stage + T::kKeyBytes, v.head(rows.batch, rows.key_head), v.pitch, first, shape.keys);
    commit_pieces();
  };
  take_turn();
  const KeySpan span = shape.spans.of_rows<T>(shape.keys, [&](int row) { return rows[row]; });
  const int begin = T::kParted ? blockIdx.y * shape.part_keys : span.first / T::kTileKeys * T::kTileKeys;
  const int end = T::kParted ? least(begin + shape.part_keys, shape.keys) : span.end;
  start_tile(memory, begin);
  typename T::Queries queries;
  load_queries<T>(queries, q, own_rows);
  KILN_UNROLL
  for (auto& slice : queries) round_operand<typename T::Element>(slice);

  typename T::Outputs outputs = {};
  RunningSoftmax<T> softmax[2];
  u32 stage = memory;
#pragma unroll 1
  for (int first = begin; T::kOneTile ? first == begin : first < end; first += T::kTileKeys) {
    const int own_key = first + group * T::kKeys + threadIdx.x % 4 * 2;
    const auto bias = tile_bias<T, Bias, T::kKeys, T::kWholeTiles>(
        bias_args, own_rows, first + group * T::kKeys, shape.keys, span);
    keys.land();
    values.land();
    wait_for_pieces<0>();
    __syncthreads();
    const u32 other_stage = 2 * memory + T::kStageBytes - stage;
    if (!T::kOneTile && first + T::kTileKeys < end) start_tile(other_stage, first + T::kTileKeys);

    typename T::Scores scores;
    Products::score(scores, queries, stage + group * T::kKeys * 128);
    bias.apply(scores, shape.scale);
    if (!T::kWholeTiles && first + T::kTileKeys > shape.keys) mask_missing_keys(scores, shape.keys - own_key);
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) softmax[half].add(scores, outputs, half, shape.scale);
    Products::mix(outputs, scores, stage + T::kKeyBytes + group * T::kKeys * 128);
    stage = other_stage;
  }

  const OutputRows<T> gathered{memory};
  __syncthreads();
  KILN_UNROLL
  for (int half = 0; half < 2; ++half)
    gathered.write(group, own_row + 8 * half, half, outputs, softmax[half]);
  __syncthreads();
  constexpr int kRunsPerRow = ceil_div(T::kValueSize, 8);
  const int runs = least(T::kRows, rows.end - rows.first) * kRunsPerRow;
#pragma unroll 2
  for (int run = threadIdx.x; run < runs; run += T::kThreads) {
    const int row = run / kRunsPerRow;
    const int column = run % kRunsPerRow * 8;
    const OutputPart<T> part = gathered.read(row, column, shape.scale);
    if constexpr (T::kParted) {
      parts[(i64{rows.number(0)} * kRunsPerRow + run) * gridDim.y + blockIdx.y] = part;
    } else {
      part.template finish<Epilogue>(args, rows[row], column);
    }
  }
}

}  // namespace kiln::device
