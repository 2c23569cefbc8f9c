#include "support/engines.h"

namespace kiln::test {
namespace {

std::string rolled(std::string_view x, int shift) {
  return fmt::format(
      "concat(slice({0}, starts=[0, {1}, 0], steps=[1, 1, 1], shape=[2, n-{1}, 8]),"
      " slice({0}, starts=[0, 0, 0], steps=[1, 1, 1], shape=[2, {1}, 8]), axis=1)",
      x, shift);
}

TEST(Roll, RunsForwardAndBackward) {
  const std::string inputs = "symbol n: 3..99 input %x: f32[2, n, 8] %y = softmax(%x, axis=2) output ";
  const std::string outputs[] = {
      rolled("%x", 1),
      "add(" + rolled("%y", 3) + ", %x)",
      "softmax(" + rolled("%x", 2) + ", axis=2)",
      "sub(" + rolled("%y", 2) + ", %y)",
      "reshape(transpose(" + rolled("%y", 1) + ", perm=[1, 0, 2]), shape=[2*n, 8])",
  };
  for (const compiler::BackendPtr& backend : {compiler::open_backend("cpu"), gpu()}) {
    if (!backend) continue;
    for (const std::string& output : outputs) {
      runtime::Context context(engine_of(parse_graph(inputs + output), backend));
      for (const i64 n : {3, 7})
        EXPECT_TRUE(matches_interpreter(context, random_inputs(context.engine().graph(), {{"n", n}})))
            << output;
    }
  }
}

}  // namespace
}  // namespace kiln::test
