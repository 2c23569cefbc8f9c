// Elementwise arithmetic on numbers that depend on sizes, so that shape computations fold into Dims.
#pragma once

#include <optional>
#include <span>
#include <unordered_set>

#include "ir/graph.h"

namespace kiln::network {

/// An integer, a flag, or the exact value that a float holds or was rounded from. The denominator is
/// positive.
struct Fraction {
  Dim numerator;
  Dim denominator = 1;

  bool is_whole() const { return denominator == 1; }
  /// None for a number too finely divided for products with sizes to be exact.
  static std::optional<Fraction> of(double number);
};

/// Dims that are the size of some value. They are not negative in any run that gets far enough to use them,
/// whatever their bounds say.
class KnownSizes {
 public:
  void add(const Dim& size) { sizes_.insert(size); }
  bool is_non_negative(const Dim& dim) const { return sizes_.contains(dim) || proves_less_equal(0, dim); }

 private:
  std::unordered_set<Dim> sizes_;
};

/// What `op` gives as a `dtype`, or none if the answer could differ from that of the machine's arithmetic.
std::optional<Fraction> apply_exactly(ScalarOp op, std::span<const Fraction> operands, DType dtype,
                                      const KnownSizes& sizes);

}  // namespace kiln::network
