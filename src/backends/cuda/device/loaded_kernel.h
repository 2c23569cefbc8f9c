#pragma once

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/launch.h"
#include "compiler/backend.h"

namespace kiln::cuda {

/// A call with every size and address known.
struct BoundCall {
  // Of a kernel.
  CUfunction function = nullptr;
  std::array<unsigned, 3> grid{}, cluster{};
  unsigned threads = 0, shared_bytes = 0;
  bool cooperative = false;
  std::vector<std::byte> arguments;
  std::vector<int> argument_offsets;
  // Of a library's work.
  const LibraryCall* library = nullptr;
  std::vector<void*> addresses;
  Bindings sizes;

  bool operator==(const BoundCall&) const = default;

  /// Whether it is a kernel that may start early. In a graph, only such a kernel lets the next do so.
  bool overlaps() const { return !library && !cooperative; }
  /// A kernel launched as `dependent` may start before the one ahead of it has finished.
  void enqueue(CUstream stream, bool dependent) const;
  /// As a node without edges.
  CUgraphNode add_to(CUgraph graph) const;
  /// Gives a graph's node of the same kernel this call's grid and arguments.
  void update(CUgraphExec graph, CUgraphNode node) const;
};

/// What a kernel is told of the batch around it.
struct Surroundings {
  u32* fault_word = nullptr;
  /// In device memory: the next packed weights that a launch will read.
  std::span<const std::byte> upcoming_weights;
};

/// A proposal with its code and its packed weights on the device.
class LoadedKernel : public Kernel {
 public:
  /// `functions` has an entry for each call: null for a library's.
  LoadedKernel(const Gpu& gpu, std::shared_ptr<const Proposal> proposal,
               std::vector<std::shared_ptr<const Function>> functions, const Region& region);

  bool reads(int buffer) const override { return needed_[buffer]; }
  std::vector<std::span<std::byte>> packed() const override { return packed_; }
  /// Unlike the kernel's address, it is never given to another.
  u64 serial() const { return serial_; }
  /// Leaves out calls whose grids are empty.
  std::vector<BoundCall> bind(const Launch& launch, const Bindings& sizes,
                              const Surroundings& surroundings) const;
  /// The first of its packed tensors, in device memory; empty if it has none.
  std::span<const std::byte> packed_weights() const {
    return packed_.empty() ? std::span<std::byte>() : packed_[0];
  }

 private:
  void* resolve(const Address& address, const Launch& launch, const Bindings& sizes) const;
  void write(const Argument::Field& field, const Launch& launch, const Bindings& sizes,
             const Surroundings& surroundings, std::byte* to) const;

  std::shared_ptr<const Proposal> proposal_;
  std::vector<std::shared_ptr<const Function>> functions_;
  std::vector<std::shared_ptr<void>> uploads_;  ///< keep `packed_` alive
  std::vector<std::span<std::byte>> packed_;
  std::vector<bool> needed_;
  u64 serial_;
};

}  // namespace kiln::cuda
