// A program's expressions mix symbols that the device counts through (indices, lanes and looked-up positions)
// with sizes that the host knows at launch.
#pragma once

#include <vector>

#include "ir/dim.h"

namespace kiln::cuda {

bool varies_on_device(const Dim& dim);

/// coefficient * factors..., where the host knows the coefficient and none of the factors.
struct IndexTerm {
  Dim coefficient;
  Shape factors;  ///< atoms
};

/// The terms whose sum is `dim`, one for each distinct list of factors. Their order follows their structure
/// rather than the names of sizes; the term without factors is last.
std::vector<IndexTerm> index_terms(const Dim& dim);

/// A size that |dim| never exceeds, nor does any partial sum of its terms.
Dim magnitude_of(const Dim& dim);

}  // namespace kiln::cuda
