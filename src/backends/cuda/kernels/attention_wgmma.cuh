// Attention on Hopper, for many queries. A block stays to work through many tasks, each 64 * kGroups queries
// of one head. One thread brings in their queries, and tiles of keys and values, through TMA. Each warpgroup
// takes 64 of the queries, and the softmax of one hides under the products of the others.
//
// Operands lie in shared memory as panels: swizzled rows of 64 elements.
#pragma once

#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/attention_spans.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace kiln::device {

struct AttentionTasks {
  Divisor row_tiles, heads, heads_per_key_head;
  i32 count, queries, keys;
  float scale;  ///< positive
  KeySpans spans;
};

/// kDepth and kValueWidth are the head sizes, rounded up to 16. Tiles have kKeys keys, and the last at most
/// kLastKeys.
template <class Config>
struct AttentionBlock : Config {
  static constexpr int kRows = 64 * Config::kGroups;
  static constexpr int kKeyPanels = ceil_div(Config::kDepth, 64);
  static constexpr int kValuePanels = ceil_div(Config::kValueWidth, 64);
  static constexpr int kQueryPanelBytes = kRows * 128;
  static constexpr int kQueryBytes = kKeyPanels * kQueryPanelBytes;
  static constexpr int kPanelBytes = Config::kKeys * 128;
  static constexpr int kStageBytes = (kKeyPanels + kValuePanels) * kPanelBytes;
  static constexpr int kDataBytes = 2 * kQueryBytes + Config::kStages * kStageBytes;

  const AttentionTasks& tasks;
  u32 memory = dynamic_shared_address();
  Ring<2> query_ring{memory + kDataBytes};
  Ring<Config::kStages> key_ring{memory + kDataBytes + Ring<2>::kBarrierBytes};

  KILN_INLINE u32 queries() const { return memory + query_ring.stage * kQueryBytes; }
  KILN_INLINE u32 keys() const { return memory + 2 * kQueryBytes + key_ring.stage * kStageBytes; }
  KILN_INLINE u32 values() const { return keys() + kKeyPanels * kPanelBytes; }

  /// Under a causal mask later rows take longer. So with spans the tasks of a few heads at a time are listed
  /// last rows first, and dealt out back and forth.
  KILN_INLINE int task_in(int round) const {
    return round * gridDim.x + (Config::kHasSpans && round % 2 != 0 ? last_block_first() : blockIdx.x);
  }

  KILN_INLINE QueryPlace first_row(int task) const {
    if constexpr (!Config::kHasSpans) task = tasks.count - 1 - task;  // see last_block_first()
    int head = task / tasks.row_tiles;
    int tile = task % tasks.row_tiles;
    if constexpr (Config::kHasSpans) {
      constexpr int kHeadsAtOnce = 32;
      const int first_head = head / kHeadsAtOnce * kHeadsAtOnce;
      const u32 heads = least(kHeadsAtOnce, tasks.count / tasks.row_tiles - first_head);
      const u32 place = task - first_head * tasks.row_tiles.value;
      head = first_head + place % heads;
      tile = tasks.row_tiles.value - 1 - place / heads;
    }
    return {head / tasks.heads, head % tasks.heads, tile * kRows};
  }

  /// A whole warp calls it.
  KILN_INLINE KeySpan span_of(QueryPlace first) const {
    return tasks.spans.of_rows<AttentionBlock>(tasks.keys, [&](int row) {
      return QueryPlace{first.batch, first.head, least(first.query + row, tasks.queries - 1)};
    });
  }
  static KILN_INLINE int first_key(const KeySpan& span) { return span.first / Config::kKeys * Config::kKeys; }
};

/// By one thread.
template <class B>
KILN_INLINE void feed_task(B& block, const TensorMap& q, const TensorMap& k, const TensorMap& v,
                           QueryPlace first, const KeySpan& span) {
  const auto [batch, head, query] = first;
  block.query_ring.wait_until_emptied();
  block.query_ring.filled().arrive_expecting(B::kQueryBytes);
  KILN_UNROLL
  for (int panel = 0; panel < B::kKeyPanels; ++panel) {
    copy_box(block.queries() + panel * B::kQueryPanelBytes, q, block.query_ring.filled(), 64 * panel, query,
             head, batch);
  }
  block.query_ring.advance();

  const int key_head = head / block.tasks.heads_per_key_head;
  for (int key = B::first_key(span); key < span.end; key += B::kKeys, block.key_ring.advance()) {
    const Barrier filled = block.key_ring.filled();
    block.key_ring.wait_until_emptied();
    filled.arrive_expecting(B::kStageBytes);
    KILN_UNROLL
    for (int panel = 0; panel < B::kKeyPanels; ++panel) {
      copy_box(block.keys() + panel * B::kPanelBytes, k, filled, 64 * panel, key, key_head, batch);
    }
    KILN_UNROLL
    for (int panel = 0; panel < B::kValuePanels; ++panel) {
      copy_box(block.values() + panel * B::kPanelBytes, v, filled, 64 * panel, key, key_head, batch);
    }
  }
}

/// By one warp, whose other lanes only help to read the spans.
template <class B>
KILN_INLINE void feed_attention(B& block, const TensorMap& q, const TensorMap& k, const TensorMap& v) {
  const bool feeds = is_elected_lane();
  if (!B::kHasSpans && !feeds) return;
  for (int round = 0; block.task_in(round) < block.tasks.count; ++round) {
    const QueryPlace first = block.first_row(block.task_in(round));
    const KeySpan span = block.span_of(first);
    if (feeds) feed_task(block, q, k, v, first, span);
  }
}

/// One warp's part in one task.
template <class B, class Bias, class Epilogue>
class AttentionWarp {
  using Element = typename B::Element;

 public:
  KILN_INLINE AttentionWarp(B& block, int warp, int task) : block_(block), group_(warp / 4) {
    const QueryPlace first = block.first_row(task);
    span_ = block.span_of(first);
    has_queries_ = first.query + 16 * warp < block.tasks.queries;
    query_ = first.query + 16 * warp + threadIdx.x % kWarpSize / 4;
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      rows_[half] = {first.batch, first.head, least(query_ + 8 * half, block.tasks.queries - 1)};
    }
  }

  KILN_INLINE void run(const typename Bias::Args& bias_args, const typename Epilogue::Args& args) {
    block_.query_ring.wait_until_filled();
    int key = B::first_key(span_);
#pragma unroll 1
    for (; !B::kOneTile && key + B::kKeys < block_.tasks.keys && key < span_.end; key += B::kKeys)
      attend<B::kKeys, true>(bias_args, key);
    if (!B::kHasSpans || key < span_.end) attend<B::kLastKeys, B::kWholeTiles>(bias_args, key);
    release(block_.query_ring);
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) finish(args, half);
  }

 private:
  template <int kKeys, bool kWhole>
  KILN_INLINE void attend(const typename Bias::Args& bias_args, int first_key) {
    const AttentionTasks& tasks = block_.tasks;
    const int own_key = first_key + threadIdx.x % 4 * 2;
    const auto bias = tile_bias<B, Bias, kKeys, kWhole>(bias_args, rows_, first_key, tasks.keys, span_);
    float scores[kKeys / 2];
    block_.key_ring.wait_until_filled();
    score(scores);
    if (B::kWholeRows ||
        has_queries_) {  // the products need every warp of the group, but the softmax does not
      bias.apply(scores, tasks.scale);
      if constexpr (!kWhole) mask_missing_keys(scores, tasks.keys - own_key);
      KILN_UNROLL
      for (int half = 0; half < 2; ++half) softmax_[half].add(scores, outputs_, half, tasks.scale);
    }
    mix(scores);
    release(block_.key_ring);
  }

  template <int kCount>
  KILN_INLINE void score(float (&scores)[kCount]) const {
    const auto queries = TileDescriptor::at<128>(block_.queries() + group_ * 64 * 128);
    const auto keys = TileDescriptor::at<128>(block_.keys());
    begin_products();
    KILN_UNROLL
    for (int slice = 0; slice < B::kDepth / 16; ++slice) {
      const int byte = slice % 4 * kProductDepthBytes;
      multiply<Element>(scores, queries + (slice / 4 * B::kQueryPanelBytes + byte),
                        keys + (slice / 4 * B::kPanelBytes + byte), slice > 0);
    }
    commit_products();
    wait_for_products<0>();
    pin(scores);
  }

  template <int kCount>
  KILN_INLINE void mix(const float (&weights)[kCount]) {
    const auto values = TileDescriptor::at<128>(block_.values(), 1024, B::kPanelBytes);
    u32 operands[kCount / 8][4];
    KILN_UNROLL
    for (int i = 0; i < kCount / 8; ++i) {
      pack_weights<Element>(operands[i], weights + 8 * i);
      pin(operands[i]);
    }
    pin(outputs_);
    begin_products();
    KILN_UNROLL
    for (int i = 0; i < kCount / 8; ++i)
      multiply<Element, true>(outputs_, operands[i], values + i * 16 * 128, true);
    commit_products();
    wait_for_products<0>();
    pin(outputs_);
  }

  /// Neighbouring lanes swap pairs, so that each has four results in a row and a quad fills a sector.
  KILN_INLINE void finish(const typename Epilogue::Args& args, int half) const {
    const float share = RunningSoftmax<B>::share(sum_over_lanes<4>(softmax_[half].total));
    const bool odd = threadIdx.x % 2 != 0;
    KILN_UNROLL
    for (int first = 0; first < B::kValueWidth; first += 16) {
      float results[4];
      KILN_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float low = outputs_[first / 2 + 2 * half + i] * share;
        const float high = outputs_[first / 2 + 4 + 2 * half + i] * share;
        const float received = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        results[i] = odd ? received : low;
        results[i + 2] = odd ? high : received;
      }
      const int column = first + threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4;
      if (query_ + 8 * half < block_.tasks.queries &&
          (first + 16 <= B::kValueSize || column < B::kValueSize)) {
        emit<Epilogue>(args, results, rows_[half].batch, rows_[half].head, rows_[half].query, column);
      }
    }
  }

  template <int kStages>
  static KILN_INLINE void release(Ring<kStages>& ring) {
    if (threadIdx.x % kWarpSize == 0) ring.emptied().arrive();
    ring.advance();
  }

  B& block_;
  int group_, query_;
  bool has_queries_;
  KeySpan span_;
  QueryPlace rows_[2];
  RunningSoftmax<B> softmax_[2];
  float outputs_[B::kValueWidth / 2] = {};
};

template <class Config, class Bias, class Epilogue>
__global__ void __launch_bounds__((Config::kGroups + 1) * kWarpgroupSize, Config::kBlocksPerSm)
    attention_wgmma(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                    const __grid_constant__ TensorMap v, const __grid_constant__ AttentionTasks tasks,
                    const __grid_constant__ typename Bias::Args bias_args,
                    const __grid_constant__ typename Epilogue::Args args) {
  using Block = AttentionBlock<Config>;
  constexpr int kWarps = 4 * Config::kGroups;
  Block block{{}, tasks};
  const int warp = warp_index();
  if (warp == kWarps && is_elected_lane()) {
    prefetch(q);
    prefetch(k);
    prefetch(v);
    block.query_ring.init(1, kWarps);
    block.key_ring.init(1, kWarps);
  }
  __syncthreads();
  take_turn();

  if (warp >= kWarps) {
    lower_registers_to<24>();
    if (warp == kWarps) feed_attention(block, q, k, v);
  } else {
    raise_registers_to<Config::kRegisters>();
#pragma unroll 1
    for (int round = 0; block.task_in(round) < tasks.count; ++round) {
      AttentionWarp<Block, Bias, Epilogue>(block, warp, block.task_in(round)).run(bias_args, args);
    }
  }
}

}  // namespace kiln::device
