#include "runtime/execution.h"

#include <algorithm>

#include "compiler/size_rules.h"
#include "runtime/host_value.h"
#include "runtime/input_shapes.h"
#include "runtime/nvtx_range.h"
#include "runtime/on_exit.h"

namespace kiln::runtime {

using compiler::is_aligned;

Execution::Execution(const Engine& engine)
    : engine_(engine),
      graph_(engine.graph()),
      workspace_(engine.backend(), engine.plan()),
      runner_(engine.plan().root, workspace_),
      inputs_(graph_.inputs().size()),
      outputs_(graph_.outputs().size()),
      input_addresses_(inputs_.size()) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Shape& shape = graph_.inputs()[i].value.shape();
    if (is_static(shape)) inputs_[i].shape = evaluate(shape);
  }
}

Execution::Execution(const Engine& engine, Execution&& earlier)
    : engine_(engine),
      graph_(engine.graph()),
      workspace_(engine.backend(), engine.plan(), std::move(earlier.workspace_)),
      runner_(engine.plan().root, workspace_),
      inputs_(std::move(earlier.inputs_)),
      outputs_(std::move(earlier.outputs_)),
      input_addresses_(inputs_.size()),
      profile_(earlier.profile_),
      run_count_(earlier.run_count_) {}

std::vector<NamedTensor> Execution::run(const NamedTensors& inputs) {
  std::vector<const Tensor*> given(inputs_.size());
  for (const auto& [name, value] : inputs) given[engine_.input_index(name)] = &value;
  for (int i = 0; i < given.size(); ++i) {
    if (!given[i])
      fail("input '{}' is missing; it takes {}", input_info(i).name, graph_.inputs()[i].value.type());
    require_type(i, *given[i]);
    set_input_shape(i, given[i]->shape());
  }
  input_sizes();

  std::vector<NamedTensor> results(outputs_.size());
  bool finished = false;
  // However the run ends, no use of a tensor's address may outlast it.
  const OnExit forget([&] {
    if (!finished) workspace_.abandon();
    clear_addresses();
  });
  clear_addresses();
  const bool in_place = engine_.device().shares_host_memory;
  for (int i = 0; i < given.size(); ++i) {
    if (in_place) {
      set_input_address(i, given[i]->data());
    } else {
      stage(i, *given[i]);
    }
  }
  for (int i = 0; i < results.size() && in_place; ++i) {
    outputs_[i].allocator = [this, &results, i](std::size_t /*bytes*/, const Extents& shape) {
      return (results[i].tensor = outputs_[i].on_host.take(output_info(i).dtype, shape)).data();
    };
  }
  enqueue();
  for (int i = 0; i < results.size(); ++i) {
    results[i].name = output_info(i).name;
    if (!in_place) results[i].tensor = start_download(i);
  }
  workspace_.wait();
  finished = true;
  return results;
}

void Execution::clear_addresses() {
  for (Input& input : inputs_) input.address = nullptr;
  for (Output& output : outputs_) {
    output.wanted = output.address = nullptr;
    output.allocator = nullptr;
  }
  has_results_ = false;
}

const PortInfo& Execution::input_info(int input) const {
  require(input >= 0 && input < inputs_.size(), "the engine has no input {}: there are {}", input,
          inputs_.size());
  return engine_.inputs()[input];
}

const PortInfo& Execution::output_info(int output) const {
  require(output >= 0 && output < outputs_.size(), "the engine has no output {}: there are {}", output,
          outputs_.size());
  return engine_.outputs()[output];
}

void Execution::require_type(int input, const Tensor& value) const {
  const PortInfo& info = input_info(input);
  require(value.dtype() == info.dtype, "input '{}' takes {}, not {}", info.name, info.dtype, value.dtype());
}

void Execution::set_input_shape(int input, const Extents& shape) {
  input_info(input);
  if (inputs_[input].shape == shape) return;
  inputs_[input].shape = shape;
  input_sizes_.reset();
  has_results_ = false;
}

void Execution::set_input_address(int input, const void* address) {
  input_info(input);
  inputs_[input].address = const_cast<void*>(address);  // no kernel writes to an input
}

void Execution::upload(int input, const Tensor& value) {
  require_type(input, value);
  set_input_shape(input, value.shape());
  stage(input, value);
  workspace_.wait();
}

void Execution::stage(int input, const Tensor& value) {
  const auto bytes = static_cast<i64>(value.bytes());
  inputs_[input].address = nullptr;  // it may be the memory that is about to move
  inputs_[input].address = workspace_.reserve(inputs_[input].own, bytes);
  workspace_.copy(inputs_[input].address, value.data(), bytes);
}

void Execution::set_output(int output, void* address, std::size_t capacity, OutputAllocator allocator) {
  output_info(output);
  outputs_[output].wanted = address;
  outputs_[output].capacity = capacity;
  outputs_[output].allocator = std::move(allocator);
}

void Execution::select_profile(int profile) {
  if (profile == profile_) return;
  if (profile != -1) engine_.profile(profile);
  profile_ = profile;
  input_sizes_.reset();
}

const Bindings& Execution::input_sizes() {
  if (input_sizes_) return *input_sizes_;
  std::vector<Extents> shapes;
  for (int i = 0; i < inputs_.size(); ++i) {
    require(inputs_[i].shape.has_value(), "the shape of input '{}' is not set", input_info(i).name);
    shapes.push_back(*inputs_[i].shape);
  }
  std::span profiles(engine_.contents().profiles);
  if (profile_ >= 0 && !profiles.empty()) profiles = profiles.subspan(profile_, 1);
  Bindings sizes = bind_input_shapes(graph_, shapes, profiles);
  if (engine_.plan().uses_run_count) sizes.set(compiler::run_count_symbol(), run_count_);
  runner_.first_arena_bytes(
      sizes);  // the graph's own checks refuse the shapes before anything is done with them
  for (int i = 0; i < inputs_.size(); ++i) {
    inputs_[i].bytes = static_cast<i64>(Tensor(input_info(i).dtype, std::move(shapes[i]), nullptr).bytes());
  }
  return input_sizes_.emplace(std::move(sizes));
}

void Execution::enqueue() {
  const NvtxRange range(engine_.contents().name);
  workspace_.raise_fault();
  has_results_ = false;
  run_sizes_ = input_sizes();
  if (engine_.plan().uses_run_count) run_sizes_.set(compiler::run_count_symbol(), run_count_++);
  for (int i = 0; i < inputs_.size(); ++i) input_addresses_[i] = aligned_address(i);
  runner_.run(run_sizes_, input_addresses_,
              [this](int output, i64 bytes) { return place_output(output, bytes); });
  for (const Output& output : outputs_) {
    if (output.address != output.written) workspace_.copy(output.address, output.written, output.bytes);
  }
  has_results_ = true;
}

void* Execution::aligned_address(int index) {
  Input& input = inputs_[index];
  if (input.bytes > 0 && !input.address) fail("input '{}' has no address", input_info(index).name);
  if (input.address && input.address == input.own.address() && input.bytes > input.own.capacity()) {
    fail("input '{}' has a larger shape than the tensor that was uploaded for it", input_info(index).name);
  }
  if (input.bytes > 0 && is_aligned(input.address)) return input.address;
  void* copy = workspace_.reserve(input.own, input.bytes);
  workspace_.copy(copy, input.address, input.bytes);
  return copy;
}

void* Execution::place_output(int index, i64 bytes) {
  Output& output = outputs_[index];
  void* wanted = output.wanted;
  if (output.allocator) {
    wanted = output.allocator(bytes, evaluate(graph_.outputs()[index].value.shape(), run_sizes_));
    if (!wanted && bytes > 0)
      fail("the allocator of output '{}' did not give the {} bytes asked for", output_info(index).name,
           bytes);
  } else if (wanted && static_cast<std::size_t>(bytes) > output.capacity) {
    fail("output '{}' needs {} bytes, but its buffer has {}", output_info(index).name, bytes,
         output.capacity);
  }
  output.bytes = bytes;
  if (wanted && bytes > 0 && is_aligned(wanted) && !overlaps_an_input(wanted, bytes)) {
    output.written = wanted;
  } else {
    if (overlaps_an_input(output.own.address(), output.own.capacity())) std::swap(output.own, output.spare);
    output.written = workspace_.reserve(output.own, bytes);
  }
  output.address = wanted ? wanted : output.written;
  return output.written;
}

bool Execution::overlaps_an_input(const void* address, i64 bytes) const {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  return std::ranges::any_of(inputs_, [&](const Input& input) {
    const auto other = reinterpret_cast<std::uintptr_t>(input.address);
    return start < other + input.bytes && other < start + bytes;
  });
}

Extents Execution::output_shape(int output) {
  return output_shape_at(output, has_results_ ? run_sizes_ : input_sizes());
}

Extents Execution::output_shape(int output, const NamedTensors& size_inputs) {
  Bindings sizes = input_sizes();
  bind_known_sizes(graph_, size_inputs, sizes);
  return output_shape_at(output, sizes);
}

Extents Execution::output_shape_at(int output, const Bindings& sizes) const {
  const bool data_dependent = output_info(output).data_dependent;
  Extents shape;
  for (const Dim& size : graph_.outputs()[output].value.shape()) {
    shape.push_back(!data_dependent || compiler::all_bound(size, sizes) ? size.evaluate(sizes)
                                                                        : kUnknownExtent);
  }
  return shape;
}

void* Execution::output_address(int output) const {
  output_info(output);
  return outputs_[output].address;
}

Tensor Execution::start_download(int output) {
  require(has_results_, "output '{}' has not been computed for the input shapes that are set",
          output_info(output).name);
  Tensor result = outputs_[output].on_host.take(output_info(output).dtype, output_shape(output));
  workspace_.copy(result.data(), outputs_[output].address, outputs_[output].bytes);
  return result;
}

Tensor Execution::download(int output) {
  Tensor result = start_download(output);
  workspace_.wait();
  return result;
}

}  // namespace kiln::runtime
