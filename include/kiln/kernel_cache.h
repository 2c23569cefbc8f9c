#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace kiln {

namespace builder {
class KernelStore;
}

/// Kernels that were compiled for a device, in a form that users can keep and carry to other machines. With
/// one, an engine that holds no code for the device loads without compiling or timing anything again. It
/// holds GPU code, so trust it as you would a program. Thread-safe.
class KernelCache {
 public:
  KernelCache();

  /// Adds the entries of a serialize()d cache, keeping its own where both have one. Empty bytes add nothing.
  /// Throws Error if they are damaged.
  void merge(std::string_view bytes);
  std::string serialize() const;
  /// The number of compiled kernels.
  std::size_t size() const;
  void clear();

 private:
  friend struct Access;
  std::shared_ptr<builder::KernelStore> store_;
};

}  // namespace kiln
