#include "backends/cuda/families/depthwise_mma.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/multiprocessor.h"
#include "backends/cuda/tile_copies.h"
#include "base/dispatch.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

constexpr i64 kVectorChannels = 8;
constexpr i64 kMostTapRegisters = 84;
constexpr std::size_t kMostProposals = 3;

/// See DepthwiseTile in the kernel.
struct Form {
  int vectors = 4, bands = 4, band_rows = 4;

  int height() const { return bands * band_rows; }
  int width() const { return 64 / bands; }
};

/// The least pitch of at least `count` vectors at which `rows` rows span half the banks.
i64 pitch_for(i64 count, i64 rows) {
  while (count * rows % 8 != 4) ++count;
  return count;
}

class DepthwiseMma {
 public:
  explicit DepthwiseMma(const Problem& problem)
      : problem_(problem),
        window_(Window::of(problem.anchor())),
        input_(problem.anchor().inputs[0]),
        taps_y_(problem.anchor().inputs[1].dim(2).value()),
        taps_x_(problem.anchor().inputs[1].dim(3).value()),
        stride_(window_.strides[1]),
        channels_(input_.dim(1).value()),
        epilogue_(problem.region.epilogue.regrouped({{0}, {2}, {3}, {1}})) {}

  bool applies() const {
    const std::optional<Strided> x = problem_.region.operands[0].as_array();
    const std::optional<Strided> w = problem_.region.operands[1].as_array();
    return window_.dilations == Extents{1, 1} && window_.strides[0] == stride_ && stride_ <= 2 &&
           taps_y_ > 1 && taps_x_ > 1 && tap_registers() <= kMostTapRegisters &&
           channels_ % kVectorChannels == 0 && x &&
           has_aligned_lines(*x, input_.shape(), 1, input_.dtype()) &&
           !repeats_elements(*x, input_.shape()) && w && problem_.region.buffers[w->buffer].is_constant() &&
           proves_multiple(w->offset, kVectorChannels);
  }

  std::vector<Form> forms() const {
    const int in_block = channels_ > 2 * kVectorChannels ? 4 : 2;
    std::vector<Form> forms;
    for (const int bands : {2, 4, 8}) {
      for (int rows = 1; rows * stride_ <= 4; rows *= 2) {
        if (const Form form{in_block, bands, rows}; blocks_per_sm(form) >= 2) forms.push_back(form);
      }
    }
    std::ranges::stable_sort(forms, {}, [&](Form form) { return estimate(form); });
    forms.resize(std::min(forms.size(), kMostProposals));
    return forms;
  }

  void add_call(CallBuilder& builder, Form form) const {
    const Region& region = problem_.region;
    const Strided x = region.operands[0].as_array().value();
    builder.proposal = {
        fmt::format("depthwise-mma {}x{}x{}", form.height(), form.width(), form.vectors * kVectorChannels),
        estimate(form)};
    builder.assume(is_less(0, input_.size()));
    TensorMap tiles_of_input = picture_map(region, x, input_.shape(), form.vectors * kPieceBytes);
    tiles_of_input.box = {form.vectors * kVectorChannels, input_pitch(form), input_rows(form), 1};
    KernelCall& call = builder.add_call("depthwise_mma.cuh", "depthwise_mma",
                                        {{"Element", input_.dtype()},
                                         {"kTapsY", taps_y_},
                                         {"kTapsX", taps_x_},
                                         {"kStride", stride_},
                                         {"kVectors", form.vectors},
                                         {"kBands", form.bands},
                                         {"kBandRows", form.band_rows},
                                         {"kInputPitch", input_pitch(form)},
                                         {"kSumPitch", sum_pitch(form)},
                                         {"kSumPlane", sum_plane(form)},
                                         {"kBlocksPerSm", blocks_per_sm(form)}},
                                        {builder.print(epilogue_, -1, kVectorChannels)});
    call.arguments.push_back(arg::tensor_map(std::move(tiles_of_input)));
    call.arguments.push_back(arg::structure(
        {arg::pointer(Address::of(region, region.operands[1].as_array().value())), arg::int32(channels_),
         arg::int32(window_.before[0]), arg::int32(window_.before[1]), arg::int32(epilogue_.shape[1]),
         arg::int32(epilogue_.shape[2]), arg::int32(tiles(form)), arg::divisor(slabs(form)),
         arg::divisor(tiles_across(form)), arg::divisor(tiles_down(form))}));
    call.grid[0] = slabs(form) * ceil_div(tiles(form), rounds(form));
    call.threads = 32 * form.vectors;
    call.shared_bytes = shared_bytes(form);
  }

 private:
  i64 units() const { return ceil_div(3 * stride_ + taps_x_, i64{4}); }
  i64 tap_registers() const { return 4 * taps_y_ * units(); }
  i64 input_rows(Form form) const { return (form.height() - 1) * stride_ + taps_y_; }
  i64 input_columns(Form form) const { return (form.width() - 4) * stride_ + 4 * units(); }
  i64 input_pitch(Form form) const { return pitch_for(input_columns(form), form.band_rows * stride_); }
  static i64 sum_pitch(Form form) { return pitch_for(form.width(), form.band_rows); }

  /// In vectors. Planes are staggered, so that eight threads in the order of memory meet no bank twice.
  static i64 sum_plane(Form form) {
    return round_up(2 * sum_pitch(form) * form.height(), i64{8}) + 8 / form.vectors;
  }
  /// The last piece is for the barrier.
  i64 shared_bytes(Form form) const {
    return (form.vectors * (input_rows(form) * input_pitch(form) + sum_plane(form)) + 1) * kPieceBytes;
  }

  i64 slabs(Form form) const { return ceil_div(channels_, form.vectors * kVectorChannels); }
  Dim tiles_down(Form form) const { return ceil_div(epilogue_.shape[1], form.height()); }
  Dim tiles_across(Form form) const { return ceil_div(epilogue_.shape[2], form.width()); }
  Dim tiles(Form form) const { return input_.dim(0) * tiles_down(form) * tiles_across(form); }
  /// The most tiles that a block takes.
  Dim rounds(Form form) const {
    return ceil_div(tiles(form),
                    std::max<i64>(problem_.target.sm_count * blocks_per_sm(form) / slabs(form), 1));
  }

  int blocks_per_sm(Form form) const {
    const i64 registers = tap_registers() + i64{16} * form.band_rows + 4 * (units() + stride_) + 36;
    int count = 32 / form.vectors;
    while (count > 0 && (registers > registers_per_thread(count * form.vectors) ||
                         shared_bytes(form) > shared_bytes_for(count, problem_.target))) {
      --count;
    }
    return count;
  }

  /// In cycles, a warp works on a tile for so long, and waits for about as long again.
  double estimate(Form form) const {
    const auto copied = static_cast<double>(input_rows(form) * input_pitch(form));
    const auto products = static_cast<double>(form.band_rows * tap_registers()) / 2;
    const double working = 100 + 0.6 * copied + 5 * products + 220.0 * form.band_rows;
    const auto turns =
        static_cast<double>(problem_.typical_value(tiles(form)) * slabs(form)) / problem_.target.sm_count;
    const double alone = static_cast<double>(problem_.typical_value(rounds(form))) * (900 + 1.5 * working);
    return 0.5e-6 + std::hypot(problem_.estimate(1),
                               std::max(alone, turns * form.vectors / 4 * working) / kCyclesPerSecond);
  }

  const Problem& problem_;
  Window window_;
  Value input_;
  i64 taps_y_, taps_x_, stride_, channels_;
  Program epilogue_;
};

}  // namespace

std::vector<Proposal> depthwise_mma(const Problem& problem) {
  const Node& node = problem.anchor();
  const Value x = node.inputs[0];
  if (!problem.target.has_tma() || x.rank() != 4 || !is_half(x.dtype()) || node.inputs[1].dim(1) != 1 ||
      node.result().dim(1) != x.dim(1)) {
    return {};
  }
  const DepthwiseMma tactic(problem);
  if (!tactic.applies()) return {};
  std::vector<Proposal> proposals;
  for (const Form form : tactic.forms())
    append(proposals,
           propose_variants(problem, false, [&](CallBuilder& builder) { tactic.add_call(builder, form); }));
  return proposals;
}

}  // namespace kiln::cuda
