// How the elements of an input or output lie in the caller's memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kiln/tensor.h"

namespace kiln {

/// C is the channel axis, which comes before the last two axes (HW) or three (DHW). ChwN splits it into
/// blocks of N that lie last; Hwc moves it last, and HwcN also pads it to a multiple of N.
enum class IoFormat : std::uint8_t {
  Linear,
  Chw2,
  Chw4,
  Chw16,
  Chw32,
  Cdhw32,
  Hwc,
  Hwc8,
  Hwc16,
  Dhwc,
  Dhwc8,
};

/// "linear", "chw2", "hwc8" and so on.
std::string_view name_of(IoFormat format);
/// Throws Error for any other name.
IoFormat parse_io_format(std::string_view name);

/// The format of one port. An engine's ports have the stored shape: a chw4 port of the model's [n, 6, h, w]
/// is a dense [n, 2, h, w, 4]. Padding is ignored in inputs, and zero in outputs.
struct PortFormat {
  IoFormat format = IoFormat::Linear;
  std::int64_t channels = 0;  ///< without padding

  /// The number of axes after the model's channel axis.
  int spatial_axes() const;
  /// The multiple to which the channels are padded.
  int components() const;
  bool is_blocked() const;
  /// The axis of the model's shape whose elements are packed together, or -1.
  int vectorized_axis(int model_rank) const;
  std::string description() const;

  /// Unknown sizes stay unknown. Both throw Error for a shape that cannot have this format.
  Extents stored_shape(Extents model_shape) const;
  Extents model_shape(Extents stored_shape) const;
  /// Along the model's axes, in packs of components(). Throws Error for a shape with an unknown size.
  Extents strides(const Extents& stored_shape) const;
};

}  // namespace kiln
