#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "kiln/engine.h"
#include "kiln/error.h"

namespace kiln {

namespace runtime {
class Context;
}

/// Where a context gets its arena, the memory for intermediate values. An arena of its own grows if an input
/// without a range, or a size that depends on data, needs more.
enum class ContextMemory : std::uint8_t {
  OnDemand,    ///< allocated by the first run, and again by any that needs more
  Static,      ///< allocated at once, for every profile
  PerProfile,  ///< allocated whenever a profile is selected, for that one; the context starts on profile 0
  Callers,     ///< from set_arena() alone
};
/// "on_demand", "static", "per_profile" or "callers".
std::string_view name_of(ContextMemory memory);

/// All that changes while an engine runs. It keeps its engine alive. One thread uses it at a time.
///
/// Kernels report an overflow or a bad index as a fault. Every call that waits raises it as an Error, and so
/// does the next enqueue() after one that was not waited for.
class Context {
 public:
  explicit Context(Engine engine, ContextMemory memory = ContextMemory::OnDemand);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  const Engine& engine() const { return engine_; }

  /// Runs on host tensors, converted by Engine::convert_input(), and waits. The outputs are new tensors, in
  /// the engine's order. Replaces whatever the calls below have set.
  std::vector<NamedTensor> run(const Inputs& inputs);

  // Running on device memory. Settings last until they are changed.

  /// Uses the memory in place; it must have the input's type.
  void set_input(std::string_view name, const DeviceTensor& tensor);
  /// Converts `tensor` and copies it to the context's own memory.
  void upload(std::string_view name, const Tensor& tensor);
  /// Has the output written to the start of that memory, which may be larger than it needs. Otherwise it
  /// stays in the context's own.
  void set_output(std::string_view name, const DeviceTensor& tensor);
  /// Asks `allocate` for the output's memory in each run, once the shape is known.
  void set_output_allocator(std::string_view name, std::function<DeviceTensor(const Extents&)> allocate);
  /// Accepts only the shapes of that profile; -1, the default, accepts those of any.
  void select_profile(int profile);
  /// Orders later work on a CUDA stream of the caller's; null is the default stream. Until then the
  /// context has a stream of its own.
  void use_stream(void* stream);

  /// Starts a run. It waits only where the host must see a value, such as a size that depends on data.
  void enqueue();
  void wait();
  /// From now on no call raises a fault. take_fault() gives it instead.
  void defer_faults();
  /// The first fault that the device has reported since the last call. It does not wait.
  std::optional<Error> take_fault();

  /// For the inputs that are set. A size that depends on data is kUnknownExtent until after a run.
  Extents output_shape(std::string_view name);
  /// The same without a run, if the shape follows from those host values of Engine::size_inputs().
  Extents output_shape(std::string_view name, const Inputs& size_inputs);
  /// Where the last run put an output. The context's own memory is valid until the next run.
  DeviceTensor output(std::string_view name);
  /// Waits, and copies an output of the last run to the host.
  Tensor download(std::string_view name);

  /// The memory for intermediate values that the inputs that are set need.
  std::size_t arena_bytes();
  /// Uses the caller's device memory, aligned to 256 bytes, for them. Null takes it back.
  void set_arena(void* address, std::size_t bytes);
  /// All the device memory that the context holds now.
  std::size_t allocated_bytes() const;

  /// As Engine::layers(), at the shapes that are set.
  std::vector<LayerInfo> layers();
  /// The device's seconds for each of `count` back-to-back runs on the inputs that are set.
  /// `enqueue_seconds`, if given, receives the host's time to start each.
  std::vector<double> time(int count, std::vector<double>* enqueue_seconds = nullptr);
  /// Runs once, timing each kernel alone, `repeats` times.
  std::vector<LayerTime> profile(int repeats = 5);

 private:
  /// Catches up with the engine's refits first.
  runtime::Context& current();
  void place_arena();
  int input_index(std::string_view name) const;
  int output_index(std::string_view name) const;

  Engine engine_;
  ContextMemory memory_;
  int profile_;
  bool has_loan_ = false;
  int version_ = -1;  ///< of the engine, as context_ has it
  /// The owners of the callers' memory. They come first, so that the runs end before it is freed.
  std::vector<std::shared_ptr<void>> input_owners_, output_owners_;
  std::unique_ptr<runtime::Context> context_;
};

}  // namespace kiln
