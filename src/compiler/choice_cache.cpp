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
  const Question question = question_of(contest);
  const auto accept = [&](const std::optional<std::string>& entry) {
    if (!entry) return false;
    int tried = 0;
    std::from_chars(entry->data(), entry->data() + entry->size(), tried);
    const Candidate* winner = contest.find(entry->substr(entry->find(' ') + 1));
    if (!winner || tried < question.tried) return false;
    contest.favour(*winner);
    if (timing_cache_) timing_cache_->insert(question.key, *entry);
    return true;
  };
  if (timing_cache_ && accept(timing_cache_->find(question.key))) return;
  accept(disk_.find("choice " + question.key));
}

void ChoiceCache::record(const Question& question, const Candidate& winner) const {
  const std::string entry = fmt::format("{} {}", question.tried, winner.name);
  if (timing_cache_) timing_cache_->insert(question.key, entry);
  disk_.insert("choice " + question.key, entry);
}

}  // namespace kiln::compiler
