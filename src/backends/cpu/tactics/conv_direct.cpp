// Convolution as a product of patches and filters, in which the patches are only tables of offsets. An input
// that needs padding is first copied, with its zeros, to the workspace.
#include <utility>

#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/product.h"
#include "backends/cpu/tactics/sliding.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

/// The input with its padding. It keeps its layout: channels last, or planes.
struct PaddedInput {
  Program program;
  Extents order;
  Shape strides;

  static std::optional<PaddedInput> of(const Region& region) {
    const Window window = Window::of(*region.anchor);
    const Strided input = array_of(region, 0);
    const Shape& shape = region.operands[0].shape;
    Shape padded = shape;
    for (int axis = 2; axis < shape.size(); ++axis)
      padded[axis] += window.before[axis - 2] + window.after[axis - 2];
    if (padded == shape) return std::nullopt;

    PaddedInput result{
        Program::over(padded),
        input.strides[1] == 1 ? channels_last(*region.anchor) : axis_range(0, std::ssize(shape)),
        Shape(shape.size())};
    Instruction load{.kind = Instruction::Kind::Load,
                     .dtype = DType::F32,
                     .expression = input.offset,
                     .buffer = input.buffer};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Dim place = result.program.index[axis] - (axis < 2 ? 0 : window.before[axis - 2]);
      load.expression += place * input.strides[axis];
      load.conditions.insert(load.conditions.end(), {place, shape[axis] - 1 - place});
    }
    result.program.code = {load};
    result.program.result = 0;
    Dim stride = 1;
    for (auto axis = result.order.rbegin(); axis != result.order.rend(); stride *= padded[*axis++]) {
      result.strides[*axis] = stride;
    }
    return result;
  }
};

/// No tap falls outside the input.
struct Patches {
  Sliding sliding;
  i64 group_stride;
  Extents depth_offsets;

  Patches(Sliding geometry, i64 groups) : sliding(std::move(geometry)) {
    const i64 channels = sliding.channels / groups;
    const i64 channel_stride = sliding.input.strides[1];
    group_stride = channels * channel_stride;
    Extents taps{1, 1};
    Extents tap_strides{0, 0};
    for (const SlidingAxis& axis : sliding.axes) {
      taps.push_back(axis.taps);
      tap_strides.push_back(axis.dilation * axis.input_stride);
    }
    for (const i64 tap : tap_offsets(taps, tap_strides)) {
      for (i64 channel = 0; channel < channels; ++channel)
        depth_offsets.push_back(tap + channel * channel_stride);
    }
  }
};

class PatchReader {
 public:
  PatchReader(const Patches& patches, const f32* input, i64 most_rows)
      : patches_(patches), input_(input), row_offsets_(most_rows * sizeof(i64)) {}

  simd::LeftMatrix read(i64 group, Range pixels) {
    auto* const row_offsets = reinterpret_cast<i64*>(row_offsets_.data());
    if (std::exchange(first_pixel_, pixels.begin) != pixels.begin) list_offsets(row_offsets, pixels);
    return {input_ + group * patches_.group_stride, 0, row_offsets, patches_.depth_offsets.data()};
  }

 private:
  void list_offsets(i64* next, Range pixels) const {
    const Sliding& sliding = patches_.sliding;
    const i64 step = sliding.axes.back().stride * sliding.axes.back().input_stride;
    sliding.for_each_line(pixels, [&](i64 line, Range positions) {
      simd::ramp(next, sliding.source_line(line, 0).value() + positions.begin * step, 0, step, 1,
                 positions.size());
      next += positions.size();
    });
  }

  const Patches& patches_;
  const f32* input_;
  Scratch row_offsets_;
  i64 first_pixel_ = -1;  ///< of the tile whose offsets are listed
};

/// Computes the pixels of a pointwise convolution's input a tile at a time.
struct ComputedPixels {
  const BoundProgram& program;
  const Call& call;
};

class PixelReader {
 public:
  PixelReader(const ComputedPixels& pixels, const f32* /*input*/, i64 most_rows)
      : channels_(pixels.program.columns()),
        executor_(pixels.program, pixels.call),
        tile_(most_rows * channels_ * sizeof(f32)) {}

  simd::LeftMatrix read(i64 /*group*/, Range pixels) {
    return {reinterpret_cast<const f32*>(executor_.read(pixels, {0, channels_}, tile_.data())), channels_};
  }

 private:
  i64 channels_;
  Executor executor_;
  Scratch tile_;
};

PanelForm form_of(const Region& region, const Bindings& typical) {
  const Shape& filter = region.operands[1].shape;
  if (!weights_of(region, 1) || (!computes_input(region) && array_of(region, 0).strides[1] != 1)) return {};
  const i64 channels = filter[1].value();
  const i64 depth = product(std::span(filter).subspan(1)).value();
  const i64 pixels = region.anchor->result().size().evaluate(typical) / std::max<i64>(filter[0].value(), 1);
  return {channels, region.anchor->attrs.integer("groups") == 1 &&
                        pairs_pay(*region.anchor, pixels, depth, filter[0].value(), channels)};
}

RightOperand filters(const Extents& shape, const Extents& strides, i64 groups, PanelForm form) {
  const Extents taps = tap_offsets(shape, strides);
  return {.panels = Panels(std::ssize(taps) * shape[1], shape[0] / groups, form),
          .batches = groups,
          .batch_extents = {groups},
          .batch_strides = {shape[0] / groups * strides[0]},
          .run_offsets = taps,
          .strides = {strides[1], strides[0]}};
}

/// All but the reading of the input.
class ConvKernel : public HostKernel {
 public:
  ConvKernel(const Region& region, const Bindings& typical)
      : groups_(region.anchor->attrs.integer("groups")),
        filter_(array_of(region, 1)),
        form_(form_of(region, typical)),
        filter_shape_(region.operands[1].shape),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    if (const f32* weights = weights_of(region, 1)) {
      packed_ = filters(evaluate(filter_shape_), evaluate(filter_.strides), groups_, form_)
                    .packed(weights, form_.in_pairs);
      unread_buffer_ = unshared_buffer_of(region, 1);
    }
  }

 protected:
  TiledProduct product_at(const Bindings& sizes, i64 pixels) const {
    return {pixels,
            filters(evaluate(filter_shape_, sizes), evaluate(filter_.strides, sizes), groups_, form_),
            packed_,
            {epilogue_, sizes}};
  }

  i64 groups_;
  Strided filter_;

 private:
  PanelForm form_;
  Shape filter_shape_;
  Epilogue epilogue_;
  PackedWeights packed_;
};

class DirectConvKernel : public ConvKernel {
 public:
  DirectConvKernel(const Region& region, const Bindings& typical)
      : ConvKernel(region, typical), shape_(region) {
    if (const std::optional<PaddedInput> padded = PaddedInput::of(region)) {
      padding_.emplace(padded->program, MatrixAxes{padded->order}, typical);
      shape_.read_padded_copy(padded->strides);
    }
  }

  Task bind(const Bindings& sizes) const override {
    Patches patches(shape_.bind(sizes), groups_);
    TiledProduct product = product_at(sizes, patches.sliding.pixels());
    return [padding = padding_ ? std::optional(BoundProgram(*padding_, sizes)) : std::nullopt,
            patches = std::move(patches), filter = Array(filter_, sizes),
            product = std::move(product)](const Call& call) {
      if (padding) padding->run(call, call.workspace);
      const f32* input = padding ? static_cast<f32*>(call.workspace) : patches.sliding.input.floats(call);
      product.run<PatchReader>(call, patches, input, filter.floats(call));
    };
  }

 private:
  SlidingShape shape_;
  std::optional<CompiledProgram> padding_;
};

class ComputedConvKernel : public ConvKernel {
 public:
  ComputedConvKernel(const Region& region, const Bindings& typical)
      : ConvKernel(region, typical), input_(region.operands[0], pixels_by_channels(region), typical) {}

  Task bind(const Bindings& sizes) const override {
    const BoundProgram input(input_, sizes);
    return
        [input, filter = Array(filter_, sizes), product = product_at(sizes, input.rows())](const Call& call) {
          product.run<PixelReader>(call, ComputedPixels{input, call}, nullptr, filter.floats(call));
        };
  }

 private:
  CompiledProgram input_;
};

}  // namespace

Choice direct_conv(const Region& region, const Bindings& typical) {
  const std::string name = form_of(region, typical).in_pairs ? "conv in pairs" : "conv direct";
  if (computes_input(region)) return choice_of<ComputedConvKernel>(name + ", fused input");
  Choice choice = choice_of<DirectConvKernel>(name);
  if (const auto padded = PaddedInput::of(region))
    choice.workspace_bytes = product(padded->program.shape) * sizeof(f32);
  return choice;
}

}  // namespace kiln::cpu
