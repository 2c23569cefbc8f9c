#include "frames/lane.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::frames {

Lane::Lane(const Chain& chain, const HostShapes& shapes) {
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

  for (const auto& [name, shape] : shapes) {
    device_inputs_.push_back(values.at(name));
    inputs_.push_back(host_side_of(values.at(name)));
  }
  for (const PortInfo& port : chain.back().outputs()) {
    device_outputs_.push_back(values.at(port.name));
    outputs_.push_back(host_side_of(values.at(port.name)));
  }
}

Tensor Lane::host_side_of(const DeviceTensor& tensor) const {
  return {
      tensor.dtype, tensor.shape,
      stream_ ? stream_->allocate_pinned(tensor.bytes()) : std::shared_ptr<void>(tensor.owner, tensor.data)};
}

void Lane::run() {
  for (std::size_t i = 0; stream_ && i < inputs_.size(); ++i)
    stream_->copy(device_inputs_[i].data, inputs_[i].data(), inputs_[i].bytes());
  for (Context& context : contexts_) context.enqueue();
  for (std::size_t i = 0; stream_ && i < outputs_.size(); ++i)
    stream_->copy(outputs_[i].data(), device_outputs_[i].data, outputs_[i].bytes());
  if (stream_) stream_->wait();
  for (Context& context : contexts_) context.wait();  // raises the kernels' faults
}

}  // namespace kiln::frames
