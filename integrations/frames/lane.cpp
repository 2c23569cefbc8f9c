#include "frames/lane.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::frames {
namespace {

// After a branch or a loop, the memory that a run needs is known only while it runs.
bool has_known_arena(const Engine& engine) {
  return std::ranges::none_of(engine.layers(), [](const LayerInfo& layer) { return layer.tactic.empty(); });
}

}  // namespace

Lane::Lane(const Chain& chain, const HostShapes& shapes, Arena& arena) : arena_(arena) {
  const Device& device = chain.front().device();
  if (device.is_gpu()) stream_.emplace(device);

  std::map<std::string, DeviceTensor> values;
  for (const Engine& engine : chain) {
    Context& context = contexts_.emplace_back(engine);
    if (stream_) context.use_stream(stream_->handle());
    for (const PortInfo& port : engine.inputs()) {
      if (!values.contains(port.name)) {
        const auto given = std::ranges::find(shapes, port.name, &HostShapes::value_type::first);
        if (given == shapes.end()) tools::fail("nothing supplies the model's input '{}'", port.name);
        values[port.name] = device.allocate(port.dtype, given->second);
      }
      context.set_input(port.name, values.at(port.name));
    }
    for (const PortInfo& port : engine.outputs()) {
      if (port.data_dependent) tools::fail("the size of output '{}' depends on the picture", port.name);
      values[port.name] = device.allocate(port.dtype, context.output_shape(port.name));
      context.set_output(port.name, values.at(port.name));
    }
  }
  if (std::ranges::all_of(chain, has_known_arena)) join_arena(device);
  if (stream_ && !arena_.released) arena_.released.emplace(device);
  if (!stream_ && !arena_.thread) arena_.thread.emplace();

  for (const auto& [name, shape] : shapes) {
    device_inputs_.push_back(values.at(name));
    inputs_.push_back(host_side_of(values.at(name)));
  }
  for (const PortInfo& port : chain.back().outputs()) {
    device_outputs_.push_back(values.at(port.name));
    outputs_.push_back(host_side_of(values.at(port.name)));
  }
}

void Lane::join_arena(const Device& device) {
  std::size_t bytes = 0;
  for (Context& context : contexts_) bytes = std::max(bytes, context.arena_bytes());
  if (bytes == 0) return;
  if (!arena_.memory.owner) arena_.memory = device.allocate(DType::U8, {static_cast<std::int64_t>(bytes)});
  for (Context& context : contexts_) context.set_arena(arena_.memory.data, bytes);
}

Tensor Lane::host_side_of(const DeviceTensor& tensor) const {
  return {
      tensor.dtype, tensor.shape,
      stream_ ? stream_->allocate_pinned(tensor.bytes()) : std::shared_ptr<void>(tensor.owner, tensor.data)};
}

void Lane::run() {
  if (stream_) {
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      stream_->copy(device_inputs_[i].data, inputs_[i].data(), inputs_[i].bytes());
    enqueue_in_turn();
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      stream_->copy(outputs_[i].data(), device_outputs_[i].data, outputs_[i].bytes());
    stream_->wait();
  } else {
    const std::scoped_lock turn(arena_.turn);
    arena_.thread->run([this] { std::ranges::for_each(contexts_, &Context::enqueue); });
  }
  for (Context& context : contexts_) context.wait();  // raises the kernels' faults
}

void Lane::enqueue_in_turn() {
  const std::scoped_lock turn(arena_.turn);
  stream_->follow(*arena_.released);
  try {
    std::ranges::for_each(contexts_, &Context::enqueue);
  } catch (...) {
    stream_->wait();  // what did start must have left the arena
    throw;
  }
  stream_->record(*arena_.released);
}

}  // namespace kiln::frames
