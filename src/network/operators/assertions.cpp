// Conditions that a model's author wants checked.
#include "network/operators/common.h"

namespace kiln::network {
namespace {

// Only what an output needs is lowered, so the check passes a value on.
Results assertion(Builder& b, const Call& c) {
  require(c[0].dtype() == DType::Bool && c[0].rank() <= 1, "the condition must be a bool or a list of them");
  for (const Dim& holds : c.frame().sizes(c[0], 1)) b.check(holds, c.text("message", "an assertion fails"));
  return c[1];
}

const Family kAssertions("Control flow",
                         {{"kiln.Assert", assertion, 2, "message",
                           "Gives its second input, and fails unless all of its first is true"}});

}  // namespace
}  // namespace kiln::network
