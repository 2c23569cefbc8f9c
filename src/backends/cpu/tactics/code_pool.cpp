// Max pooling of 8-bit codes.
#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/requantize.h"
#include "backends/cpu/tactics/sliding.h"
#include "backends/cpu/tactics/tactic.h"

namespace kiln::cpu {
namespace {

class CodePoolKernel : public HostKernel {
 public:
  CodePoolKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        dtype_(region.anchor->types[0].dtype),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {}

  Task bind(const Bindings& sizes) const override {
    return [this, sliding = shape_.bind(sizes), epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
      const double cycles =
          static_cast<double>(sliding.pixels() * sliding.taps() * (64 + sliding.channels)) / 32;
      parallel_for(sliding.pixels(), cycles + epilogue.cycles(), [&](Range pixels) {
        Executor executor(epilogue, call);
        const Scratch tile(sliding.axes.back().positions * sliding.channels);
        const u8* input = static_cast<const u8*>(call.buffers[sliding.input.buffer]) + sliding.input.offset;
        sliding.for_each_line(pixels, [&](i64 line, Range positions) {
          pool_line(sliding, input, line, positions, tile.data());
          executor.run(positions + line * sliding.axes.back().positions, {0, sliding.channels}, tile.data(),
                       sliding.channels);
        });
      });
    };
  }

 private:
  void pool_line(const Sliding& sliding, const u8* input, i64 line, Range positions, std::byte* out) const {
    const SlidingAxis& last = sliding.axes.back();
    const i64 outer_taps = sliding.taps() / last.taps;
    const Scratch memory((outer_taps + sliding.taps()) * sizeof(u8*));
    const auto** const lines = reinterpret_cast<const u8**>(memory.data());
    const u8** const sources = lines + outer_taps;
    const u8** lines_end = lines;
    for (i64 outer = 0; outer < outer_taps; ++outer) {
      if (const std::optional<i64> source = sliding.source_line(line, outer)) *lines_end++ = input + *source;
    }
    for (i64 position = positions.begin; position < positions.end; ++position, out += sliding.channels) {
      const u8** end = sources;
      for (i64 tap = 0; tap < last.taps; ++tap) {
        const i64 place = last.source(position, tap);
        if (!last.is_inside(place)) continue;
        for (const u8* source : std::span(lines, lines_end)) *end++ = source + place * last.input_stride;
      }
      simd::greatest_codes(out, {sources, end}, sliding.channels, dtype_);
    }
  }

  SlidingShape shape_;
  DType dtype_;
  CompiledProgram epilogue_;
};

/// With few channels, the definition fills its vectors better.
bool takes(const Node& pool) {
  constexpr i64 kLeastChannels = 8;
  const DType dtype = pool.types[0].dtype;
  return (dtype == DType::U8 || dtype == DType::I8) && pool.result().dim(1).bounds().low >= kLeastChannels;
}

}  // namespace

const Tactic kCodePoolTactic{
    .takes = takes,
    .need = [](const Node& node, int) { return contiguous_along_last(node.inputs[0], channels_last(node)); },
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<CodePoolKernel>("pool of codes"); },
};

}  // namespace kiln::cpu
