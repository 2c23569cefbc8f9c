#include "backends/cuda/device/batch.h"

#include <algorithm>
#include <list>
#include <utility>

namespace kiln::cuda {
namespace {

constexpr std::size_t kMostGraphs = 8;

const LoadedKernel& kernel_of(const Launch& launch) {
  return static_cast<const LoadedKernel&>(*launch.kernel);
}

/// What decides the nodes and edges of a graph.
struct Structure {
  std::vector<u64> kernels;
  std::vector<std::vector<int>> after;
  bool operator==(const Structure&) const = default;
};

class GraphBatch : public Batch {
 public:
  explicit GraphBatch(StreamQueue& queue) : queue_(queue) {}

  void bind(std::span<const Launch> launches, const Bindings& sizes) override {
    const Gpu::Scope scope(queue_.gpu());
    graph_is_current_ = false;
    const bool same_structure = has_structure_of(launches);
    if (!same_structure) take_structure_of(launches);
    const bool rebind_all = !same_structure || sizes_ != sizes;
    std::optional<Bindings> kept =
        std::exchange(sizes_, std::nullopt);  // a failure leaves nothing to rely on
    Surroundings surroundings{queue_.fault_word()};
    for (std::size_t position = launches.size(); position-- > 0;) {
      if (position + 1 < launches.size() && !kernel_of(launches[position + 1]).packed_weights().empty()) {
        surroundings.upcoming_weights = kernel_of(launches[position + 1]).packed_weights();
      }
      const Launch& launch = launches[position];
      Launch& last = launches_[position];
      if (!rebind_all && launch.buffers == last.buffers && launch.workspace == last.workspace &&
          launch.id == last.id) {
        continue;
      }
      bound_[position] =
          std::make_shared<std::vector<BoundCall>>(kernel_of(launch).bind(launch, sizes, surroundings));
      last = launch;
    }
    sizes_ = rebind_all ? sizes : std::move(kept);
  }

  void run() override {
    const Gpu::Scope scope(queue_.gpu());
    if (bound_.size() <= 1 || !queue_.settings().graph || queue_.capturing()) {
      for (const BoundLaunch& calls : bound_) {
        for (const BoundCall& call : *calls) call.enqueue(queue_.stream(), queue_.settings().dependent);
      }
    } else {
      if (!graph_is_current_) bring_graph_to_front();
      graphs_.front().graph->run(queue_.stream());
    }
    queue_.mark_progress();
  }

 private:
  struct KeptGraph {
    std::shared_ptr<const Structure> structure;
    std::shared_ptr<LaunchGraph> graph;
  };

  bool has_structure_of(std::span<const Launch> launches) const {
    const auto serial = [](const Launch& launch) { return kernel_of(launch).serial(); };
    return structure_ && std::ranges::equal(launches, structure_->kernels, {}, serial) &&
           std::ranges::equal(launches, structure_->after, {}, &Launch::after);
  }

  void take_structure_of(std::span<const Launch> launches) {
    Structure structure;
    for (const Launch& launch : launches) {
      structure.kernels.push_back(kernel_of(launch).serial());
      structure.after.push_back(launch.after);
    }
    structure_ = std::make_shared<Structure>(std::move(structure));
    launches_.resize(launches.size());
    bound_.resize(launches.size());
  }

  void bring_graph_to_front() {
    const auto usable = std::ranges::find_if(graphs_, [&](const KeptGraph& kept) {
      return (kept.structure == structure_ || *kept.structure == *structure_) && kept.graph->update(bound_);
    });
    if (usable != graphs_.end()) {
      usable->structure = structure_;
      graphs_.splice(graphs_.begin(), graphs_, usable);
    } else {
      graphs_.push_front(
          {structure_, queue_.gpu().own(new LaunchGraph(bound_, structure_->after, queue_.settings()))});
      if (graphs_.size() > kMostGraphs) graphs_.pop_back();
    }
    graph_is_current_ = true;
  }

  StreamQueue& queue_;
  std::shared_ptr<const Structure> structure_;
  std::optional<Bindings> sizes_;
  std::vector<Launch> launches_;
  std::vector<BoundLaunch> bound_;
  std::list<KeptGraph> graphs_;  ///< the latest used first
  bool graph_is_current_ = false;
};

}  // namespace

std::unique_ptr<Batch> new_graph_batch(StreamQueue& queue) { return std::make_unique<GraphBatch>(queue); }

}  // namespace kiln::cuda
