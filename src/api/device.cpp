#include "kiln/device.h"

#include "base/error.h"
#include "compiler/device.h"

namespace kiln {

std::size_t DeviceTensor::bytes() const { return Tensor(dtype, shape, nullptr).bytes(); }

Device::Device(const std::string& request) : Device(compiler::open_backend(request), request) {}

Device::Device(std::shared_ptr<const Backend> backend, const std::string& request)
    : backend_(std::move(backend)) {
  const std::size_t colon = request.find(':');
  if (colon != std::string::npos) index_ = std::stoi(request.substr(colon + 1));
}

std::string Device::name() const { return is_gpu() ? fmt::format("cuda:{}", index_) : "cpu"; }
const std::string& Device::description() const { return backend_->info().name; }
bool Device::is_gpu() const { return !backend_->info().shares_host_memory; }

DeviceTensor Device::allocate(DType dtype, Extents shape) const {
  DeviceTensor tensor{dtype, std::move(shape)};
  const std::shared_ptr<void> memory = backend_->allocate(std::max<std::size_t>(tensor.bytes(), 1));
  tensor.data = memory.get();
  // The memory may outlive every engine, but not its back end.
  tensor.owner = std::make_shared<std::pair<compiler::BackendPtr, std::shared_ptr<void>>>(backend_, memory);
  return tensor;
}

DeviceTensor Device::upload(const Tensor& tensor) const {
  DeviceTensor result = allocate(tensor.dtype(), tensor.shape());
  copy(result.data, tensor.data(), tensor.bytes());
  return result;
}

Tensor Device::download(const DeviceTensor& tensor) const {
  Tensor result(tensor.dtype, tensor.shape);
  copy(result.data(), tensor.data, result.bytes());
  return result;
}

void Device::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  const std::unique_ptr<Queue> queue = backend_->new_queue();
  queue->copy(to, from, bytes);
  queue->wait();
}

}  // namespace kiln
