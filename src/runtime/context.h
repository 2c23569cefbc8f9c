#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace kiln::runtime {

class Execution;

/// Gives device memory for an output once its shape is known.
using OutputAllocator = std::function<void*(std::size_t bytes, const Extents& shape)>;

/// All that changes while an engine runs. One thread uses it at a time.
///
/// Kernels report an overflow or a bad index as a fault. Every call that waits raises it as an Error, and so
/// does the next enqueue() after one that was not waited for.
class Context {
 public:
  explicit Context(EnginePtr engine);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Engine& engine() const { return *engine_; }

  /// Goes on with an engine that has the same ports and other weights. The settings stay.
  void follow(EnginePtr engine);

  /// Runs on host tensors and waits. The outputs are new tensors, in the engine's order. Forgets the
  /// addresses and allocators that the calls below have set.
  std::vector<NamedTensor> run(const NamedTensors& inputs);

  // Running on device memory, which for the CPU is host memory. Ports go by position, and settings last until
  // they are changed. Addresses need only be aligned to an element.

  void set_input_shape(int input, const Extents& shape);
  void set_input_address(int input, const void* address);
  /// Sets both, to a copy of `value` in the context's own memory.
  void upload(int input, const Tensor& value);
  /// Without an address or an allocator an output stays in the context's own memory. `capacity` is in bytes.
  void set_output_address(int output, void* address, std::size_t capacity = -1);
  void set_output_allocator(int output, OutputAllocator allocator);
  /// Accepts only the shapes of that profile; -1, the default, accepts those of any.
  void select_profile(int profile);
  /// Orders later work on a CUDA stream of the caller's.
  void use_stream(void* stream);

  /// Starts a run. It waits only where the host must see a value, such as a size that depends on data.
  void enqueue();
  void wait();
  /// From now on only take_fault() gives faults.
  void defer_faults();
  std::optional<Error> take_fault();

  /// For the input shapes that are set. A size that depends on data is kUnknownExtent until after a run.
  Extents output_shape(int output);
  /// For the input shapes that are set, and those values of the inputs that decide sizes.
  Extents output_shape(int output, const NamedTensors& size_inputs);
  /// Where the last run put an output.
  void* output_address(int output) const;
  /// Waits, and copies an output of the last run to the host.
  Tensor download(int output);

  // Memory for intermediate values.

  /// What the input shapes that are set need, leaving out whatever comes after a data-dependent size or
  /// branch.
  std::size_t arena_bytes();
  /// Uses the caller's device memory, aligned to 256 bytes, in place of its own. Null allows no such memory
  /// at all.
  void set_arena(void* address, std::size_t bytes);
  /// Uses the context's own memory, of which it allocates exactly this much now. It grows if a run needs
  /// more.
  void own_arena(std::size_t bytes);
  /// All the device memory that the context holds now.
  std::size_t allocated_bytes() const;

  // Measuring, on the inputs that are set.

  /// As Engine::layers(), at those shapes.
  std::vector<LayerInfo> layers();
  /// The device's seconds for each of `count` back-to-back runs.
  /// `enqueue_seconds`, if given, receives the host's time to start each.
  std::vector<double> time(int count, std::vector<double>* enqueue_seconds = nullptr);
  /// Runs once, timing each kernel alone, `repeats` times. A kernel in a loop has the sum over its trips.
  std::vector<LayerTime> profile(int repeats = 5);

 private:
  Execution& execution() const;
  std::vector<NamedTensor> run_specialized(const NamedTensors& inputs);

  EnginePtr engine_;
  std::unique_ptr<Execution> execution_;
  /// For a deferred network instead: contexts of the engines that have stood in for it, the latest first.
  std::vector<std::unique_ptr<Context>> variants_;
};

}  // namespace kiln::runtime
