#pragma once

#include <gmock/gmock.h>

#include "compiler/device_memory.h"
#include "lazy_device.h"
#include "support/engines.h"

namespace kiln::test {

/// A fixture for tests that run on the CPU, on the lazy device, and on a GPU if there is one.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    backend_ = GetParam() == "cpu"    ? compiler::open_backend("cpu")
               : GetParam() == "lazy" ? std::make_shared<LazyDevice>()
                                      : gpu();
    if (!backend_) GTEST_SKIP() << "no GPU";
  }

  runtime::EnginePtr engine(std::string_view text, std::vector<Profile> profiles = {}) const {
    return engine_of(parse_with_weights(text), backend_, kUntuned, std::move(profiles));
  }

  /// A copy in device memory that lasts for the test, `shift` bytes past an aligned address.
  void* to_device(const Tensor& tensor, i64 shift = 0) {
    void* address =
        compiler::offset_by(memory_.emplace_back(backend_->allocate(tensor.bytes() + 256)).get(), shift);
    copy(address, tensor.data(), tensor.bytes());
    return address;
  }

  Tensor to_host(const void* address, DType dtype, Extents shape) const {
    Tensor tensor(dtype, std::move(shape));
    copy(tensor.data(), address, tensor.bytes());
    return tensor;
  }

  compiler::BackendPtr backend_;

 private:
  void copy(void* to, const void* from, std::size_t bytes) const {
    const std::unique_ptr<Queue> queue = backend_->new_queue();
    queue->copy(to, from, bytes);
    queue->wait();
  }

  std::vector<std::shared_ptr<void>> memory_;
};

#define KILN_ON_EACH_DEVICE(Suite)                                          \
  using Suite = OnEachDevice;                                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "lazy", "cuda"), \
                           [](const auto& info) { return info.param; })

}  // namespace kiln::test
