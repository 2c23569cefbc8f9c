#include "kiln/context.h"

#include "api/access.h"
#include "base/error.h"
#include "runtime/context.h"

namespace kiln {
namespace {

void require_usable(const DeviceTensor& tensor, const PortInfo& port, std::string_view role) {
  require(tensor.dtype == port.dtype, "{} '{}' has type {}, but the memory given for it holds {}", role,
          port.name, port.dtype, tensor.dtype);
  require(tensor.data != nullptr || tensor.bytes() == 0, "the memory given for {} '{}' has no address", role,
          port.name);
}

int position_of(const PortInfo& port, const std::vector<PortInfo>& ports) {
  return static_cast<int>(&port - ports.data());
}

}  // namespace

Context::Context(Engine engine)
    : engine_(std::move(engine)),
      input_owners_(engine_.inputs().size()),
      output_owners_(engine_.outputs().size()),
      context_(std::make_unique<runtime::Context>(Access::contents(engine_))) {}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<NamedTensor> Context::run(const Inputs& inputs) {
  Inputs converted;
  for (const auto& [name, value] : inputs) converted.emplace(name, engine_.convert_input(name, value));
  return context_->run(converted);
}

void Context::set_input(std::string_view name, const DeviceTensor& tensor) {
  const int index = input_index(name);
  require_usable(tensor, engine_.inputs()[index], "input");
  context_->set_input_shape(index, tensor.shape);
  context_->set_input_address(index, tensor.data);
  input_owners_[index] = tensor.owner;
}

void Context::upload(std::string_view name, const Tensor& tensor) {
  context_->upload(input_index(name), engine_.convert_input(name, tensor));
}

void Context::set_output(std::string_view name, const DeviceTensor& tensor) {
  const int index = output_index(name);
  require_usable(tensor, engine_.outputs()[index], "output");
  context_->set_output_allocator(index, {});
  context_->set_output_address(index, tensor.data, tensor.bytes());
  output_owners_[index] = tensor.owner;
}

void Context::set_output_allocator(std::string_view name,
                                   std::function<DeviceTensor(const Extents&)> allocate) {
  const int index = output_index(name);
  // Both pointers are into storage that stays where it is when the context moves.
  const auto allocator = [allocate = std::move(allocate), port = &engine_.outputs()[index],
                          owner = &output_owners_[index]](std::size_t bytes, const Extents& shape) {
    const DeviceTensor tensor = allocate(shape);
    require_usable(tensor, *port, "output");
    require(tensor.bytes() >= bytes, "output '{}' needs {} bytes, but was given {}", port->name, bytes,
            tensor.bytes());
    *owner = tensor.owner;
    return tensor.data;
  };
  context_->set_output_address(index, nullptr);
  context_->set_output_allocator(index, allocator);
}

void Context::select_profile(int profile) { context_->select_profile(profile); }

void Context::use_stream(void* stream) {
  // To the runtime, null is the context's own stream. CUDA's other name for its default stream is 1.
  context_->use_stream(stream ? stream : reinterpret_cast<void*>(1));
}

void Context::enqueue() { context_->enqueue(); }
void Context::wait() { context_->wait(); }

Extents Context::output_shape(std::string_view name) { return context_->output_shape(output_index(name)); }

Extents Context::output_shape(std::string_view name, const Inputs& size_inputs) {
  Inputs converted;
  for (const auto& [input, value] : size_inputs)
    converted.emplace(input, engine_.convert_input(input, value));
  return context_->output_shape(output_index(name), converted);
}

DeviceTensor Context::output(std::string_view name) {
  const int index = output_index(name);
  return {engine_.outputs()[index].dtype, context_->output_shape(index), context_->output_address(index),
          output_owners_[index]};
}

Tensor Context::download(std::string_view name) { return context_->download(output_index(name)); }

std::size_t Context::arena_bytes() { return context_->arena_bytes(); }
void Context::set_arena(void* address, std::size_t bytes) { context_->set_arena(address, bytes); }
std::size_t Context::allocated_bytes() const { return context_->allocated_bytes(); }

std::vector<double> Context::time(int count, std::vector<double>* enqueue_seconds) {
  return context_->time(count, enqueue_seconds);
}

std::vector<LayerTime> Context::profile(int repeats) { return context_->profile(repeats); }

int Context::input_index(std::string_view name) const {
  return position_of(engine_.input(name), engine_.inputs());
}

int Context::output_index(std::string_view name) const {
  return position_of(engine_.output(name), engine_.outputs());
}

}  // namespace kiln
