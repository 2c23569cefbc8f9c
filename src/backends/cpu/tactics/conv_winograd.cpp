// 3x3 convolution by Winograd's F(4x4, 3x3). A block of squares is transformed, multiplied and transformed
// back while it is in cache.
#include <cstring>

#include "backends/cpu/simd/winograd.h"
#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {
namespace {

constexpr i64 kSide = simd::kWinogradResults;
constexpr i64 kInputSide = simd::kWinogradInputs;
constexpr i64 kPoints = simd::kWinogradPoints;

/// Transformed filters of this many floats stay in the second cache beside a small block of squares. Larger
/// ones are read once for each block, so blocks are larger then.
constexpr i64 kCachedFilters = 160 << 10;
constexpr i64 kSmallBlock = 12;
constexpr i64 kLargeBlock = 54;
constexpr i64 kLeastBlock = 6;
/// A larger input, in floats, comes from memory and is worth fetching ahead.
constexpr i64 kCachedImage = 1 << 20;
/// Keeps the squares of a block from starting at the same place in a page.
constexpr i64 kSkew = 16;

i64 squares_along(const SlidingAxis& axis) { return ceil_div(axis.positions, kSide); }
i64 squares_of(const Sliding& sliding) {
  return sliding.batch * squares_along(sliding.axes[0]) * squares_along(sliding.axes[1]);
}

bool is_cached(const Panels& filters) { return kPoints * filters.size() <= kCachedFilters; }

/// Threads that share out large filters by panels each read only their own.
Panels panels_for(const Region& region) {
  const Extents shape = evaluate(region.operands[1].shape);
  const Panels widest(shape[1], shape[0]);
  if (is_cached(widest)) return widest;
  return {shape[1], shape[0], {.least_count = round_up(widest.count(), thread_count())}};
}

void prefetch_pixels(const f32* first, i64 pitch, i64 channels) {
  constexpr i64 kLineFloats = 16;
  for (i64 pixel = 0; pixel < kSide; ++pixel) {
    for (i64 channel = 0; channel < channels; channel += kLineFloats) {
      __builtin_prefetch(first + pixel * pitch + channel, 0, 2);
    }
  }
}

/// For each panel of `panels`, the matrix of each point.
Tensor transformed_filters(const Panels& panels, const f32* weights, const Extents& strides) {
  Tensor result = allocate_floats(kPoints * panels.size());
  const Extents offsets = tap_offsets({0, 0, 3, 3}, strides);
  const Scratch taps(9 * panels.depth() * panels.width() * sizeof(f32));
  for (i64 panel = 0; panel < panels.count(); ++panel) {
    const Panels part = panels.part({panel, panel + 1});
    const i64 size = part.size();
    Panels(9 * part.depth(), part.columns())
        .pack_taps(taps.floats(), offsets, weights + panel * panels.width() * strides[0],
                   {strides[1], strides[0]});
    simd::transform_filter(result.elements<f32>().data() + kPoints * panels.offset_of(panel),
                           {kInputSide * size, size}, taps.floats(), {3 * size, size}, size);
  }
  return result;
}

class WinogradTask {
 public:
  WinogradTask(Sliding sliding, const Panels& panels, const f32* filters, BoundEpilogue epilogue)
      : sliding_(std::move(sliding)),
        panels_(panels),
        filters_(filters),
        epilogue_(std::move(epilogue)),
        squares_(squares_of(sliding_)),
        cycles_(product_cycles(static_cast<double>(squares_ * kPoints) * static_cast<double>(panels.size()))),
        channel_pitch_(round_up(sliding_.channels, simd::vector_lanes())),
        streams_(sliding_.pixels() * sliding_.channels > kCachedImage) {
    const bool cached = is_cached(panels);
    blocks_ = ceil_div(squares_, cached ? kSmallBlock : kLargeBlock);
    // Threads divide panels rather than blocks only where that saves each from reading all the filters.
    const i64 threads = threads_for(cycles_);
    if (cached || blocks_ > threads) {
      blocks_ = std::min(round_up(blocks_, threads), squares_);
    } else {
      while (blocks_ * panels.count() % threads != 0 && blocks_ * panels.count() < 2 * threads &&
             squares_ / (blocks_ + 1) >= kLeastBlock)
        ++blocks_;
    }
  }

  void operator()(const Call& call) const {
    parallel_for(blocks_ * panels_.count(), cycles_, [&](Range jobs) {
      const i64 most = ceil_div(squares_, blocks_);
      const i64 input_pitch = kPoints * channel_pitch_ + kSkew;
      const i64 sums_pitch = kPoints * panels_.width() + kSkew;
      const Scratch inputs(most * input_pitch * sizeof(f32));
      const Scratch sums(most * sums_pitch * sizeof(f32));
      const f32* input = sliding_.input.floats(call);
      TileWriter writer(epilogue_, call);
      for (i64 job = jobs.begin; job < jobs.end; ++job) {
        const Range squares = share(squares_, blocks_, job / panels_.count());
        const i64 panel = job % panels_.count();
        if (job == jobs.begin || panel == 0) {
          for (i64 i = 0; i < squares.size(); ++i) {
            transform_input(input, squares.begin + i, inputs.floats() + i * input_pitch);
          }
        }
        const Panels part = panels_.part({panel, panel + 1});
        const f32* filters = filters_ + kPoints * panels_.offset_of(panel);
        const Range columns = panels_.columns_of({panel, panel + 1});
        const bool ends_block = panel + 1 == panels_.count() && job + 1 < jobs.end;
        const Range next = ends_block ? share(squares_, blocks_, job / panels_.count() + 1) : Range();
        for (i64 point = 0; point < kPoints; ++point) {
          if (streams_) {
            // Each product hides the fetching of a line of some squares: this block's results, the next's
            // inputs.
            prefetch_results(writer, share(squares.size(), kPoints / kSide, point / kSide) + squares.begin,
                             point % kSide, columns);
            prefetch_inputs(input, share(next.size(), kInputSide, point / kInputSide) + next.begin,
                            point % kInputSide);
          }
          part.multiply({inputs.floats() + point * channel_pitch_, input_pitch}, squares.size(),
                        filters + point * part.size(), {sums.floats() + point * panels_.width(), sums_pitch});
        }
        finish(writer, squares, columns, sums.floats(), sums_pitch);
      }
    });
  }

 private:
  /// A square's image, and its first result.
  struct Corner {
    i64 image, y, x;
  };

  Corner corner_of(i64 square) const {
    const i64 across = squares_along(sliding_.axes[1]);
    const i64 down = squares_along(sliding_.axes[0]);
    return {square / across / down, square / across % down * kSide, square % across * kSide};
  }

  /// The first pixel of a line of a square's results.
  i64 pixel_of(const Corner& corner, i64 line) const {
    return (corner.image * sliding_.axes[0].positions + corner.y + line) * sliding_.axes[1].positions +
           corner.x;
  }

  void prefetch_inputs(const f32* input, Range squares, i64 line) const {
    const SlidingAxis& down = sliding_.axes[0];
    const SlidingAxis& across = sliding_.axes[1];
    for (i64 square = squares.begin; square < squares.end; ++square) {
      const auto [image, y, x] = corner_of(square);
      prefetch_pixels(input + image * sliding_.input.strides[0] + down.source(y, line) * down.input_stride +
                          across.source(x, kInputSide - kSide) * across.input_stride,
                      across.input_stride, sliding_.channels);
    }
  }

  void prefetch_results(const TileWriter& writer, Range squares, i64 line, Range columns) const {
    for (i64 square = squares.begin; square < squares.end; ++square) {
      const simd::Output output =
          writer.output(Range{0, kSide} + pixel_of(corner_of(square), line), columns, nullptr);
      if (output.data) prefetch_pixels(output.data, output.pitch, columns.size());
    }
  }

  void transform_input(const f32* input, i64 square, f32* to) const {
    const SlidingAxis& down = sliding_.axes[0];
    const SlidingAxis& across = sliding_.axes[1];
    const i64 channels = sliding_.channels;
    const Corner corner = corner_of(square);
    const i64 top = corner.y - down.before;
    const i64 left = corner.x - across.before;
    const f32* from = input + corner.image * sliding_.input.strides[0] + top * down.input_stride +
                      left * across.input_stride;
    const simd::Strides points{kInputSide * channel_pitch_, channel_pitch_};
    if (top >= 0 && left >= 0 && top + kInputSide <= down.size && left + kInputSide <= across.size) {
      return simd::transform_input(to, points, from, {down.input_stride, across.input_stride}, channels);
    }
    // At a border, the square is first put together with its zeros, and then transformed in place.
    std::memset(to, 0, kPoints * channel_pitch_ * sizeof(f32));
    const Range columns{std::max<i64>(-left, 0), std::min(kInputSide, across.size - left)};
    for (i64 row = 0; row < kInputSide && columns.size() > 0; ++row) {
      if (!down.is_inside(top + row)) continue;
      simd::copy(to + row * points.row + columns.begin * points.column, {points.column, 1},
                 from + row * down.input_stride + columns.begin * across.input_stride,
                 {across.input_stride, 1}, columns.size(), channels);
    }
    simd::transform_input(to, points, to, points, channels);
  }

  /// Transforms squares back and runs the epilogue, on a few side by side at a time.
  void finish(TileWriter& writer, Range squares, Range columns, const f32* sums, i64 sums_pitch) const {
    constexpr i64 kMostTogether = 6;
    const i64 height = sliding_.axes[0].positions;
    const i64 width = sliding_.axes[1].positions;
    const i64 line_size = kMostTogether * kSide * panels_.width() + kSkew;
    const Scratch tile(kSide * line_size * sizeof(f32));
    while (squares.size() > 0) {
      const Corner corner = corner_of(squares.begin);
      const i64 pixels = std::min(std::min(kMostTogether, squares.size()) * kSide, width - corner.x);
      const auto pixels_of = [&](i64 line) { return Range{0, pixels} + pixel_of(corner, line); };
      simd::Output outputs[kSide];
      const std::span lines(outputs, std::min(kSide, height - corner.y));
      for (i64 line = 0; line < lines.size(); ++line) {
        lines[line] = writer.output(pixels_of(line), columns, tile.floats() + line * line_size);
      }
      for (i64 first = 0; first < pixels; first += kSide, sums += sums_pitch, ++squares.begin) {
        simd::transform_result(lines, first, pixels - first, sums,
                               {kInputSide * panels_.width(), panels_.width()}, columns.size());
      }
      for (i64 line = 0; line < lines.size(); ++line) writer.finish(pixels_of(line), columns, lines[line]);
    }
  }

  Sliding sliding_;
  Panels panels_;
  const f32* filters_;
  BoundEpilogue epilogue_;
  i64 squares_;
  double cycles_;
  i64 channel_pitch_;
  bool streams_;
  i64 blocks_;
};

class WinogradKernel : public HostKernel {
 public:
  WinogradKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        panels_(panels_for(region)),
        filters_(transformed_filters(panels_, weights_of(region, 1), evaluate(array_of(region, 1).strides))),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    unread_buffer_ = unshared_buffer_of(region, 1);
  }

  Task bind(const Bindings& sizes) const override {
    return WinogradTask(shape_.bind(sizes), panels_, filters_.elements<f32>().data(), {epilogue_, sizes});
  }

 private:
  SlidingShape shape_;
  Panels panels_;
  Tensor filters_;
  Epilogue epilogue_;
};

}  // namespace

Choice winograd_conv() { return choice_of<WinogradKernel>("conv winograd"); }

bool winograd_pays(const Region& region, const Bindings& typical) {
  const Sliding sliding = SlidingShape(region).bind(typical);
  const auto fits = [](const SlidingAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (sliding.axes.size() != 2 || !std::ranges::all_of(sliding.axes, fits)) return false;
  // Measured costs, in cycles: of transforming a vector of squares, and of reading a weight from memory.
  constexpr double kTransformCycles = 150;
  constexpr double kWeightCycles = 0.5;
  const Panels panels(sliding.channels, region.operands[1].shape[0].value());
  const auto weights = static_cast<double>(panels.size());
  const auto squares = static_cast<double>(squares_of(sliding));
  const auto vectors =
      static_cast<double>(ceil_div(sliding.channels + panels.padded_columns(), simd::vector_lanes()));
  const Panels grouped(sliding.channels, panels.columns(), {.run = sliding.channels});
  const double direct = 9 * static_cast<double>(grouped.size()) *
                        std::max(product_cycles(static_cast<double>(sliding.pixels())), kWeightCycles);
  const double winograd = kPoints * weights * std::max(product_cycles(squares), kWeightCycles) +
                          squares * vectors * kTransformCycles;
  return winograd < 0.9 * direct;
}

}  // namespace kiln::cpu
