// Between pictures and the tensors that models take and give.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "common/picture.h"
#include "kiln/info.h"

namespace kiln::tools {

struct PictureOptions {
  enum class Fit : std::uint8_t { Exact, Stretch, Letterbox };

  /// The values of black and white, on the way in and out: by default 0 and 1, or 0 and 255 for integers.
  std::optional<std::pair<double, double>> range;
  /// An input then becomes (value - mean) / deviation. One number, or one for each of the tensor's channels.
  std::vector<double> mean, deviation;
  bool bgr = false;
  Fit fit = Fit::Exact;
  bool quiet = false;  ///< the user has been told what the values mean
};

/// `input` has a shape such as NCHW, NHWC, CHW, HWC or HW. Tells the user what the values mean.
Tensor picture_to_tensor(const Picture<float>& picture, const PortInfo& input, const PictureOptions& options);

/// Clamps and rounds.
Picture<std::uint8_t> tensor_to_picture(const Tensor& tensor, const PictureOptions& options);

}  // namespace kiln::tools
