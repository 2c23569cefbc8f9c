// A chain's results are computed line by line, in strips. Each layer keeps the last few lines of its input in
// a ring, and has the layer before it compute those that it lacks.
#include "backends/cpu/tactics/line_chain.h"

#include <utility>

#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/tactics/depthwise.h"
#include "backends/cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

using Kind = ChainLayer::Kind;

/// In floats. The rings of a strip fit the second cache, and a piece of a line the first.
constexpr i64 kMostRingFloats = 96 << 10;
constexpr i64 kPieceFloats = 4096;
/// A multiple of the pixels that the inner loops take at once.
constexpr i64 kPixelsTogether = 24;
constexpr i64 kNarrowestStrip = 20;
/// A thread with fewer lines repeats too many of its neighbours'.
constexpr i64 kFewestLines = 12;
constexpr i64 kLineAlignment = 16;

/// A constant with one value for each channel or for all; empty if there is no such operand.
std::vector<f32> for_each_channel(const Region& region, i64 operand, i64 channels) {
  if (operand < 0) return {};
  std::vector<f32> values(channels);
  const i64 step = region.operands[operand].shape[1] == 1 ? 0 : array_of(region, operand).strides[1].value();
  simd::copy(values.data(), {0, 1}, weights_of(region, operand), {0, step}, 1, channels);
  return values;
}

/// A layer with its weights packed.
struct Layer : ChainLayer {
  Shape input, result;
  i64 input_channels;
  /// The product reads padding as it does any pixel; the other layers skip it.
  bool reads_padding;
  i64 piece_pixels;
  Panels panels;
  Tensor weights;
  std::vector<f32> biases, slope_values;

  Layer(const Region& region, ChainLayer form, const Shape& input_shape)
      : ChainLayer(std::move(form)),
        input(input_shape),
        result(result_shape(input)),
        input_channels(input[1].value()),
        reads_padding(kind == Kind::Dense && !is_pointwise()),
        piece_pixels(round_up(ceil_div(kPieceFloats, channels), kPixelsTogether)),
        biases(for_each_channel(region, bias, channels)),
        slope_values(for_each_channel(region, slopes, channels)) {
    if (kind == Kind::MaxPool) return;
    const f32* source = weights_of(region, filter);
    const Extents shape = evaluate(region.operands[filter].shape);
    const Extents strides = evaluate(array_of(region, filter).strides);
    if (kind == Kind::Depthwise) {
      weights = allocate_floats(taps[0] * taps[1] * channels);
      pack_channel_filter(weights.elements<f32>().data(), source, shape, strides);
      return;
    }
    panels = Panels(taps[0] * taps[1] * input_channels, channels, {.run = input_channels});
    weights = allocate_floats(panels.size());
    panels.pack_taps(weights.elements<f32>().data(), tap_offsets(shape, strides), source,
                     {strides[1], strides[0]});
  }
};

/// A layer at certain sizes.
struct Stage {
  const Layer* layer;
  SlidingAxis down, across;
  /// Otherwise it reads the chain's input where that lies.
  bool has_ring;

  i64 ring_lines() const { return has_ring ? (down.taps - 1) * down.dilation + 1 : 0; }
  /// The columns of the input, padding included, that some columns of results read.
  Range reach(Range results) const {
    if (results.size() <= 0) return {};
    return {across.source(results.begin, 0), across.source(results.end - 1, across.taps - 1) + 1};
  }
};

/// The last lines of a stage's input.
struct Ring {
  Range columns;  ///< those inside the image
  i64 first_column, pitch;
  i64 lines, zeros;  ///< offsets of the first line, and of one that stays zero
  i64 numbers;       ///< the offset of the numbers of the lines that it holds
  i64 table;         ///< that of room for the stage's table of taps
};

/// Where the rings for a strip of results lie in a thread's memory.
struct StripPlan {
  Range results;
  std::vector<Ring> rings;
  i64 floats = 0, integers = 0;

  StripPlan(std::span<const Stage> stages, Range columns) : results(columns), rings(stages.size()) {
    for (std::size_t i = stages.size(); i-- > 0;) {
      const Stage& stage = stages[i];
      const Range reach = stage.reach(columns);
      columns = {std::max<i64>(reach.begin, 0), std::min(reach.end, stage.across.size)};
      const i64 pitch = round_up(reach.size() * stage.layer->input_channels, kLineAlignment) + kLineAlignment;
      const i64 lines = stage.ring_lines();
      rings[i] = {columns, reach.begin, pitch, floats, floats + lines * pitch, integers, integers + lines};
      floats += (lines + (stage.layer->reads_padding ? 1 : 0)) * pitch;
      integers += lines + std::max<i64>(stage.layer->panels.depth(),
                                        stage.down.taps * sizeof(simd::TapLine) / sizeof(i64));
    }
  }
};

/// One thread's work on one strip. Lines are numbered through the batch.
class StripWorker {
 public:
  StripWorker(std::span<const Stage> stages, const StripPlan& plan, const Array& input, const Call& call)
      : stages_(stages),
        plan_(plan),
        input_(input),
        pixels_(input.floats(call)),
        floats_(plan.floats * sizeof(f32)),
        integers_(plan.integers * sizeof(i64)) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const Ring& ring = plan.rings[i];
      std::fill_n(integers() + ring.numbers, stages[i].ring_lines(), -1);
      if (stages[i].layer->reads_padding)
        std::fill(floats_.floats() + ring.lines, floats_.floats() + ring.zeros + ring.pitch, 0);
    }
  }

  void write_lines(Range lines, TileWriter& writer) {
    const Stage& last = stages_.back();
    const Range channels{0, last.layer->channels};
    const Scratch tile(last.layer->piece_pixels * channels.size() * sizeof(f32));
    for (i64 line = lines.begin; line < lines.end; ++line) {
      const View view = look_at(stages_.size() - 1, line);
      for_each_piece(plan_.results, last.layer->piece_pixels, [&](Range piece) {
        const Range rows = piece + line * last.across.positions;
        const simd::Output output = writer.output(rows, channels, tile.floats());
        compute(last, view, piece, output);
        writer.finish(rows, channels, output);
      });
    }
  }

 private:
  /// The input of one line of a stage's results. Its addresses are those of column 0.
  struct View {
    simd::LeftMatrix patches;              ///< of a dense layer
    std::span<const simd::TapLine> lines;  ///< of another
    i64 pixel_pitch, end_column;
  };

  i64* integers() const { return reinterpret_cast<i64*>(integers_.data()); }

  View look_at(std::size_t index, i64 line) {
    const Stage& stage = stages_[index];
    const Layer& layer = *stage.layer;
    const Ring& ring = plan_.rings[index];
    const i64 channels = layer.input_channels;
    const i64 image = line / stage.down.positions;
    const i64 top = stage.down.source(line - image * stage.down.positions, 0);
    View view{.pixel_pitch = stage.has_ring ? channels : input_.strides[3], .end_column = ring.columns.end};
    if (layer.kind == Kind::Dense && !layer.reads_padding) {
      view.patches = {.data = input_line(index, image, top), .streams = !stage.has_ring};
      return view;
    }

    i64* const table = integers() + ring.table;
    auto* const lines = reinterpret_cast<simd::TapLine*>(table);
    const f32* const zeros = floats_.floats() + ring.zeros - ring.first_column * channels;
    std::size_t count = 0;
    for (i64 tap = 0; tap < stage.down.taps; ++tap) {
      const i64 y = top + tap * stage.down.dilation;
      const f32* source = stage.down.is_inside(y) ? input_line(index, image, y) : zeros;
      const i64 taps_before = tap * stage.across.taps;
      if (layer.kind == Kind::Dense) {
        simd::ramp(table + taps_before * channels, source - zeros, stage.across.dilation * channels, 1,
                   stage.across.taps, channels);
      } else if (stage.down.is_inside(y)) {
        lines[count++] = {source, static_cast<const f32*>(layer.weights.data()) + taps_before * channels};
      }
    }
    view.patches = {.data = zeros, .depth_offsets = table};
    view.lines = {lines, count};
    return view;
  }

  const f32* input_line(std::size_t index, i64 image, i64 y) {
    const Stage& stage = stages_[index];
    const Extents& strides = input_.strides;
    const f32* const in_memory = index == 0 ? pixels_ + image * strides[0] + y * strides[2] : nullptr;
    if (!stage.has_ring) return in_memory;

    const Ring& ring = plan_.rings[index];
    const i64 channels = stage.layer->input_channels;
    const i64 line = image * stage.down.size + y;
    const i64 slot = line % stage.ring_lines();
    f32* const place = floats_.floats() + ring.lines + slot * ring.pitch - ring.first_column * channels;
    if (std::exchange(integers()[ring.numbers + slot], line) == line || ring.columns.size() <= 0)
      return place;
    if (index > 0) {
      compute_line(index - 1, line, ring.columns, place);
    } else {
      simd::copy(place + ring.columns.begin * channels, {channels, 1},
                 in_memory + ring.columns.begin * strides[3], {strides[3], strides[1]}, ring.columns.size(),
                 channels);
    }
    return place;
  }

  void compute_line(std::size_t index, i64 line, Range columns, f32* place) {
    const Layer& layer = *stages_[index].layer;
    const View view = look_at(index, line);
    const simd::Output whole{.data = place,
                             .pitch = layer.channels,
                             .bias = layer.biases.empty() ? nullptr : layer.biases.data(),
                             .slopes = layer.slope_values.empty() ? nullptr : layer.slope_values.data(),
                             .low = static_cast<f32>(layer.low),
                             .high = static_cast<f32>(layer.high)};
    // Pieces are only so that a second pass finds them in the first cache.
    for_each_piece(columns, layer.silu ? layer.piece_pixels : columns.size(), [&](Range piece) {
      const simd::Output output = whole.from(piece.begin, 0);
      compute(stages_[index], view, piece, output);
      if (layer.silu)
        simd::silu_loop()(output.data, output.data, nullptr, nullptr, piece.size() * layer.channels);
    });
  }

  static void compute(const Stage& stage, const View& view, Range columns, const simd::Output& output) {
    const Layer& layer = *stage.layer;
    simd::TapWindow window = stage.across.window_from(columns.begin);
    if (layer.kind == Kind::Dense) {
      simd::LeftMatrix patches = view.patches;
      patches.data += window.first * view.pixel_pitch;
      patches.pitch = window.stride * view.pixel_pitch;
      return layer.panels.multiply(patches, columns.size(), static_cast<const f32*>(layer.weights.data()),
                                   output);
    }
    window.size = std::max<i64>(view.end_column, 0);
    simd::combine_taps(
        {.combiner = layer.kind == Kind::MaxPool ? simd::TapCombiner::Max : simd::TapCombiner::WeightedSum,
         .lines = view.lines,
         .window = window,
         .input_pitch = view.pixel_pitch,
         .weights_pitch = layer.channels,
         .pixels = columns.size(),
         .channels = layer.channels},
        output);
  }

  std::span<const Stage> stages_;
  const StripPlan& plan_;
  const Array& input_;
  const f32* pixels_;
  Scratch floats_, integers_;
};

class ChainTask {
 public:
  ChainTask(const std::vector<Layer>& layers, Array input, BoundEpilogue epilogue, const Bindings& sizes)
      : input_(std::move(input)), epilogue_(std::move(epilogue)), cycles_(epilogue_.cycles()) {
    Extents extents = evaluate(layers[0].input, sizes);
    for (const Layer& layer : layers) {
      const Extents from = std::exchange(extents, evaluate(layer.result, sizes));
      const auto axis = [&](int i) {
        return SlidingAxis{from[i + 2],
                           extents[i + 2],
                           layer.taps[i],
                           layer.window.strides[i],
                           layer.window.dilations[i],
                           layer.window.before[i].evaluate(sizes)};
      };
      const bool reads_in_place =
          stages_.empty() && !layer.reads_padding && (input_.strides[1] == 1 || from[1] == 1);
      stages_.push_back({&layer, axis(0), axis(1), !reads_in_place});
      const i64 terms = layer.kind == Kind::Dense ? layer.panels.size()
                                                  : 2 * layer.taps[0] * layer.taps[1] * layer.channels;
      cycles_ += product_cycles(static_cast<double>(extents[0] * extents[2] * extents[3] * terms));
    }
    lines_ = extents[0] * extents[2];

    const i64 width = extents[3];
    const i64 most_strips = std::max<i64>(width / kNarrowestStrip, 1);
    i64 strips =
        std::clamp<i64>(ceil_div(StripPlan(stages_, {0, width}).floats, kMostRingFloats), 1, most_strips);
    while (2 * strips <= most_strips && strips < threads_for(cycles_) &&
           lines_ * strips < kFewestLines * threads_for(cycles_))
      strips *= 2;
    for (i64 strip = 0; strip < strips; ++strip) strips_.emplace_back(stages_, share(width, strips, strip));
  }

  void operator()(const Call& call) const {
    parallel_for(std::ssize(strips_) * lines_, cycles_, [&](Range jobs) {
      TileWriter writer(epilogue_, call);
      for (i64 strip = jobs.begin / lines_; strip * lines_ < jobs.end; ++strip) {
        const Range own = jobs + -strip * lines_;
        StripWorker(stages_, strips_[strip], input_, call)
            .write_lines({std::max<i64>(own.begin, 0), std::min(own.end, lines_)}, writer);
      }
    });
  }

 private:
  Array input_;
  BoundEpilogue epilogue_;
  double cycles_;
  std::vector<Stage> stages_;
  std::vector<StripPlan> strips_;
  i64 lines_;
};

class ChainKernel : public HostKernel {
 public:
  ChainKernel(const Region& region, const Bindings& typical)
      : input_(array_of(region, 0)), epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    for (Shape shape = region.operands[0].shape; ChainLayer& layer : layers_of(*region.anchor))
      shape = layers_.emplace_back(region, std::move(layer), shape).result;
  }

  Task bind(const Bindings& sizes) const override {
    return ChainTask(layers_, {input_, sizes}, {epilogue_, sizes}, sizes);
  }

 private:
  Strided input_;
  Epilogue epilogue_;
  std::vector<Layer> layers_;
};

OperandNeed need(const Node& node, int operand) {
  OperandNeed array = any_array(node.inputs[operand]);
  if (operand == 0) array.order = channels_last(node);
  return array;
}

}  // namespace

const Tactic kLineChainTactic{
    .need = need,
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<ChainKernel>("conv chain"); },
};

}  // namespace kiln::cpu
