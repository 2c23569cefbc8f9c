// The mean of an image's pixels, and two small layers on it, by a cluster of S::kBlocks blocks.
//
// Each block adds up a part of the image: one of S::kChannelParts ranges of channels, and every so many
// pixels. The first layer is linear, so each applies it to its own sums, and they exchange only the few
// hidden values. Each then makes its share of the results. Constant weights are in registers before the wait.
#pragma once

#include "backends/cuda/kernels/cluster.cuh"
#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

/// kRows rows of kColumns columns of a matrix, with S::kThreads threads in teams that each take a row.
template <class S, int kRows, int kColumns>
class HeldMatrix {
  using Element = typename S::Element;
  static constexpr int kWidth = 16 / sizeof(Element);

 public:
  static constexpr int kLanes = [] {
    int lanes = 1;
    while (lanes < kWarpSize && lanes * kWidth < kColumns && 2 * lanes * kRows <= S::kThreads) lanes *= 2;
    return lanes;
  }();
  static constexpr int kRounds = ceil_div(kRows * kLanes, S::kThreads);

  static KILN_INLINE int lane() { return threadIdx.x % kLanes; }
  static KILN_INLINE int row(int round) { return (round * S::kThreads + threadIdx.x) / kLanes; }

  /// What lies past `rows` or `columns` counts as zero.
  KILN_INLINE HeldMatrix(const Element* corner, int pitch, int rows, int columns) {
    KILN_UNROLL
    for (int i = 0; i < kRounds * kPieces; ++i) {
      const bool inside =
          row(i / kPieces) < least(rows, kRows) && column(i % kPieces) < least(columns, kColumns);
      pieces_[i] = load_if<kWidth>(inside, corner + (row(i / kPieces) * pitch + column(i % kPieces)));
    }
  }

  /// The product of row(round) and a vector in shared memory, in every lane of the team.
  KILN_INLINE float times(int round, const float* vector) const {
    float sums[2] = {};
    KILN_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (column(piece) >= kColumns) break;
      const auto values = *reinterpret_cast<const Vector<float, kWidth>*>(vector + column(piece));
      KILN_UNROLL
      for (int i = 0; i < kWidth; ++i) sums[i % 2] += widen(pieces_[round * kPieces + piece][i]) * values[i];
    }
    return sum_over_lanes<kLanes>(sums[0] + sums[1]);
  }

 private:
  static constexpr int kPieces = ceil_div(kColumns, kLanes* kWidth);
  static KILN_INLINE int column(int piece) { return (piece * kLanes + lane()) * kWidth; }

  Vector<Element, kWidth> pieces_[kRounds * kPieces];
};

/// Sums kVectors vectors of channels over a block's pixels.
template <class S, class X, int kVectors>
struct ChannelSums {
  using Index = typename X::Index;
  static constexpr int kWidth = X::kWidth;
  static constexpr int kChannels = kVectors * kWidth;
  static constexpr int kPixelLanes = S::kThreads / kVectors;
  static constexpr int kPitch = kPixelLanes | 1;
  static constexpr int kBatch = 8;

  alignas(16) float sums[kChannels];
  float parts[kChannels * kPitch];

  KILN_INLINE void gather(const typename X::Args& x, Index image, Index pixels, int first_channel,
                          int pixel_part) {
    constexpr int kStep = S::kBlocks / S::kChannelParts * kPixelLanes;
    const int vector = threadIdx.x % kVectors;
    const int lane = threadIdx.x / kVectors;
    const int channel = first_channel + vector * kWidth;
    const bool active = lane < kPixelLanes && channel < S::kChannels;
    float own[kWidth] = {};
    for (Index first = pixel_part * kPixelLanes + lane; active && first < pixels; first += kBatch * kStep) {
      typename X::Loaded loaded[kBatch];
      KILN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kStep < pixels) loaded[i] = X::fetch(x, image, first + i * kStep, channel);
      }
      KILN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kStep >= pixels) break;
        float values[kWidth];
        X::value(x, loaded[i], image, first + i * kStep, channel, values);
        KILN_UNROLL
        for (int j = 0; j < kWidth; ++j) own[j] += values[j];
      }
    }
    KILN_UNROLL
    for (int j = 0; j < kWidth; ++j) {
      if (lane < kPixelLanes) parts[(j * kVectors + vector) * kPitch + lane] = own[j];
    }
    __syncthreads();
    add_parts();
    __syncthreads();
  }

  KILN_INLINE void add_parts() {
    constexpr int kLanes = HeldMatrix<S, kChannels, kPixelLanes * 2>::kLanes;
    KILN_UNROLL
    for (int first = 0; first < kChannels; first += S::kThreads / kLanes) {
      const int row = first + threadIdx.x / kLanes;
      float sum = 0;
      KILN_UNROLL
      for (int i = 0; i < kPixelLanes; i += kLanes) {
        const int lane = i + threadIdx.x % kLanes;
        if (row < kChannels && lane < kPixelLanes) sum += parts[row * kPitch + lane];
      }
      sum = sum_over_lanes<kLanes>(sum);
      if (row < kChannels && threadIdx.x % kLanes == 0) sums[row % kVectors * kWidth + row / kVectors] = sum;
    }
  }
};

/// S::kHidden is a multiple of the vectors' width. X is over [image, pixel, channel], Hidden takes the first
/// layer's sums over [hidden] to the second's inputs, and Epilogue is over [image, channel].
template <class S, class X, class Hidden, class Epilogue>
__global__ void __launch_bounds__(S::kThreads, S::kBlocksPerSm)
    squeeze_excite(const typename X::Args x, const typename Hidden::Args hidden_args,
                   const typename Epilogue::Args args, const typename S::Element* first_weights,
                   const typename S::Element* second_weights, const typename X::Index pixels,
                   const float factor) {
  using Sums = ChannelSums<S, X, ceil_div(S::kChannels / X::kWidth, S::kChannelParts)>;
  constexpr int kResults = ceil_div(S::kChannels, S::kBlocks);
  using First = HeldMatrix<S, S::kHidden, Sums::kChannels>;
  using Second = HeldMatrix<S, kResults, S::kHidden>;
  __shared__ Sums channel_sums;
  __shared__ float inbox[S::kBlocks][S::kHidden];
  __shared__ __align__(16) float hidden[S::kHidden];
  __shared__ u64 barrier;

  const Barrier received{u32(__cvta_generic_to_shared(&barrier))};
  if (threadIdx.x == 0) received.init(1);
  arrive_in_cluster();
  const int rank = blockIdx.x % S::kBlocks;
  const typename X::Index image = blockIdx.x / S::kBlocks;
  const int first_channel = rank % S::kChannelParts * Sums::kChannels;
  const int first_result = rank * kResults;
  if constexpr (!S::kHasConstantWeights) wait_for_inputs();
  const First first(first_weights + first_channel, S::kChannels, S::kHidden, S::kChannels - first_channel);
  const Second second(second_weights + first_result * S::kHidden, S::kHidden, S::kChannels - first_result,
                      S::kHidden);
  const int own_hidden = least<int>(threadIdx.x, S::kHidden - 1);
  const typename Hidden::Loaded bias = Hidden::fetch(hidden_args, own_hidden);
  wait_for_cluster();

  take_turn();
  typename Epilogue::Loaded loaded[Second::kRounds];
  KILN_UNROLL
  for (int round = 0; round < Second::kRounds; ++round) {
    loaded[round] = Epilogue::fetch(args, image, least(first_result + Second::row(round), S::kChannels - 1));
  }
  channel_sums.gather(x, image, pixels, first_channel, rank / S::kChannelParts);

  KILN_UNROLL
  for (int round = 0; round < First::kRounds; ++round) {
    const float part = first.times(round, channel_sums.sums);
    for (int to = First::lane(); to < S::kBlocks && First::row(round) < S::kHidden; to += First::kLanes) {
      send_to_block(to, u32(__cvta_generic_to_shared(&inbox[rank][First::row(round)])), part, received);
    }
  }
  if (threadIdx.x == 0) received.arrive_expecting(sizeof(inbox));
  if (threadIdx.x < S::kHidden) {
    received.wait<kWithinCluster>(0);
    float sum[1] = {};
    KILN_UNROLL
    for (int from = 0; from < S::kBlocks; ++from) sum[0] += inbox[from][own_hidden];
    sum[0] *= fast::div(factor, float(pixels));
    float value[1];
    Hidden::value(hidden_args, bias, own_hidden, value, sum);
    hidden[own_hidden] = value[0];
  }
  __syncthreads();

  KILN_UNROLL
  for (int round = 0; round < Second::kRounds; ++round) {
    const float result[1] = {second.times(round, hidden)};
    const int channel = first_result + Second::row(round);
    if (Second::lane() == 0 && Second::row(round) < kResults && channel < S::kChannels) {
      Epilogue::finish(args, loaded[round], image, channel, result);
    }
  }
}

}  // namespace kiln::device
