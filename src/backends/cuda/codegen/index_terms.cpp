#include "backends/cuda/codegen/index_terms.h"

#include <algorithm>

namespace kiln::cuda {
namespace {

bool varies_on_device(const Atom& atom) {
  return atom.is_symbol() ? atom.name.starts_with('#')
                          : cuda::varies_on_device(atom.a) || cuda::varies_on_device(atom.b);
}

/// The term's form, with nothing of what the host knows but its degree.
std::string outline(const IndexTerm& term) {
  std::string text;
  for (const Dim& factor : term.factors) {
    const Atom& atom = *factor.as_atom();
    text += atom.is_symbol() ? atom.name : fmt::format("({}", static_cast<int>(atom.kind));
    for (const Dim& operand : {atom.a, atom.b}) {
      if (atom.is_symbol()) break;
      for (const IndexTerm& inner : index_terms(operand)) text += outline(inner) + "+";
      text += ")";
    }
  }
  return fmt::format("{}~{}", text, term.coefficient.symbols().size());
}

Dim absolute(const Dim& size) { return max(size, -size); }

Dim magnitude_of(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Symbol: return atom.bounds.high;
    case Atom::Kind::Index: return atom.a;
    case Atom::Kind::Mod: return cuda::magnitude_of(atom.b);
    case Atom::Kind::Div:
      return cuda::magnitude_of(atom.a) / (cuda::varies_on_device(atom.b) ? 1 : max(absolute(atom.b), 1)) + 1;
    default: return cuda::magnitude_of(atom.a) + cuda::magnitude_of(atom.b);
  }
}

}  // namespace

bool varies_on_device(const Dim& dim) {
  return std::ranges::any_of(dim.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const auto& atom) { return varies_on_device(*atom); });
  });
}

std::vector<IndexTerm> index_terms(const Dim& dim) {
  std::vector<IndexTerm> terms;
  const auto add = [&](IndexTerm term) {
    const auto same = std::ranges::find(terms, term.factors, &IndexTerm::factors);
    (same != terms.end() ? *same : terms.emplace_back(0, term.factors)).coefficient += term.coefficient;
  };
  for (const Term& term : dim.terms()) {
    IndexTerm split{term.coefficient};
    for (const auto& atom : term.factors) {
      if (varies_on_device(*atom)) {
        split.factors.push_back(Dim::of(atom));
      } else {
        split.coefficient *= Dim::of(atom);
      }
    }
    add(std::move(split));
  }
  if (dim.constant() != 0) add({dim.constant()});

  std::vector<std::pair<std::string, IndexTerm>> outlined;
  for (IndexTerm& term : terms) outlined.emplace_back(terms.size() > 1 ? outline(term) : "", std::move(term));
  std::ranges::stable_sort(outlined, {}, &std::pair<std::string, IndexTerm>::first);
  std::ranges::transform(outlined, terms.begin(), [](auto& entry) { return std::move(entry.second); });
  return terms;
}

Dim magnitude_of(const Dim& dim) {
  Dim total;
  for (const IndexTerm& term : index_terms(dim)) {
    Dim part = absolute(term.coefficient);
    for (const Dim& factor : term.factors) part *= magnitude_of(*factor.as_atom());
    total += part;
  }
  return total;
}

}  // namespace kiln::cuda
