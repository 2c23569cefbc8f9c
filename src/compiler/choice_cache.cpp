// An entry is the number of candidates that were tried, a space, and the winner's name.
#include "compiler/choice_cache.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/hash.h"
#include "compiler/size_rules.h"

namespace kiln::compiler {

ChoiceCache::Question ChoiceCache::question_of(const Contest& contest) const {
  std::string text = fmt::format("{} on {}: {}", device_.target, device_.name, contest.region().key());
  for (const Dim& symbol : symbols_of(contest.region())) {
    text += fmt::format(" {:.0f}", 2 * std::log2(symbol.evaluate(contest.sizes())));
  }
  std::vector<const Candidate*> field = contest.ranking();
  std::ranges::sort(field, {}, &Candidate::name);
  for (const Candidate* candidate : field) {
    text += "\n" + candidate->name;
    for (const CodeSource& source : candidate->sources) text += " " + source.key;
  }
  return {digest(text), contest.shortlist_size()};
}

void ChoiceCache::recall(Contest& contest) const {
  recall(question_of(contest), [&](std::string_view name) {
    const Candidate* winner = contest.find(name);
    if (winner) contest.favour(*winner);
    return winner != nullptr;
  });
}

void ChoiceCache::recall(const Question& question,
                         const std::function<bool(std::string_view)>& accept) const {
  const auto offer = [&](const std::optional<std::string>& entry) {
    if (!entry) return false;
    int tried = 0;
    std::from_chars(entry->data(), entry->data() + entry->size(), tried);
    if (tried < question.tried || !accept(entry->substr(entry->find(' ') + 1))) return false;
    if (timing_cache_) timing_cache_->insert(question.key, *entry);
    return true;
  };
  if (timing_cache_ && offer(timing_cache_->find(question.key))) return;
  offer(disk_.find("choice " + question.key));
}

void ChoiceCache::record(const Question& question, std::string_view winner) const {
  const std::string entry = fmt::format("{} {}", question.tried, winner);
  if (timing_cache_) timing_cache_->insert(question.key, entry);
  disk_.insert("choice " + question.key, entry);
}

}  // namespace kiln::compiler
