#include "compiler/code_store.h"

#include <algorithm>
#include <set>

#include "base/parallel.h"

namespace kiln::compiler {

void CodeStore::compile(const std::vector<const Candidate*>& candidates, const Phase& parent) {
  const auto cache_key = [](const CodeSource& source) { return "code " + source.key; };
  std::vector<const CodeSource*> missing;
  std::set<std::string_view> seen;
  for (const Candidate* candidate : candidates) {
    for (const CodeSource& source : candidate->sources) {
      if (binaries_.contains(source.key) || failures_.contains(source.key) || !seen.insert(source.key).second)
        continue;
      if (std::optional<std::string> cached = cache_.find(cache_key(source))) {
        binaries_.emplace(source.key, std::move(*cached));
      } else {
        missing.push_back(&source);
      }
    }
  }
  if (missing.empty()) return;

  Phase phase(parent, "compile kernels", std::ssize(missing));
  std::mutex mutex;
  parallel_jobs(std::ssize(missing), [&](i64 job) {
    const CodeSource& source = *missing[job];
    try {
      std::string binary = source.compile();
      cache_.insert(cache_key(source), binary);
      const std::scoped_lock lock(mutex);
      binaries_.emplace(source.key, std::move(binary));
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex);
      failures_.emplace(source.key, error);
    }
    phase.step();
  });
}

bool CodeStore::has(const Candidate& candidate) const {
  return std::ranges::all_of(candidate.sources,
                             [&](const CodeSource& source) { return binaries_.contains(source.key); });
}

void CodeStore::require_compiled(const Candidate& candidate) const {
  for (const CodeSource& source : candidate.sources) {
    if (const auto failure = failures_.find(source.key); failure != failures_.end())
      throw Error(failure->second);
  }
}

}  // namespace kiln::compiler
