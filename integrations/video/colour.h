// The layers on either side of the model, which turn a video's samples into its input, and its output back.
#pragma once

#include "kiln/network.h"
#include "video/format.h"

namespace kiln::video {

/// What a model's input channels hold.
struct Channels {
  bool luma_only = false;
  /// A window around the frame to make, or the two frames on either side of it.
  int frames = 1;
  /// A plane of the time between those two follows them.
  bool time = false;
  /// Then come RIFE's two sampling grids, and their two step sizes.
  bool grids = false;

  /// Throws Error for a count that has no meaning.
  static Channels of(std::int64_t count, bool interpolates);
  std::int64_t count() const { return frames * (luma_only ? 1 : 3) + (time ? 1 : 0) + (grids ? 4 : 0); }
};

/// How far converting subsampled chroma there and back reaches, in pixels.
inline constexpr std::int64_t kChromaReach = 10;

/// What happens to a tile on either side of the model.
struct Conversion {
  Format source, result;
  Channels channels;
  frames::Size tile;
  bool clamps = true;  ///< the model's input and output to 0..1, the range that models are trained on
  DType precision = DType::F32;  ///< that the model is built for

  /// The host's inputs: for each frame its first plane and its other two, and then the time if there is one.
  frames::HostShapes host_shapes() const;

  /// The model between both conversions. Its outputs are the first plane and the other two.
  Network around(Network model) const;

  // For a model that is an engine already. The ports must have their whole shapes.
  Network before(const PortInfo& model_input) const;
  Network after(const PortInfo& model_output) const;
};

}  // namespace kiln::video
