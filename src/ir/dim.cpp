// The polynomial form of a Dim. How its atoms simplify is in dim_atoms.cpp.
#include "ir/dim.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/hash.h"

namespace kiln {

struct Dim::Sum {
  std::vector<Term> terms;
  Bounds bounds;  // of the whole Dim, constant included
  u64 hash;
  i64 length = 0;  // the number of atoms in its written form
  int depth = 0;   // to which those nest
};

namespace {

using AtomPtr = std::shared_ptr<const Atom>;
constexpr i64 kLowest = std::numeric_limits<i64>::min();
constexpr i64 kHighest = std::numeric_limits<i64>::max();
/// Atoms share their operands, but all work on a Dim follows its written form, and recurses as that nests.
constexpr i64 kLongestForm = i64{1} << 16;
constexpr int kDeepestForm = 256;

void require_manageable(i64 length, int depth) {
  require(length <= kLongestForm && depth <= kDeepestForm,
          "the formula of a size is beyond kiln's limit of {} parts, nested {} deep", kLongestForm,
          kDeepestForm);
}

i64 checked_add(i64 a, i64 b) {
  i64 sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "a size does not fit 64 bits: {} + {}", a, b);
  return sum;
}

i64 checked_multiply(i64 a, i64 b) {
  i64 result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "a size does not fit 64 bits: {} * {}", a, b);
  return result;
}

i64 saturate(__int128 value) { return value > kHighest ? kHighest : value < kLowest ? kLowest : i64(value); }

Bounds add_bounds(Bounds a, Bounds b) {
  return {a.low == kLowest || b.low == kLowest ? kLowest : saturate(__int128{a.low} + b.low),
          a.high == kHighest || b.high == kHighest ? kHighest : saturate(__int128{a.high} + b.high)};
}

Bounds multiply_bounds(Bounds a, Bounds b) {
  const auto times = [](i64 x, i64 y) {
    const i64 exact = saturate(__int128{x} * y);
    return exact == -kHighest ? kLowest : exact;  // an unbounded end stays so when negated
  };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

std::strong_ordering compare_atoms(const AtomPtr& x, const AtomPtr& y) {
  if (x == y) return std::strong_ordering::equal;
  if (const auto order = std::tie(x->kind, x->name) <=> std::tie(y->kind, y->name); order != 0) return order;
  if (const auto order = compare_forms(x->a, y->a); order != 0) return order;
  return compare_forms(x->b, y->b);
}

std::strong_ordering compare_factors(const Term& x, const Term& y) {
  return std::lexicographical_compare_three_way(x.factors.begin(), x.factors.end(), y.factors.begin(),
                                                y.factors.end(), compare_atoms);
}

void collect_symbols(const Dim& dim, std::vector<Dim>& found) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (!atom->is_symbol()) {
        collect_symbols(atom->a, found);
        collect_symbols(atom->b, found);
      } else if (std::ranges::none_of(found, [&](const Dim& s) { return s.as_atom()->hash == atom->hash; })) {
        found.push_back(Dim::of(atom));
      }
    }
  }
}

std::string format_atom(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Div: return fmt::format("div({}, {})", atom.a, atom.b);
    case Atom::Kind::Mod: return fmt::format("mod({}, {})", atom.a, atom.b);
    case Atom::Kind::Min: return fmt::format("min({}, {})", atom.a, atom.b);
    case Atom::Kind::Max: return fmt::format("max({}, {})", atom.a, atom.b);
    case Atom::Kind::Broadcast: return fmt::format("broadcast({}, {})", atom.a, atom.b);
    default: return atom.name;
  }
}

}  // namespace

Dim Dim::symbol(std::string name, Bounds bounds) {
  if (bounds.low == bounds.high) return bounds.low;
  const u64 hash = hash_text(name);
  return of(std::make_shared<Atom>(Atom::Kind::Symbol, std::move(name), 0, 0, bounds, hash));
}

Dim Dim::index(std::string name, const Dim& extent) {
  if (extent.bounds().high <= 1) return 0;
  const u64 hash = hash_text(name);
  const Bounds bounds{0, extent.bounds().high == kHighest ? kHighest : extent.bounds().high - 1};
  return of(std::make_shared<Atom>(Atom::Kind::Index, std::move(name), extent, 0, bounds, hash));
}

Dim Dim::of(AtomPtr atom) {
  std::vector<Term> terms(1, Term{1});
  terms[0].factors.push_back(std::move(atom));
  return polynomial(0, std::move(terms));
}

Dim Dim::polynomial(i64 constant, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& x, const Term& y) { return compare_factors(x, y) < 0; });
  Term* last = nullptr;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, std::exchange(term.coefficient, 0));
    } else if (last && compare_factors(*last, term) == 0) {
      last->coefficient = checked_add(last->coefficient, std::exchange(term.coefficient, 0));
    } else {
      last = &term;
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Sum sum;
  sum.terms = std::move(terms);
  Dim result = constant;
  if (sum.terms.empty()) return result;

  sum.bounds = {constant, constant};
  sum.hash = constant;
  for (const Term& term : sum.terms) {
    Bounds bounds{term.coefficient, term.coefficient};
    sum.hash = hash_combine(sum.hash, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      bounds = multiply_bounds(bounds, atom->bounds);
      sum.hash = hash_combine(sum.hash, atom->hash);
      ++sum.length;
      for (const Dim* operand : {&atom->a, &atom->b}) {
        if (atom->is_symbol() || !operand->sum_) continue;
        sum.length += operand->sum_->length;
        sum.depth = std::max(sum.depth, operand->sum_->depth + 1);
      }
    }
    sum.bounds = add_bounds(sum.bounds, bounds);
  }
  require_manageable(sum.length, sum.depth);
  result.sum_ = std::make_shared<Sum>(std::move(sum));
  return result;
}

i64 Dim::value() const {
  require(is_static(), "size {} must be known when the engine is built", *this);
  return constant_;
}

Bounds Dim::bounds() const { return sum_ ? sum_->bounds : Bounds{constant_, constant_}; }
u64 Dim::hash() const { return sum_ ? sum_->hash : constant_; }
std::span<const Term> Dim::terms() const { return sum_ ? std::span(sum_->terms) : std::span<const Term>(); }

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

const Atom* Dim::as_symbol() const {
  const Atom* atom = as_atom();
  return atom && atom->is_symbol() ? atom : nullptr;
}

i64 Dim::evaluate(const Bindings& bindings) const {
  i64 total = constant_;
  for (const Term& term : terms()) {
    i64 value = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      const std::optional<i64> factor =
          atom->is_symbol() ? bindings.find(*atom)
                            : combine(atom->kind, atom->a.evaluate(bindings), atom->b.evaluate(bindings));
      if (!factor) fail("size {} is not known yet", atom->name);
      value = checked_multiply(value, *factor);
    }
    total = checked_add(total, value);
  }
  return total;
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  Dim total = constant_;
  for (const Term& term : terms()) {
    Dim value = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_symbol()) {
        const std::optional<Dim> replaced = replacement(*atom);
        value *= replaced ? *replaced : of(atom);
        continue;
      }
      const Dim a = atom->a.substitute(replacement);
      const Dim b = atom->b.substitute(replacement);
      value *= a == atom->a && b == atom->b ? of(atom) : combine(atom->kind, a, b);
    }
    total += value;
  }
  return total;
}

Dim Dim::substitute(const Dim& symbol, const Dim& value) const {
  if (!uses(symbol)) return *this;
  const u64 name = symbol.as_symbol()->hash;
  return substitute(
      [&](const Atom& atom) { return atom.hash == name ? std::optional(value) : std::nullopt; });
}

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  collect_symbols(*this, found);
  std::ranges::sort(found, {},
                    [](const Dim& symbol) -> const std::string& { return symbol.as_atom()->name; });
  return found;
}

bool Dim::uses(const Dim& symbol) const {
  const Atom* wanted = symbol.as_symbol();
  return wanted && std::ranges::any_of(terms(), [&](const Term& term) {
           return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
             return atom->is_symbol() ? atom->hash == wanted->hash
                                      : atom->a.uses(symbol) || atom->b.uses(symbol);
           });
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_add(a.constant_, b.constant_);
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  terms.insert(terms.end(), a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Dim::polynomial(checked_add(a.constant_, b.constant_), std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_multiply(a.constant_, b.constant_);
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  if (a.sum_ && b.sum_)
    require_manageable(a.sum_->length * std::ssize(b.terms()) + b.sum_->length * std::ssize(a.terms()), 0);
  std::vector<Term> terms;
  for (const auto& [sum, factor] : {std::pair(&a, b.constant_), std::pair(&b, a.constant_)}) {
    if (factor == 0) continue;
    for (const Term& x : sum->terms()) terms.push_back({checked_multiply(x.coefficient, factor), x.factors});
  }
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(checked_multiply(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return compare_atoms(p, q) < 0; });
    }
  }
  return Dim::polynomial(checked_multiply(a.constant_, b.constant_), std::move(terms));
}

bool operator==(const Dim& a, const Dim& b) { return a.hash() == b.hash() && compare_forms(a, b) == 0; }

std::strong_ordering compare_forms(const Dim& a, const Dim& b) {
  if (a.sum_ == b.sum_) return a.constant_ <=> b.constant_;
  const auto order = std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto factors = compare_factors(x, y);
        return factors != 0 ? factors : x.coefficient <=> y.coefficient;
      });
  return order != 0 ? order : a.constant_ <=> b.constant_;
}

std::string format_as(const Dim& dim) {
  std::string text;
  for (const Term& term : dim.terms()) {
    if (term.coefficient < 0 || !text.empty()) text += term.coefficient < 0 ? "-" : "+";
    if (std::abs(term.coefficient) != 1) text += fmt::format("{}*", std::abs(term.coefficient));
    for (const AtomPtr& atom : term.factors) text += format_atom(*atom) + "*";
    text.pop_back();
  }
  if (text.empty()) return fmt::to_string(dim.constant());
  return dim.constant() == 0 ? text : fmt::format("{}{:+}", text, dim.constant());
}

void Bindings::set(const Dim& symbol, i64 value) {
  ensure(symbol.as_symbol() != nullptr, "{} is not a symbol", symbol);
  const u64 name = symbol.as_symbol()->hash;
  const auto place = std::ranges::lower_bound(values_, name, {}, &std::pair<u64, i64>::first);
  if (place != values_.end() && place->first == name) {
    place->second = value;
  } else {
    values_.emplace(place, name, value);
  }
}

std::optional<i64> Bindings::find(const Atom& symbol) const {
  const auto place = std::ranges::lower_bound(values_, symbol.hash, {}, &std::pair<u64, i64>::first);
  return place != values_.end() && place->first == symbol.hash ? std::optional(place->second) : std::nullopt;
}

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim& dim : dims) total *= dim;
  return total;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_static); }

Extents evaluate(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(bindings));
  return extents;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace kiln
