#include "kiln/context.h"

#include <array>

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

std::string_view name_of(ContextMemory memory) {
  return std::array{"on_demand", "static", "per_profile", "callers"}.at(static_cast<std::size_t>(memory));
}

Context::Context(Engine engine, ContextMemory memory)
    : engine_(std::move(engine)), memory_(memory), profile_(memory == ContextMemory::PerProfile ? 0 : -1) {
  if (!Access::state(engine_).description().lacks_weights) current();
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

runtime::Context& Context::current() {
  const EngineState& state = Access::state(engine_);
  const int version = state.version();
  if (version == version_) return *context_;
  if (state.description().lacks_weights)
    throw Error("the engine's weights were left out of it, so it must be refitted first");
  if (context_) {
    context_->follow(state.current());
  } else {
    input_owners_.resize(engine_.inputs().size());
    output_owners_.resize(engine_.outputs().size());
    context_ = std::make_unique<runtime::Context>(state.current());
    if (profile_ >= 0) context_->select_profile(profile_);
    if (memory_ != ContextMemory::OnDemand) place_arena();
  }
  version_ = version;
  return *context_;
}

void Context::place_arena() {
  if (memory_ == ContextMemory::Callers) return context_->set_arena(nullptr, 0);
  std::size_t bytes = 0;
  for (int profile = 0; profile < std::max<int>(engine_.profiles().size(), 1); ++profile) {
    const bool is_selected = profile_ < 0 || profile == profile_;
    if (memory_ == ContextMemory::Static || (memory_ == ContextMemory::PerProfile && is_selected))
      bytes = std::max(bytes, engine_.arena_bytes(profile));
  }
  context_->own_arena(bytes);
}

std::vector<NamedTensor> Context::run(const Inputs& inputs) {
  Inputs converted;
  for (const auto& [name, value] : inputs) converted.emplace(name, engine_.convert_input(name, value));
  return current().run(converted);
}

void Context::set_input(std::string_view name, const DeviceTensor& tensor) {
  const int index = input_index(name);
  require_usable(tensor, engine_.inputs()[index], "input");
  current().set_input_shape(index, tensor.shape);
  current().set_input_address(index, tensor.data);
  input_owners_[index] = tensor.owner;
}

void Context::upload(std::string_view name, const Tensor& tensor) {
  current().upload(input_index(name), engine_.convert_input(name, tensor));
}

void Context::set_output(std::string_view name, const DeviceTensor& tensor) {
  const int index = output_index(name);
  require_usable(tensor, engine_.outputs()[index], "output");
  current().set_output_allocator(index, {});
  current().set_output_address(index, tensor.data, tensor.bytes());
  output_owners_[index] = tensor.owner;
}

void Context::set_output_allocator(std::string_view name,
                                   std::function<DeviceTensor(const Extents&)> allocate) {
  const int index = output_index(name);
  current().set_output_address(index, nullptr);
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
  current().set_output_allocator(index, allocator);
}

void Context::select_profile(int profile) {
  current().select_profile(profile);
  const bool changed = std::exchange(profile_, profile) != profile;
  if (changed && memory_ == ContextMemory::PerProfile && !has_loan_) place_arena();
}

void Context::use_stream(void* stream) {
  // To the runtime, null is the context's own stream. CUDA's other name for its default stream is 1.
  current().use_stream(stream ? stream : reinterpret_cast<void*>(1));
}

void Context::enqueue() { current().enqueue(); }
void Context::wait() { current().wait(); }
void Context::defer_faults() { current().defer_faults(); }
std::optional<Error> Context::take_fault() { return current().take_fault(); }

Extents Context::output_shape(std::string_view name) { return current().output_shape(output_index(name)); }

Extents Context::output_shape(std::string_view name, const Inputs& size_inputs) {
  Inputs converted;
  for (const auto& [input, value] : size_inputs)
    converted.emplace(input, engine_.convert_input(input, value));
  return current().output_shape(output_index(name), converted);
}

DeviceTensor Context::output(std::string_view name) {
  const int index = output_index(name);
  runtime::Context& context = current();
  return {engine_.outputs()[index].dtype, context.output_shape(index), context.output_address(index),
          output_owners_[index]};
}

Tensor Context::download(std::string_view name) { return current().download(output_index(name)); }

std::size_t Context::arena_bytes() { return current().arena_bytes(); }

void Context::set_arena(void* address, std::size_t bytes) {
  runtime::Context& context = current();
  address != nullptr ? context.set_arena(address, bytes) : place_arena();
  has_loan_ = address != nullptr;
}

std::size_t Context::allocated_bytes() const { return context_ ? context_->allocated_bytes() : 0; }

std::vector<LayerInfo> Context::layers() { return current().layers(); }

std::vector<double> Context::time(int count, std::vector<double>* enqueue_seconds) {
  return current().time(count, enqueue_seconds);
}

std::vector<LayerTime> Context::profile(int repeats) { return current().profile(repeats); }

int Context::input_index(std::string_view name) const {
  return position_of(engine_.input(name), engine_.inputs());
}

int Context::output_index(std::string_view name) const {
  return position_of(engine_.output(name), engine_.outputs());
}

}  // namespace kiln
