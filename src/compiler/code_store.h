#pragma once

#include <atomic>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "compiler/backend.h"
#include "compiler/disk_cache.h"

namespace kiln::compiler {

/// The compiled code of one build. Each source is compiled at most once. One thread uses it.
class CodeStore {
 public:
  CodeStore(Binaries known, const DiskCache& cache) : binaries_(std::move(known)), cache_(cache) {}

  /// Fetches from the cache whatever some candidates lack, and compiles the rest in the background, in their
  /// order. So the first can be timed while the last are still being compiled. The candidates must outlive
  /// it.
  class Compilation {
   public:
    Compilation(CodeStore& store, const std::vector<const Candidate*>& candidates);
    /// Leaves undone what has not begun.
    ~Compilation() { abandoned_ = true; }
    Compilation(const Compilation&) = delete;
    Compilation& operator=(const Compilation&) = delete;

    /// Waits until the store has the code, or the failures, of these.
    void finish(const std::vector<const Candidate*>& candidates);

   private:
    CodeStore& store_;
    std::vector<std::packaged_task<std::string()>> tasks_;
    std::map<std::string, std::future<std::string>> results_;
    std::atomic<bool> abandoned_ = false;
    std::future<void> workers_;  ///< last, since its destructor waits for them
  };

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
