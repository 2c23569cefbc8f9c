#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/target.h"
#include "kiln/tensor.h"

namespace kiln::cuda {

/// A kernel's code on the device.
struct Function {
  Owned<CUmodule> module;
  CUfunction handle;
};

/// One device, used through its primary context, which the process shares and kiln never releases.
/// Thread-safe.
class Gpu {
 public:
  /// Throws an Error that says what is missing.
  explicit Gpu(int ordinal);

  /// Makes the device's context current while it lives.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) : Scope(gpu.context_) {}
    explicit Scope(CUcontext context) { driver().cuCtxPushCurrent(context); }
    ~Scope() { driver().cuCtxPopCurrent(nullptr); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }

  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// Returns when the copy is complete. Equal tensors of one Gpu object share their memory.
  std::shared_ptr<void> upload(const Tensor& tensor) const;
  /// Loads what compile() gave, unless the code of that key is loaded already. Kernels share an SM only if
  /// they divide its memory alike between shared memory and L1 cache, so those that are to overlap ask for
  /// `most_shared`.
  std::shared_ptr<const Function> load(const std::string& key, const std::string& compiled,
                                       bool most_shared) const;

  /// Shares an object that has to be destroyed in the device's context.
  template <class T>
  std::shared_ptr<T> own(T* object) const {
    return {object, [context = context_](T* dying) {
              const Scope scope(context);
              delete dying;
            }};
  }

 private:
  CUcontext context_ = nullptr;
  std::string name_;
  Target target_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::string, bool>, std::weak_ptr<const Function>> functions_;
  mutable std::map<std::string, std::weak_ptr<void>> uploads_;  ///< by digest
};

}  // namespace kiln::cuda
