// How far a result is from a reference.
#pragma once

#include <cstdint>
#include <string_view>

#include "kiln/tensor.h"

namespace kiln {

/// Each is 0 for a perfect match. With d = got - want:
enum class Measure : std::uint8_t {
  Relative,  ///< norm(d) / norm(want)
  L0,        ///< the share of elements with abs(d) > atol + rtol * abs(want)
  L1,        ///< the mean of abs(d)
  L2,        ///< the mean of d * d
  LInf,      ///< the largest abs(d)
  Cosine,    ///< 1 less the cosine of the angle between the two
};

/// "relative", "l0", "l1", "l2", "linf" or "cosine".
std::string_view name_of(Measure measure);
/// Throws Error for any other name.
Measure parse_measure(std::string_view name);

struct Comparison {
  Measure measure = Measure::Relative;
  double atol = 1e-5;
  double rtol = 1e-5;
};

/// The tensors may have any types. The loss is infinite if the shapes differ, if either holds a NaN, or if
/// one holds an infinity that the other lacks.
double loss(const Tensor& got, const Tensor& want, const Comparison& comparison = {});

}  // namespace kiln
