#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/backend.h"
#include "compiler/disk_cache.h"
#include "compiler/progress.h"

namespace kiln::compiler {

/// The compiled code of one build. Each source is compiled at most once.
class CodeStore {
 public:
  CodeStore(Binaries known, const DiskCache& cache) : binaries_(std::move(known)), cache_(cache) {}

  /// Fetches from the cache, or compiles on all cores, whatever the candidates lack.
  void compile(const std::vector<const Candidate*>& candidates, const Phase& parent);

  bool has(const Candidate& candidate) const;
  /// Throws the compiler's Error if one of the candidate's sources failed to compile.
  void require_compiled(const Candidate& candidate) const;
  const Binaries& binaries() const { return binaries_; }

 private:
  Binaries binaries_;
  std::map<std::string, Error> failures_;
  const DiskCache& cache_;
};

}  // namespace kiln::compiler
