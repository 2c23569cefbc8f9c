#include "backends/cuda/codegen/expression_printer.h"

#include <algorithm>

#include "backends/cuda/codegen/index_terms.h"

namespace kiln::cuda {
namespace {

bool always_fits(const Dim& value) {
  return value.bounds().low > -kMaxNarrowIndex && value.bounds().high < kMaxNarrowIndex;
}

std::string_view type_of(bool wide) { return wide ? "i64" : "i32"; }

}  // namespace

void ExpressionPrinter::name(const Dim& symbol, std::string variable) {
  if (const Atom* atom = symbol.as_symbol()) variables_[atom->hash] = std::move(variable);
}

void ExpressionPrinter::name_multiple(const Dim& symbol, int factor, std::string variable) {
  multiple_ = {symbol, factor, std::move(variable)};
}

std::string ExpressionPrinter::address(int buffer, const Dim& offset) {
  const RegionBuffer& memory = region_.buffers[buffer];
  must_fit(memory.size);
  const std::string pointer =
      member(device_type(memory.dtype) + "*", buffer, arg::pointer({.index = buffer}));
  return fmt::format("{} + ({})", pointer, sum(offset, options_.wide));
}

std::string ExpressionPrinter::index(const Dim& value) { return exact(value, options_.wide); }

std::string ExpressionPrinter::integer(const Dim& value) {
  const Atom* atom = value.as_symbol();
  if (options_.wide || (atom && variables_.contains(atom->hash))) return sum(value, options_.wide);
  const bool fits = always_fits(value) ||
                    (options_.typical && magnitude_of(value).evaluate(*options_.typical) < kMaxNarrowIndex);
  return exact(value, !fits);
}

std::string ExpressionPrinter::conditions(const Shape& values) {
  std::vector<std::string> tests;
  std::vector<bool> done(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (done[i]) continue;
    // x >= 0 and last - x >= 0 are one unsigned comparison.
    const auto is_other_end = [&](const Dim& other) {
      return varies_on_device(other) && !varies_on_device(values[i] + other) &&
             proves_less_equal(-1, values[i] + other);
    };
    const auto other = std::find_if(values.begin() + static_cast<i64>(i) + 1, values.end(), is_other_end);
    const std::string value = index(values[i]);
    if (other == values.end()) {
      tests.push_back(fmt::format("({} >= 0)", value));
    } else {
      tests.push_back(fmt::format("is_below<Index>({}, {})", value, index(values[i] + *other + 1)));
      done[other - values.begin()] = true;
    }
  }
  return tests.empty() ? "true" : fmt::to_string(fmt::join(tests, " & "));
}

std::string ExpressionPrinter::fault_word() { return member("FaultWord", 0, arg::fault_word()); }

void ExpressionPrinter::must_fit(const Dim& size) {
  if (options_.wide || always_fits(size)) return;
  if (std::ranges::any_of(limited_, [&](const Dim& known) { return proves_less_equal(size, known); })) return;
  std::erase_if(limited_, [&](const Dim& known) { return proves_less_equal(known, size); });
  limited_.push_back(size);
}

Dim ExpressionPrinter::guard() const {
  Dim all = 1;
  for (const Dim& size : limited_) all *= is_less(size, kMaxNarrowIndex);
  return all;
}

std::string ExpressionPrinter::member_declarations() const {
  std::string text;
  for (std::size_t i = 0; i < members_.size(); ++i) text += fmt::format(" {} m{};", members_[i].type, i);
  return text;
}

Argument ExpressionPrinter::arguments() const {
  std::vector<Argument> parts;
  for (const Member& member : members_) parts.push_back(member.argument);
  return arg::structure(parts);
}

std::string ExpressionPrinter::member(std::string type, const Dim& value, Argument argument) {
  const auto same = [&](const Member& known) { return known.type == type && known.value == value; };
  const auto position = std::ranges::find_if(members_, same) - members_.begin();
  if (position == std::ssize(members_)) members_.push_back({std::move(type), value, std::move(argument)});
  return fmt::format("a.m{}", position);
}

bool ExpressionPrinter::is_literal(const Dim& size) const {
  return size.is_static() && always_fits(size) && std::abs(size.value()) <= options_.largest_literal;
}

std::string ExpressionPrinter::size(const Dim& value, bool wide) {
  if (is_literal(value)) return fmt::format("{}{}", value.value(), wide ? "L" : "");
  return member(std::string(type_of(wide)), value, arg::index(value, wide));
}

std::string ExpressionPrinter::sum(const Dim& value, bool wide) {
  std::vector<std::string> terms;
  for (auto [coefficient, factors] : index_terms(value)) {
    std::vector<std::string> parts;
    if (factors == Shape{multiple_.symbol} && proves_multiple(coefficient, multiple_.factor)) {
      coefficient = coefficient / multiple_.factor;
      parts.push_back(multiple_.variable);
    } else {
      for (const Dim& factor : factors) parts.push_back(atom(*factor.as_atom(), wide));
    }
    // A leading 1L widens the variables that follow it.
    if (parts.empty() || coefficient != 1 || wide) parts.insert(parts.begin(), size(coefficient, wide));
    terms.push_back(fmt::to_string(fmt::join(parts, " * ")));
  }
  return terms.empty() ? "0" : fmt::to_string(fmt::join(terms, " + "));
}

std::string ExpressionPrinter::exact(const Dim& value, bool wide) {
  if (!wide && !always_fits(value)) must_fit(magnitude_of(value));
  return sum(value, wide);
}

std::string ExpressionPrinter::atom(const Atom& atom, bool wide) {
  if (atom.is_symbol()) {
    ensure(variables_.contains(atom.hash), "a program uses {}, which nothing defines", atom.name);
    return variables_.at(atom.hash);
  }
  if (atom.kind == Atom::Kind::Div || atom.kind == Atom::Kind::Mod) return division(atom, wide);
  const char* function = atom.kind == Atom::Kind::Min   ? "least"
                         : atom.kind == Atom::Kind::Max ? "greatest"
                                                        : "broadcast";
  const std::string first = exact(atom.a, wide);
  return fmt::format("{}<{}>({}, {})", function, type_of(wide), first, exact(atom.b, wide));
}

std::string ExpressionPrinter::division(const Atom& atom, bool wide) {
  const std::string number = exact(atom.a, wide);
  const bool signed_divisor = !proves_less_equal(0, atom.b);
  std::string divisor;
  if (signed_divisor || varies_on_device(atom.b) || is_literal(atom.b)) {
    divisor = exact(atom.b, wide);
  } else {
    if (!wide) must_fit(atom.b);
    divisor = member(wide ? "WideDivisor" : "Divisor", atom.b, arg::divisor(atom.b, wide));
  }
  const char* prefix = signed_divisor ? "signed_" : proves_less_equal(0, atom.a) ? "" : "floor_";
  return fmt::format("{}{}<{}>({}, {})", prefix, atom.kind == Atom::Kind::Div ? "quotient" : "modulo",
                     type_of(wide), number, divisor);
}

}  // namespace kiln::cuda
