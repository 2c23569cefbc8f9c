#pragma once

#include <compare>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/elements.h"
#include "base/error.h"
#include "kiln/tensor.h"

namespace kiln {

/// An inclusive range. The ends of i64 stand for "unbounded".
struct Bounds {
  i64 low = 0;
  i64 high = 0;
  bool operator==(const Bounds&) const = default;
};

/// The largest size of one axis, and so the bound of a size that nothing else limits.
inline constexpr i64 kMaxExtent = i64{1} << 40;

struct Atom;
struct Term;
class Bindings;

/// An integer that may depend on symbols: a size, a stride or an index. It is a polynomial over atoms, kept
/// in a normal form, so == is cheap and means "provably equal". Division rounds down; by 0 it gives 0.
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<i64>(value)) {}

  /// Symbols are told apart by name. One whose bounds allow a single value is that value.
  static Dim symbol(std::string name, Bounds bounds = {0, kMaxExtent});
  /// A symbol that counts from 0 to extent - 1, which lets divisions by `extent` simplify.
  static Dim index(std::string name, const Dim& extent);
  static Dim of(std::shared_ptr<const Atom> atom);

  bool is_static() const { return !sum_; }
  /// The value of a static Dim; an Error for any other.
  i64 value() const;
  Bounds bounds() const;
  u64 hash() const;

  /// The Dim is constant() plus the sum of terms().
  i64 constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the Dim is nothing else.
  const Atom* as_atom() const;
  const Atom* as_symbol() const;

  i64 evaluate(const Bindings& bindings) const;
  /// Replaces each symbol for which `replacement` has an answer, and simplifies.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;
  Dim substitute(const Dim& symbol, const Dim& value) const;
  /// The distinct symbols, in a fixed order.
  std::vector<Dim> symbols() const;
  bool uses(const Dim& symbol) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);
  /// An order of forms, for sorting. It says nothing of which value is greater: see proves_less_equal.
  friend std::strong_ordering compare_forms(const Dim& a, const Dim& b);

  /// Sorts and merges `terms`.
  static Dim polynomial(i64 constant, std::vector<Term> terms);

 private:
  struct Sum;
  i64 constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

/// What a polynomial cannot express.
struct Atom {
  enum class Kind : u8 { Symbol, Index, Div, Mod, Min, Max, Broadcast };
  Kind kind;
  std::string name;  ///< of a symbol or index
  Dim a, b;          ///< the operands; `a` is an index's extent
  Bounds bounds;
  u64 hash;  ///< for a symbol or index, of its name alone

  bool is_symbol() const { return kind <= Kind::Index; }
};

struct Term {
  i64 coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

inline Dim operator-(const Dim& a) { return a * Dim(-1); }
Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
inline Dim& operator+=(Dim& a, const Dim& b) { return a = a + b; }
inline Dim& operator*=(Dim& a, const Dim& b) { return a = a * b; }
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// `b` where `a` is 1, else `a`: the size to which two compatible sizes broadcast.
Dim broadcast_dim(const Dim& a, const Dim& b);
/// The atom of that kind, simplified.
Dim combine(Atom::Kind kind, const Dim& a, const Dim& b);
i64 combine(Atom::Kind kind, i64 a, i64 b);

inline Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }
constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
inline Dim round_up(const Dim& a, const Dim& b) { return ceil_div(a, b) * b; }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

// Conditions are Dims that are 1 or 0: multiply for "and", take max for "or".
inline Dim is_less(const Dim& a, const Dim& b) { return min(max(b - a, 0), 1); }
inline Dim is_less_equal(const Dim& a, const Dim& b) { return is_less(a, b + 1); }
Dim is_equal(const Dim& a, const Dim& b);
inline Dim choose(const Dim& condition, const Dim& yes, const Dim& no) { return no + condition * (yes - no); }

/// True only if it holds for every value of the symbols.
bool proves_less_equal(const Dim& a, const Dim& b);
bool proves_multiple(const Dim& a, const Dim& divisor);
/// Writes each a % b as a - b * (a / b). Offsets that were split into digits and put together again then
/// cancel.
Dim expand_remainders(const Dim& dim);

std::string format_as(const Dim& dim);

/// Values of symbols.
class Bindings {
 public:
  void set(const Dim& symbol, i64 value);
  std::optional<i64> find(const Atom& symbol) const;
  bool operator==(const Bindings&) const = default;

 private:
  std::vector<std::pair<u64, i64>> values_;
};

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
inline Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }
bool is_static(const Shape& shape);
/// Without bindings, the shape must be static.
Extents evaluate(const Shape& shape, const Bindings& bindings = {});
/// Row-major.
Shape dense_strides(const Shape& shape);

}  // namespace kiln

template <>
struct std::hash<kiln::Dim> {
  std::size_t operator()(const kiln::Dim& dim) const { return dim.hash(); }
};

/// Without this, fmt would put the Dims of a Shape in quotes, as it does strings.
template <>
struct fmt::formatter<kiln::Dim> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const kiln::Dim& dim, format_context& context) {
    return formatter<string_view>().format(format_as(dim), context);
  }
};
