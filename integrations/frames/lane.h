#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frames/gpu.h"
#include "kiln/context.h"

namespace kiln::frames {

/// Engines that run one after another on one device. An input takes the earlier output of its name, which
/// stays on the device. The other inputs come from the host, and the last engine's outputs return to it.
using Chain = std::vector<Engine>;

/// The inputs that come from the host, in order, with their shapes.
using HostShapes = std::vector<std::pair<std::string, Extents>>;

/// All that one tile in flight needs: contexts, memory for these shapes, and on a GPU a stream.
class Lane {
 public:
  Lane(const Chain& chain, const HostShapes& shapes);

  /// Host memory, to fill before run() and to read after it.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }

  void run();

 private:
  Tensor host_side_of(const DeviceTensor& tensor) const;

  std::optional<GpuStream> stream_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<DeviceTensor> device_inputs_, device_outputs_;
  std::vector<Context> contexts_;  ///< last, so that their runs end before the rest is freed
};

}  // namespace kiln::frames
