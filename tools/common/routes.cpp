#include "common/routes.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "common/messages.h"
#include "kiln/calibration.h"
#include "kiln/suggest.h"

namespace kiln::tools {
namespace {

using Term = RouteSpace::Term;

// White space separates terms, except inside brackets, where it means nothing.
std::vector<std::string> split_terms(const std::string& expression) {
  std::vector<std::string> words(1);
  bool in_brackets = false;
  for (const char letter : expression) {
    if (letter == '[' || letter == ']') in_brackets = letter == '[';
    if (std::isspace(static_cast<unsigned char>(letter)) == 0) {
      words.back() += letter;
    } else if (!in_brackets) {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

Term parse_term(const std::string& word) {
  const std::size_t sign = word.find('=');
  if (sign == std::string::npos) fail("'{}' is not -KNOB=VALUE or -KNOB=[A|B]", word);
  const Knob knob = knob_named(word.substr(0, sign));
  std::string text = word.substr(sign + 1);
  Term term{.knob = knob.name, .searched = text.starts_with('[') && text.ends_with(']')};
  if (term.searched) text = text.substr(1, text.size() - 2);
  if (text.find_first_of(term.searched ? "[]" : "[]|") != std::string::npos)
    fail("'{}' is not -KNOB=VALUE or -KNOB=[A|B]", word);
  if (term.searched && knob.allowed.empty()) fail("{} can be fixed but not searched", knob.name);
  if (text.empty()) fail("{} has no value", knob.name);
  for (const auto part : std::views::split(text, '|')) {
    const std::string value(part.begin(), part.end());
    if (!knob.allowed.empty() && std::ranges::count(knob.allowed, value) == 0) {
      fail("{} takes {}, not '{}'", knob.name, fmt::to_string(fmt::join(knob.allowed, "|")), value);
    }
    if (std::ranges::count(term.values, value) > 0) fail("{} has the value {} twice", knob.name, value);
    term.values.push_back(value);
  }
  term.baseline = term.searched ? knob.default_value : text;
  return term;
}

std::vector<Term> parse_terms(const std::string& expression) {
  std::vector<Term> terms;
  for (const std::string& word : split_terms(expression)) {
    const Term term = parse_term(word);
    if (std::ranges::count(terms, term.knob, &Term::knob) > 0) fail("{} is given twice", term.knob);
    terms.push_back(term);
  }
  return terms;
}

}  // namespace

const std::vector<Knob>& all_knobs() {
  static const std::vector<Knob> kKnobs = {
      {"-precision",
       {"fp32", "fp16", "bf16", "int8", "fp8", "int8-weights", "int4-weights"},
       "fp32",
       "The narrowest type for storage and products"},
      {"-tf32", {"on", "off"}, "on", "Large fp32 products may round their operands to TF32"},
      {"-level", {"0", "1", "2", "3", "4", "5"}, "3", "The effort of choosing kernels"},
      {"-tiling_level",
       {"0", "1", "2", "3"},
       "0",
       "Chains of layers may run in slices that fit the L2 cache"},
      {"-tactics", {}, "", "Only matching kernels compete; !PATTERN rules some out"},
      {"-half_sums", {"0", "1"}, "0", "GPU: add fp16 products in fp16"},
      {"-cudnn", {"0", "1"}, "1", "GPU: cuDNN competes if it is installed"},
      {"-cublas", {"0", "1"}, "1", "GPU: cuBLASLt competes if it is installed"},
      {"-streams", {"1", "2", "4", "8"}, "4", "GPU: the most branches that run side by side"},
      {"-dependent_launch", {"0", "1"}, "1", "GPU: a kernel may start before the one before it has ended"},
      {"-threads", {}, "", "CPU: the threads for each run"},
  };
  return kKnobs;
}

Knob knob_named(const std::string& name) {
  std::vector<std::string> names;
  for (const Knob& knob : all_knobs()) {
    if (knob.name == name) return knob;
    names.push_back(knob.name);
  }
  throw Error(fmt::format("there is no knob '{}'", name), suggest(name, names));
}

void apply_route(const std::string& route, BuilderConfig& config) {
  for (const auto& [knob, values, searched, value] : parse_terms(route)) {
    if (searched) fail("a single route gives {} one value, without brackets", knob);
    if (knob == "-precision") {
      set_precision(config, value);
    } else if (knob == "-tf32") {
      config.tf32 = value == "on";
    } else if (knob == "-level") {
      config.level = std::stoi(value);
    } else if (knob == "-tiling_level") {
      config.tiling_level = std::stoi(value);
    } else if (knob == "-tactics") {
      config.tactics = value;
    } else {
      config.knobs[knob.substr(1)] = value;
    }
  }
}

RouteSpace::RouteSpace(const std::string& expression) : terms_(parse_terms(expression)) {
  if (terms_.empty()) fail("there are no routes to search");
}

std::string RouteSpace::baseline() const { return route_of(baseline_values()); }

std::vector<RouteSpace::Variation> RouteSpace::variations() const {
  std::vector<Variation> result;
  for (std::size_t i = terms_.size(); i-- > 0;) {
    std::vector<std::string> values = baseline_values();
    for (const std::string& value : terms_[i].values) {
      values[i] = value;
      if (value != terms_[i].baseline) result.push_back({terms_[i].knob, route_of(values)});
    }
  }
  return result;
}

RouteSpace RouteSpace::restricted_to(const std::vector<std::string>& knobs) const {
  RouteSpace space = *this;
  for (Term& term : space.terms_) {
    if (std::ranges::count(knobs, term.knob) == 0) term.values = {term.baseline};
  }
  return space;
}

void RouteSpace::for_each(bool every_combination, const Visit& visit) const {
  if (!every_combination) {
    bool more = visit(baseline());
    for (const Variation& variation : variations()) more = more && visit(variation.route);
    return;
  }
  for (std::size_t index = 0;; ++index) {
    std::vector<std::string> values(terms_.size());
    std::size_t rest = index;
    for (std::size_t i = terms_.size(); i-- > 0;) {
      values[i] = terms_[i].values[rest % terms_[i].values.size()];
      rest /= terms_[i].values.size();
    }
    if (rest > 0 || !visit(route_of(values))) return;
  }
}

std::vector<std::string> RouteSpace::baseline_values() const {
  std::vector<std::string> values(terms_.size());
  std::ranges::transform(terms_, values.begin(), &Term::baseline);
  return values;
}

std::string RouteSpace::route_of(const std::vector<std::string>& values) const {
  std::string route;
  for (std::size_t i = 0; i < terms_.size(); ++i)
    route += fmt::format("{}{}={}", i == 0 ? "" : " ", terms_[i].knob, values[i]);
  return route;
}

}  // namespace kiln::tools
