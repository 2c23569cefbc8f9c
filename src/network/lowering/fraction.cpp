#include "network/lowering/fraction.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln::network {
namespace {

constexpr i64 kFinestDenominator = 1024;
constexpr double kLargestExactFloat = 1 << 24;

/// A quotient by anything but a power of two was rounded. That leaves its floor and ceiling right, but not
/// what is computed from it.
bool is_exact(const Fraction& x) {
  return x.denominator.is_static() && std::has_single_bit(static_cast<u64>(x.denominator.value()));
}

Fraction reduced(const Dim& numerator, const Dim& denominator) {
  if (proves_multiple(numerator, denominator)) return {numerator / denominator};
  return {numerator, denominator};
}

/// Whether an f32 holds this multiple of sizes exactly, for sizes of up to a quarter of a million.
bool fits_f32(const Dim& dim) {
  return std::ranges::all_of(dim.terms(), [](const Term& term) {
    const auto factor = static_cast<u64>(std::abs(term.coefficient));
    return factor >> std::countr_zero(factor) < 64;
  });
}

Dim floor_of(const Fraction& x) { return x.numerator / x.denominator; }
Dim ceiling_of(const Fraction& x) { return ceil_div(x.numerator, x.denominator); }

Dim truncated(const Fraction& x, const KnownSizes& sizes) {
  if (x.is_whole() || sizes.is_non_negative(x.numerator)) return floor_of(x);
  return max(x.numerator, 0) / x.denominator - max(-x.numerator, 0) / x.denominator;
}

std::optional<Fraction> quotient(const Fraction& a, const Fraction& b, const KnownSizes& sizes) {
  if (b.numerator == 0) return std::nullopt;
  const Dim top = a.numerator * b.denominator;
  const Dim bottom = a.denominator * b.numerator;
  if (sizes.is_non_negative(b.numerator)) return reduced(top, bottom);
  if (sizes.is_non_negative(-b.numerator)) return reduced(-top, -bottom);
  return std::nullopt;
}

Dim is_below(const Dim& a, const Dim& b, const KnownSizes& sizes) {
  if (b.bounds().high <= 0 && sizes.is_non_negative(a)) return 0;
  if (a.bounds().high < 0 && sizes.is_non_negative(b)) return 1;
  return is_less(a, b);
}

Dim is_same(const Dim& a, const Dim& b, const KnownSizes& sizes) {
  return is_below(a, b, sizes) == 1 || is_below(b, a, sizes) == 1 ? 0 : is_equal(a, b);
}

std::optional<Fraction> apply_unary(ScalarOp op, const Fraction& x, DType dtype, const KnownSizes& sizes) {
  switch (op) {
    case ScalarOp::Neg: return Fraction{-x.numerator, x.denominator};
    case ScalarOp::Abs:
      return sizes.is_non_negative(x.numerator) ? x : Fraction{max(x.numerator, -x.numerator), x.denominator};
    case ScalarOp::Sign: return Fraction{min(max(x.numerator, -1), 1)};
    case ScalarOp::Floor: return Fraction{floor_of(x)};
    case ScalarOp::Ceil: return Fraction{ceiling_of(x)};
    case ScalarOp::BitNot: return Fraction{(dtype == DType::Bool ? 1 : -1) - x.numerator};
    case ScalarOp::Cast:
      if (dtype == DType::Bool) return Fraction{1 - is_same(x.numerator, 0, sizes)};
      return is_float(dtype) ? x : Fraction{truncated(x, sizes)};
    default: return std::nullopt;
  }
}

std::optional<Fraction> apply_to_flags(ScalarOp op, const Dim& a, const Dim& b) {
  switch (op) {
    case ScalarOp::BitAnd: return Fraction{a * b};
    case ScalarOp::BitOr: return Fraction{max(a, b)};
    default: return Fraction{1 - is_equal(a, b)};
  }
}

std::optional<Fraction> apply_binary(ScalarOp op, const Fraction& a, const Fraction& b, DType dtype,
                                     const KnownSizes& sizes) {
  const Dim common = a.denominator * b.denominator;
  const Dim left = a.numerator * b.denominator;
  const Dim right = b.numerator * a.denominator;
  const bool exact = is_exact(a) && is_exact(b);
  if (exact || a.is_whole() || b.is_whole()) {
    if (op == ScalarOp::Add) return reduced(left + right, common);
    if (op == ScalarOp::Sub) return reduced(left - right, common);
  }
  if (!exact) return std::nullopt;
  switch (op) {
    case ScalarOp::Mul:
      if (dtype == DType::F32 && !fits_f32(a.numerator * b.numerator)) return std::nullopt;
      return reduced(a.numerator * b.numerator, common);
    case ScalarOp::Div:
    case ScalarOp::Rem: {
      const std::optional<Fraction> ratio = quotient(a, b, sizes);
      if (!ratio || (op == ScalarOp::Div && is_float(dtype))) return ratio;
      if (op == ScalarOp::Div) return Fraction{truncated(*ratio, sizes)};
      if (sizes.is_non_negative(left) && sizes.is_non_negative(right)) return reduced(left % right, common);
      return reduced(left - truncated(*ratio, sizes) * right, common);
    }
    case ScalarOp::Min: return reduced(min(left, right), common);
    case ScalarOp::Max: return reduced(max(left, right), common);
    case ScalarOp::Equal: return Fraction{is_same(left, right, sizes)};
    case ScalarOp::Less: return Fraction{is_below(left, right, sizes)};
    case ScalarOp::LessEqual: return Fraction{1 - is_below(right, left, sizes)};
    case ScalarOp::BitAnd:
    case ScalarOp::BitOr:
    case ScalarOp::BitXor: return dtype == DType::Bool ? apply_to_flags(op, left, right) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Fraction> apply_select(const Dim& condition, const Fraction& yes, const Fraction& no) {
  if (condition.is_static()) return condition == 0 ? no : yes;
  if (!yes.is_whole() || !no.is_whole()) return std::nullopt;
  return Fraction{choose(condition, yes.numerator, no.numerator)};
}

/// Numbers beyond any size, such as a slice's "to the end", would overflow in sums and products.
bool is_huge(const Fraction& x) { return std::abs(x.numerator.constant() / 2) > kMaxExtent; }

/// Takes the number of atoms in the written form from `budget`, and stops once that is spent.
void spend_on(const Dim& dim, int& budget) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (--budget < 0) return;
      spend_on(atom->a, budget);
      spend_on(atom->b, budget);
    }
  }
}

/// Chains of arithmetic could otherwise grow without limit, and the device does them as well.
bool is_unwieldy(const Fraction& x) {
  int budget = 1024;
  spend_on(x.numerator, budget);
  spend_on(x.denominator, budget);
  return x.numerator.terms().size() > 16 || budget < 0;
}

}  // namespace

std::optional<Fraction> Fraction::of(double number) {
  if (!(std::abs(number) <= kLargestExactFloat)) return std::nullopt;
  for (i64 denominator = 1; denominator <= kFinestDenominator; denominator *= 2) {
    const double numerator = number * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) return Fraction{static_cast<i64>(numerator), denominator};
  }
  return std::nullopt;
}

std::optional<Fraction> apply_exactly(ScalarOp op, std::span<const Fraction> operands, DType dtype,
                                      const KnownSizes& sizes) {
  const bool only_picks = op == ScalarOp::Min || op == ScalarOp::Max ||
                          (op == ScalarOp::Cast && dtype == DType::I64) ||
                          (op == ScalarOp::Select && operands[0].numerator.is_static());
  if (std::ranges::any_of(operands, is_unwieldy) || (!only_picks && std::ranges::any_of(operands, is_huge))) {
    return std::nullopt;
  }
  if (op == ScalarOp::Select) return apply_select(operands[0].numerator, operands[1], operands[2]);
  return operands.size() == 1 ? apply_unary(op, operands[0], dtype, sizes)
                              : apply_binary(op, operands[0], operands[1], dtype, sizes);
}

}  // namespace kiln::network
