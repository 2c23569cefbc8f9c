// Convolution and pooling of pictures and signals with too few channels to fill a vector, in planes.
#include "backends/cpu/simd/planes.h"

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/depthwise.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/sliding.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

using simd::TapCombiner;

constexpr i64 kTileElements = 4096;

/// Otherwise every filter reads every channel.
bool keeps_channels_apart(const Node& node) { return node.is(ops::kPool) || is_depthwise(node); }

/// A row for each line of each channel of the result. Those that are computed together are neighbours.
MatrixAxes lines_by_places(const Node& node) {
  const int last = node.result().rank() - 1;
  Extents rows = keeps_channels_apart(node) ? axis_range(0, last + 1) : channels_last(node);
  std::erase(rows, last);
  return {rows, {last}};
}

/// What a layer does with its taps.
struct PlaneFilters {
  TapCombiner combiner;
  std::optional<Strided> weights;  ///< none for a pool
  Dim groups = 1, filters_in_group = 1;

  explicit PlaneFilters(const Region& region) : combiner(tap_combiner_of(*region.anchor)) {
    const Node& node = *region.anchor;
    (keeps_channels_apart(node) ? groups : filters_in_group) = node.result().dim(1);
    if (node.is(ops::kConv)) weights = array_of(region, 1);
  }
};

class PlanesTask {
 public:
  PlanesTask(const PlaneFilters& filters, Sliding sliding, BoundProgram epilogue, const Bindings& sizes)
      : sliding_(std::move(sliding)),
        epilogue_(std::move(epilogue)),
        combiner_(filters.combiner),
        mean_weight_(1 / static_cast<f32>(sliding_.taps())),
        groups_(filters.groups.evaluate(sizes)),
        filters_(filters.filters_in_group.evaluate(sizes)) {
    if (filters.weights) filter_ = Array(*filters.weights, sizes);
    filter_.strides.resize(sliding_.axes.size() + 2);
    Extents outer_shape{1, 1};
    for (const SlidingAxis& axis : std::span(sliding_.axes).first(sliding_.axes.size() - 1)) {
      outer_shape.push_back(axis.taps);
      plane_lines_ *= axis.positions;
    }
    outer_tap_offsets_ = tap_offsets(outer_shape, filter_.strides);
  }

  void operator()(const Call& call) const {
    const i64 width = epilogue_.columns();
    if (width == 0 || epilogue_.rows() == 0) return;
    // A tile is some whole lines, or a piece of one.
    const i64 lines = epilogue_.rows() / filters_;
    const i64 pieces = ceil_div(width * filters_, kTileElements);
    const i64 together = std::max<i64>(kTileElements / (width * filters_), 1);
    const i64 terms = sliding_.channels / groups_ * sliding_.taps();
    const double cycles = product_cycles(2 * static_cast<double>(epilogue_.rows() * width * terms));
    parallel_for(ceil_div(lines, together) * pieces, cycles + epilogue_.cycles(), [&](Range tiles) {
      Executor writer(epilogue_, call);
      const Scratch tile((kTileElements + filters_) * sizeof(f32));
      const Scratch sources(sliding_.channels / groups_ * outer_tap_offsets_.size() * sizeof(simd::TapLine));
      for (i64 i = tiles.begin; i < tiles.end; ++i) {
        const Range own{i / pieces * together, std::min((i / pieces + 1) * together, lines)};
        const Range rows{own.begin * filters_, own.end * filters_};
        const Range places = share(width, pieces, i % pieces);
        std::byte* const results = writer.place_for(rows, places, tile.data());
        for (i64 line = own.begin; line < own.end; ++line) {
          compute(sources_of(line, call, reinterpret_cast<simd::TapLine*>(sources.data())), places,
                  reinterpret_cast<f32*>(results) + (line - own.begin) * filters_ * places.size());
        }
        if (results == tile.data()) writer.run(rows, places, results, places.size());
      }
    });
  }

 private:
  /// The input lines, but for padding, of a line that counts through images, groups and outer positions.
  std::span<const simd::TapLine> sources_of(i64 line, const Call& call, simd::TapLine* room) const {
    const i64 plane = line / plane_lines_;
    const i64 group = plane % groups_;
    const i64 image_line = plane / groups_ * plane_lines_ + line % plane_lines_;
    const i64 channel_pitch = sliding_.input.strides[1];
    const f32* input = sliding_.input.floats(call) + group * channel_pitch;
    const f32* weights =
        filter_.buffer < 0 ? &mean_weight_ : filter_.floats(call) + group * filter_.strides[0];
    simd::TapLine* end = room;
    for (i64 outer = 0; outer < outer_tap_offsets_.size(); ++outer) {
      const std::optional<i64> source = sliding_.source_line(image_line, outer);
      for (i64 channel = 0; source && channel * groups_ < sliding_.channels; ++channel) {
        *end++ = {input + *source + channel * channel_pitch,
                  weights + outer_tap_offsets_[outer] + channel * filter_.strides[1]};
      }
    }
    return {room, end};
  }

  void compute(std::span<const simd::TapLine> sources, Range places, f32* results) const {
    simd::slide_over_planes({.combiner = combiner_,
                             .lines = sources,
                             .window = sliding_.axes.back().window_from(places.begin),
                             .tap_pitch = filter_.strides.back(),
                             .filter_pitch = filter_.strides[0],
                             .pixels = places.size(),
                             .filters = filters_},
                            results);
  }

  Sliding sliding_;
  BoundProgram epilogue_;
  TapCombiner combiner_;
  f32 mean_weight_;
  i64 groups_, filters_;  ///< the latter in each group
  Array filter_;          ///< a pool's has no buffer, and strides of 0
  Extents outer_tap_offsets_;
  i64 plane_lines_ = 1;  ///< of results
};

class PlanesKernel : public HostKernel {
 public:
  PlanesKernel(const Region& region, const Bindings& typical)
      : filters_(region),
        shape_(region),
        epilogue_(region.epilogue, lines_by_places(*region.anchor), typical) {}

  Task bind(const Bindings& sizes) const override {
    return PlanesTask(filters_, shape_.bind(sizes), {epilogue_, sizes}, sizes);
  }

 private:
  PlaneFilters filters_;
  SlidingShape shape_;
  CompiledProgram epilogue_;
};

bool takes(const Node& node) {
  constexpr i64 kShortestLine = 32;
  if (!(node.is(ops::kPool) ? is_small_pool(node) : computes_in_f32(node)) ||
      Window::of(node).strides.back() > simd::kMostPlaneStride) {
    return false;
  }
  const auto is_thin = [](Value value) { return value.dim(1).bounds().high <= simd::kMostPlaneFilters; };
  return (keeps_channels_apart(node) || node.attrs.integer("groups") == 1) && is_thin(node.inputs[0]) &&
         is_thin(node.result()) && node.result().shape().back().bounds().high >= kShortestLine;
}

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return operand == 1 ? any_array(value) : contiguous_along_last(value, axis_range(0, value.rank()));
}

}  // namespace

const Tactic kPlanesTactic{
    .takes = takes,
    .need = need,
    .result_order = [](const Node& node) { return axis_range(0, node.result().rank()); },
    .choose = [](const Region&, const Bindings&) { return choice_of<PlanesKernel>("planes"); },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
