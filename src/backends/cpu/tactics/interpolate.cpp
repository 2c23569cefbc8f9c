// Each line of the source that is needed is resized once and kept, and a line of results is a blend of those.
// For a result in planes the kept lines are transposed, which when enlarging is the least there is to turn.
#include "backends/cpu/tactics/interpolate.h"

#include <algorithm>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/blend.h"
#include "backends/cpu/simd/copy.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {
namespace {

constexpr i64 kMostTaps = 4;
constexpr i64 kTallestBand = 16;
constexpr i64 kTileElements = 4096;
constexpr i64 kLineAlignment = 16;
/// The prefetcher follows only so many streams of writes.
constexpr i64 kPlanesTogether = 32;
/// Narrower planes leave the vectors empty, and are better transposed by the epilogue.
constexpr i64 kNarrowestPlane = 24;

/// The tables of one axis, which are dense.
struct TapTable {
  Array indices, weights;
  i64 taps;
};

struct Interpolation {
  Array input;
  Extents from, to;  ///< shapes
  TapTable down, across;
  bool in_planes;

  i64 lines() const { return to[0] * to[2]; }
  i64 channels_together() const { return in_planes ? std::min(to[1], kPlanesTogether) : to[1]; }
};

/// One thread's work on some of the channels. Lines are numbered through the batch.
class LineWorker {
 public:
  LineWorker(const Interpolation& job, Range channels, const Call& call)
      : job_(job),
        call_(call),
        channels_(channels),
        line_floats_(round_up(channels.size() * job.to[3], kLineAlignment)),
        tile_((kTileElements + std::max(job.to[1], job.to[3])) * sizeof(f32)),
        kept_(job.down.taps * line_floats_ * sizeof(f32)),
        offsets_(job.to[3] * job.across.taps * sizeof(i64)) {
    const i64* columns = indices_of(job.across);
    for (i64 i = 0; i < job.to[3] * job.across.taps; ++i)
      column_offsets()[i] = std::clamp<i64>(columns[i], 0, job.from[3] - 1) * job.input.strides[3];
    held_.fill(-1);
  }

  void write_lines(Range lines, TileWriter& writer) {
    const i64 height = job_.to[2];
    const i64 taps = job_.down.taps;
    while (lines.size() > 0) {
      // A band of lines blends the same sources, so in a plane it is written in one go.
      const i64 image = lines.begin / height;
      const Sources sources = sources_of(lines.begin);
      Range band{lines.begin, lines.begin + 1};
      while (band.end < lines.end && band.size() < kTallestBand && sources_of(band.end) == sources)
        ++band.end;
      lines.begin = band.end;

      std::array<i64, kTallestBand * kMostTaps> offsets{};
      for (i64 i = 0; i < band.size() * taps; ++i)
        offsets[i] = i < taps ? slot_with(sources[i], sources) * line_floats_ : offsets[i - taps];
      simd::Blend blend{.data = kept_.floats(),
                        .pitch = job_.in_planes ? 0 : channels_.size(),
                        .offsets = offsets.data(),
                        .weights = job_.down.weights.floats(call_) + (band.begin - image * height) * taps,
                        .table_pitch = job_.in_planes ? taps : 0,
                        .taps = taps};
      const Range pixels{0, job_.to[3]};
      if (job_.in_planes) {
        for (i64 channel = channels_.begin; channel < channels_.end; ++channel, blend.data += pixels.size())
          write(blend, band + (image * (job_.to[1] - 1) + channel) * height, pixels, writer);
      } else {
        for (i64 line = band.begin; line < band.end; ++line, blend.weights += taps)
          write(blend, pixels + line * pixels.size(), channels_, writer);
      }
    }
  }

 private:
  /// Lines of the source. Two taps are repeated to make four.
  using Sources = std::array<i64, kMostTaps>;

  const i64* indices_of(const TapTable& table) const {
    return static_cast<const i64*>(call_.buffers[table.indices.buffer]) + table.indices.offset;
  }
  i64* column_offsets() const { return reinterpret_cast<i64*>(offsets_.data()); }

  Sources sources_of(i64 line) const {
    const i64* rows = indices_of(job_.down) + line % job_.to[2] * job_.down.taps;
    Sources sources;
    for (i64 tap = 0; tap < kMostTaps; ++tap) {
      sources[tap] =
          line / job_.to[2] * job_.from[2] + std::clamp<i64>(rows[tap % job_.down.taps], 0, job_.from[2] - 1);
    }
    return sources;
  }

  void write(const simd::Blend& blend, Range all_rows, Range columns, TileWriter& writer) const {
    for_each_piece(all_rows, ceil_div(kTileElements, columns.size()), [&](Range rows) {
      const simd::Output output = writer.output(rows, columns, tile_.floats());
      simd::blend_rows(blend.from(rows.begin - all_rows.begin), rows.size(), columns.size(), output);
      writer.finish(rows, columns, output);
    });
  }

  /// If no slot holds that source line, it replaces one that is not `needed`.
  i64 slot_with(i64 source, const Sources& needed) {
    const std::span held = std::span(held_).first(job_.down.taps);
    if (const auto found = std::ranges::find(held, source); found != held.end()) return found - held.begin();
    const auto free = std::ranges::find_if(held, [&](i64 line) { return !std::ranges::count(needed, line); });
    *free = source;
    resize_line(source, kept_.floats() + (free - held.begin()) * line_floats_);
    return free - held.begin();
  }

  void resize_line(i64 source, f32* line) const {
    const i64 channels = channels_.size();
    const i64 width = job_.to[3];
    const simd::Blend blend{.data = job_.input.floats(call_) + source / job_.from[2] * job_.input.strides[0] +
                                    source % job_.from[2] * job_.input.strides[2] + channels_.begin,
                            .pitch = 0,
                            .offsets = column_offsets(),
                            .weights = job_.across.weights.floats(call_),
                            .table_pitch = job_.across.taps,
                            .taps = job_.across.taps};
    for_each_piece({0, width}, ceil_div(kTileElements, channels), [&](Range piece) {
      f32* const place = job_.in_planes ? tile_.floats() : line + piece.begin * channels;
      simd::blend_rows(blend.from(piece.begin), piece.size(), channels, {place, channels});
      if (job_.in_planes)
        simd::copy(line + piece.begin, {width, 1}, place, {1, channels}, channels, piece.size());
    });
  }

  const Interpolation& job_;
  const Call& call_;
  Range channels_;
  i64 line_floats_;
  Scratch tile_, kept_, offsets_;
  Sources held_;  ///< the source line in each slot of kept_
};

void interpolate(const Interpolation& job, const BoundEpilogue& epilogue, const Call& call) {
  if (std::ranges::count(job.to, 0)) return;
  if (std::ranges::count(job.from, 0)) return call.report(Fault::BadIndex);
  parallel_for(job.lines(), 2 * epilogue.cycles(), [&](Range lines) {
    TileWriter writer(epilogue, call);
    for_each_piece({0, job.to[1]}, job.channels_together(),
                   [&](Range channels) { LineWorker(job, channels, call).write_lines(lines, writer); });
  });
}

class InterpolateKernel : public HostKernel {
 public:
  InterpolateKernel(const Region& region, const Bindings& typical)
      : in_planes_(region.epilogue.memory_order(typical).back() == 3 &&
                   region.epilogue.shape[3].evaluate(typical) >= kNarrowestPlane),
        result_shape_(region.epilogue.shape),
        epilogue_(region.epilogue, in_planes_ ? MatrixAxes{{0, 1, 2}, {3}} : pixels_by_channels(region),
                  typical) {
    for (int i = 0; i < region.operands.size(); ++i) {
      operands_.push_back(array_of(region, i));
      shapes_.push_back(region.operands[i].shape);
    }
  }

  Task bind(const Bindings& sizes) const override {
    const auto table = [&](int first) {
      return TapTable{{operands_[first], sizes}, {operands_[first + 1], sizes}, shapes_[first][1].value()};
    };
    const Interpolation job{.input = {operands_[0], sizes},
                            .from = evaluate(shapes_[0], sizes),
                            .to = evaluate(result_shape_, sizes),
                            .down = table(1),
                            .across = table(3),
                            .in_planes = in_planes_};
    return [job, epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      interpolate(job, epilogue, call);
    };
  }

 private:
  bool in_planes_;
  Shape result_shape_;
  Epilogue epilogue_;
  std::vector<Strided> operands_;
  std::vector<Shape> shapes_;
};

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return operand == 0 ? contiguous_along_last(value, channels_last(node))
                      : OperandNeed::dense(value.shape(), {0, 1});
}

}  // namespace

const Tactic kInterpolateTactic{
    .need = need,
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<InterpolateKernel>("interpolate"); },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
