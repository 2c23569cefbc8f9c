#pragma once

#include "backends/cuda/device/queue.h"

namespace kiln::cuda {

/// A batch that runs on `queue` as one CUDA graph, or as direct launches while the queue's stream is
/// capturing.
std::unique_ptr<Batch> new_graph_batch(StreamQueue& queue);

}  // namespace kiln::cuda
