#pragma once

#include <map>
#include <mutex>

#include "compiler/target_section.h"

namespace kiln::builder {

/// The target sections of any number of engines, joined into one for each target. KernelCache documents the
/// methods.
class KernelStore {
 public:
  /// Gives `section` whatever it lacks of the one for its target.
  void complete(compiler::TargetSection& section) const;
  void add(const compiler::TargetSection& section);

  void merge(std::string_view bytes);
  std::string serialize() const;
  std::size_t size() const;
  void clear();

 private:
  mutable std::mutex mutex_;
  std::map<std::string, compiler::TargetSection> sections_;  ///< by target
};

}  // namespace kiln::builder
