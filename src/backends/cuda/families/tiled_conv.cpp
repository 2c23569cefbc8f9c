#include "backends/cuda/families/tiled_conv.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/products/packing.h"
#include "base/dispatch.h"
#include "ir/ops.h"

namespace kiln::cuda {

bool multiplies_floats(const Node& conv, const Target& target) {
  return bits_of(conv.inputs[0].dtype()) >= 16 && runs_on_tensor_cores(conv, target);
}

std::optional<TiledConv> TiledConv::of(const Node& conv, const Target& target) {
  const Value w = conv.inputs[1];
  const Window window = Window::of(conv);
  if (!runs_on_tensor_cores(conv, target) || window.strides != Extents{1, 1} ||
      conv.attrs.integer("groups") != 1 || !is_static(w.shape()) || w.size() == 0) {
    return std::nullopt;
  }
  const Extents filter = evaluate(w.shape());
  return TiledConv{&conv,     conv.inputs[0].dtype(), filter[1],          filter[0], filter[2],
                   filter[3], window.dilations[0],    window.dilations[1]};
}

Dim TiledConv::tile_count(i64 tile_height, i64 tile_width) const {
  const Value y = node->result();
  return y.dim(0) * ceil_div(y.dim(2), tile_height) * ceil_div(y.dim(3), tile_width);
}

Dim TiledConv::coordinates_fit() const {
  const Value x = node->inputs[0];
  const Dim most_tiles = tile_count(4, 8) * ceil_div(outputs, 8);
  return is_less(most_tiles, kMaxNarrowIndex / 2) * is_less(max(x.dim(2), x.dim(3)), kMaxNarrowIndex);
}

Argument TiledConv::tiles(i64 tile_height, i64 tile_width, i64 channel_blocks) const {
  const Value x = node->inputs[0];
  const Value y = node->result();
  const Shape& before = node->attrs.dims("before");
  return arg::structure({arg::int32(tile_count(tile_height, tile_width) * channel_blocks),
                         arg::divisor(ceil_div(y.dim(3), tile_width)),
                         arg::divisor(ceil_div(y.dim(2), tile_height)), arg::int32(y.dim(2)),
                         arg::int32(y.dim(3)), arg::int32(x.dim(2)), arg::int32(x.dim(3)),
                         arg::int32(before[0]), arg::int32(before[1])});
}

std::vector<Setting> TiledConv::settings(const Region& region) const {
  const Program& input = region.operands[0];
  return {{"Element", dtype},
          {"Filter", node->inputs[1].dtype()},
          {"kInputChannels", inputs},
          {"kOutputChannels", outputs},
          {"kTapColumns", tap_columns},
          {"kRowDilation", row_dilation},
          {"kColumnDilation", column_dilation},
          {"kReadsAlongChannels", reads_along_channels(region)},
          {"kChecksInput", is_half(dtype) && input.code[input.result].narrowed}};
}

double seconds_per_pixel(const Target& target, DType dtype, i64 channels_moved, i64 multiply_adds) {
  constexpr double kShareOfPeak = 0.75;
  const auto bytes = static_cast<double>(bytes_of(dtype));
  return std::max(static_cast<double>(channels_moved) * bytes / target.bytes_per_second,
                  static_cast<double>(multiply_adds) * bytes / (kShareOfPeak * target.narrow_flops));
}

Layout pixel_layout(const Node& conv, int operand) {
  return {channels_last(conv), kBufferAlignment / static_cast<i64>(bytes_of(conv.inputs[operand].dtype()))};
}

bool are_aligned_pixels(const Strided& array, const Type& type) {
  return has_aligned_lines(array, type.shape, 1, type.dtype) && !repeats_elements(array, type.shape);
}

std::optional<Strided> aligned_pixels(const Region& region) {
  const std::optional<Strided> array = region.operands[0].as_array();
  return array && are_aligned_pixels(*array, region.anchor->inputs[0].type()) ? array : std::nullopt;
}

bool reads_along_channels(const Region& region) {
  const Program& input = region.operands[0];
  const std::vector<bool> varies = input.varies_along(3);
  for (std::size_t i = 0; i < varies.size(); ++i) {
    const Instruction& load = input.code[i];
    if (!varies[i] || load.kind != Instruction::Kind::Load || !load.expression.uses(input.index[1])) continue;
    return !(load.expression - input.index[1]).uses(input.index[1]);
  }
  return false;
}

ProgramCode print_channel_vectors(const Program& program, const Region& region, i64 width) {
  constexpr i64 kLargestChannelCount = 512;  // channels are template arguments anyway
  CodeOptions options{.axis = 1, .width = static_cast<int>(width), .largest_literal = kLargestChannelCount};
  ProgramCode code = print_program(program, region, options);
  // An 8K picture of 64 channels is past 32-bit indices, and wider ones cost little beside the products.
  options.wide = code.guard != 1;
  return options.wide ? print_program(program, region, options) : code;
}

bool FilterReader::can_read(const Region& region) {
  const std::optional<Strided> array = region.operands[1].as_array();
  return array && region.buffers[array->buffer].is_constant() && array->offset.is_static() &&
         is_static(array->strides);
}

FilterReader::FilterReader(const Region& region) : shape_(evaluate(region.operands[1].shape)) {
  const Strided array = region.operands[1].as_array().value();
  elements_ = region.buffers[array.buffer].constant;
  offset_ = array.offset.value();
  strides_ = evaluate(array.strides);
}

void FilterReader::copy(std::byte* to, i64 output, i64 tap_row, i64 tap_column, i64 first_byte,
                        i64 count) const {
  if (output >= shape_[0] || tap_row < 0 || tap_row >= shape_[2]) return;
  const i64 tap = offset_ + output * strides_[0] + tap_row * strides_[2] + tap_column * strides_[3];
  const auto copy_channels = [&]<class Bits>(Bits* destination) {
    const i64 first = first_byte / i64{sizeof(Bits)};
    const i64 end = std::min<i64>(first + count / i64{sizeof(Bits)}, shape_[1]);
    for (i64 channel = first; channel < end; ++channel) {
      const Bits bits = elements_.elements<Bits>()[tap + channel * strides_[1]];
      destination[channel - first] = sizeof(Bits) == 4 ? rounded_to_tf32(bits) : bits;
    }
  };
  if (elements_.dtype() == DType::F32) {
    copy_channels(reinterpret_cast<u32*>(to));
  } else if (is_half(elements_.dtype())) {
    copy_channels(reinterpret_cast<u16*>(to));
  } else {
    copy_channels(reinterpret_cast<u8*>(to));
  }
}

}  // namespace kiln::cuda
