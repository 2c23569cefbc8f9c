#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "frames/gpu.h"
#include "frames/own_thread.h"
#include "kiln/context.h"

namespace kiln::frames {

/// Engines that run one after another on one device. An input takes the earlier output of its name, which
/// stays on the device. The other inputs come from the host, and the last engine's outputs return to it.
using Chain = std::vector<Engine>;

/// The inputs that come from the host, in order, with their shapes.
using HostShapes = std::vector<std::pair<std::string, Extents>>;

/// The memory for a network's intermediate values, which dwarfs that of its frames. So lanes take turns in
/// it: while one computes, the others copy.
struct Arena {
  DeviceTensor memory;
  std::mutex turn;
  std::optional<GpuEvent> released;  ///< on a GPU
  std::optional<OwnThread> thread;   ///< on the CPU
};

/// All else that one tile in flight needs: contexts, memory for these shapes, and on a GPU a stream.
class Lane {
 public:
  /// Lanes that share an arena must have the same chain and shapes. The first fills it in.
  Lane(const Chain& chain, const HostShapes& shapes, Arena& arena);

  /// Host memory, to fill before run() and to read after it.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }

  void run();

 private:
  void join_arena(const Device& device);
  Tensor host_side_of(const DeviceTensor& tensor) const;
  void enqueue_in_turn();

  Arena& arena_;
  std::optional<GpuStream> stream_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<DeviceTensor> device_inputs_, device_outputs_;
  std::vector<Context> contexts_;  ///< last, so that their runs end before the rest is freed
};

}  // namespace kiln::frames
