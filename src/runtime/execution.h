#pragma once

#include <optional>
#include <vector>

#include "runtime/context.h"
#include "runtime/graph_runner.h"
#include "runtime/result_pool.h"

namespace kiln::runtime {

/// The ports of a context: what the caller has set, and the memory that stands in where that will not do.
/// Context documents the methods.
class Execution {
 public:
  explicit Execution(const Engine& engine);
  /// Goes on with the settings and the memory of `earlier`, whose engine has the same ports.
  Execution(const Engine& engine, Execution&& earlier);

  std::vector<NamedTensor> run(const NamedTensors& inputs);

  void set_input_shape(int input, const Extents& shape);
  void set_input_address(int input, const void* address);
  void upload(int input, const Tensor& value);
  void set_output(int output, void* address, std::size_t capacity, OutputAllocator allocator);
  void select_profile(int profile);

  void enqueue();

  Extents output_shape(int output);
  Extents output_shape(int output, const NamedTensors& size_inputs);
  void* output_address(int output) const;
  Tensor download(int output);
  const Bindings& input_sizes();
  i64 arena_bytes() { return runner_.first_arena_bytes(input_sizes()); }
  Workspace& workspace() { return workspace_; }

 private:
  struct Input {
    std::optional<Extents> shape;
    void* address = nullptr;
    i64 bytes = 0;  ///< at input_sizes_
    DeviceMemory own;
  };

  struct Output {
    void* wanted = nullptr;
    std::size_t capacity = 0;
    OutputAllocator allocator;
    DeviceMemory own;
    /// For when the caller feeds `own` back in as an input.
    DeviceMemory spare;
    ResultPool on_host;
    // In the last run: where the kernels wrote it, and where it ended up.
    void* written = nullptr;
    void* address = nullptr;
    i64 bytes = 0;
  };

  const PortInfo& input_info(int input) const;
  const PortInfo& output_info(int output) const;
  void require_type(int input, const Tensor& value) const;
  Extents output_shape_at(int output, const Bindings& sizes) const;
  void stage(int input, const Tensor& value);
  void* aligned_address(int input);
  void* place_output(int output, i64 bytes);
  bool overlaps_an_input(const void* address, i64 bytes) const;
  Tensor start_download(int output);
  void clear_addresses();

  const Engine& engine_;
  const Graph& graph_;
  Workspace workspace_;
  GraphRunner runner_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<void*> input_addresses_;  ///< as the kernels see them
  int profile_ = -1;

  std::optional<Bindings> input_sizes_;  ///< none after a shape has changed
  Bindings run_sizes_;                   ///< with those that the last run defined
  bool has_results_ = false;             ///< of a run at input_sizes_
  i64 run_count_ = 0;
};

}  // namespace kiln::runtime
