// Seeded random graphs. They are well conditioned, so that a difference in results is a fault and not
// rounding.
#pragma once

#include <vector>

#include "passes/passes.h"
#include "support/tensors.h"

namespace kiln::test {

struct RandomCase {
  Graph graph;
  /// One engine has to run with each.
  std::vector<Sizes> sizes;
  passes::PrecisionOptions precision;
};

RandomCase random_case(u64 seed);

}  // namespace kiln::test
