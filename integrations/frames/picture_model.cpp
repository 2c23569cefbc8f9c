#include "frames/picture_model.h"

#include "common/messages.h"

namespace kiln::frames {

PortInfo picture_input(const std::vector<PortInfo>& inputs, const std::vector<PortInfo>& outputs) {
  if (inputs.size() != 1 || outputs.size() != 1)
    tools::fail("the model must have one input and one output, not {} and {}", inputs.size(), outputs.size());
  const PortInfo& port = inputs[0];
  if (port.shape.size() != 4 || port.shape[0] > 1)
    tools::fail("the model's input must be [1, channels, height, width], not {}", shape_text(port.shape));
  return port;
}

Size size_for(const PortInfo& port, Size wanted) {
  return {port.shape[3] == kUnknownExtent ? wanted.width : port.shape[3],
          port.shape[2] == kUnknownExtent ? wanted.height : port.shape[2]};
}

Size scale_of(const Extents& output, Size tile) {
  if (output.size() != 4 || output[0] != 1 || output[2] < 1 || output[3] < 1 ||
      output[2] % tile.height != 0 || output[3] % tile.width != 0) {
    tools::fail(
        "the model turns a picture of {}x{} into {}, which is not one picture of a whole multiple of that",
        tile.width, tile.height, shape_text(output));
  }
  return {output[3] / tile.width, output[2] / tile.height};
}

}  // namespace kiln::frames
