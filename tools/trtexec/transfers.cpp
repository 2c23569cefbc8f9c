#include "transfers.h"

#include <algorithm>

#include "kiln/file.h"

namespace kiln::trtexec {

Transfers::Transfers(Context& context, const Inputs& inputs) : stream_(context.engine().device()) {
  context.use_stream(stream_.handle());
  for (const PortInfo& input : context.engine().inputs()) {
    const Tensor& given = inputs.at(input.name);
    const Tensor& copy = inputs_[input.name] = pinned(given.dtype(), given.shape());
    std::ranges::copy(as_text(given), static_cast<char*>(copy.data()));
  }
  download(context);  // so that no timed run allocates
}

void Transfers::upload(Context& context) const {
  for (const auto& [name, tensor] : inputs_) context.upload(name, tensor);
}

void Transfers::download(Context& context) {
  for (const PortInfo& port : context.engine().outputs()) {
    const DeviceTensor output = context.output(port.name);
    if (output.bytes() == 0) continue;
    Tensor& host = outputs_[port.name];
    if (!host.data() || host.bytes() < output.bytes()) host = pinned(output.dtype, output.shape);
    stream_.copy(host.data(), output.data, output.bytes());
  }
  context.wait();
}

Tensor Transfers::pinned(DType dtype, const Extents& shape) const {
  const std::size_t bytes = Tensor(dtype, shape, nullptr).bytes();
  return {dtype, shape, stream_.allocate_pinned(std::max<std::size_t>(bytes, 1))};
}

}  // namespace kiln::trtexec
