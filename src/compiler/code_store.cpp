#include "compiler/code_store.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/parallel.h"
#include "compiler/progress.h"

namespace kiln::compiler {

CodeStore::Compilation::Compilation(CodeStore& store, const std::vector<const Candidate*>& candidates)
    : store_(store) {
  for (const Candidate* candidate : candidates) {
    for (const CodeSource& source : candidate->sources) {
      if (store.binaries_.contains(source.key) || store.failures_.contains(source.key) ||
          results_.contains(source.key))
        continue;
      const std::string cache_key = "code " + source.key;
      if (std::optional<std::string> cached = store.cache_.find(cache_key)) {
        store.binaries_.emplace(source.key, std::move(*cached));
        continue;
      }
      tasks_.emplace_back([&source, cache_key, &cache = store.cache_] {
        std::string binary = source.compile();
        cache.insert(cache_key, binary);
        return binary;
      });
      results_.emplace(source.key, tasks_.back().get_future());
    }
  }
  if (tasks_.empty()) return;
  workers_ = std::async(std::launch::async, [this, query = cancellation_query()] {
    const CancellationScope scope(query);
    const Phase logged(ProgressMonitor(), "compile kernels", std::ssize(tasks_));
    parallel_jobs(std::ssize(tasks_), [&](i64 task) {
      if (!abandoned_) tasks_[task]();
    });
  });
}

void CodeStore::Compilation::finish(const std::vector<const Candidate*>& candidates) {
  for (const Candidate* candidate : candidates) {
    for (const CodeSource& source : candidate->sources) {
      const auto result = results_.extract(source.key);
      if (!result) continue;
      while (result.mapped().wait_for(kCancellationPeriod) == std::future_status::timeout)
        stop_if_cancelled();
      try {
        store_.binaries_.emplace(source.key, result.mapped().get());
      } catch (const Error& error) {
        stop_if_cancelled();  // an interrupted compiler says nothing about the source
        store_.failures_.emplace(source.key, error);
      }
    }
  }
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
