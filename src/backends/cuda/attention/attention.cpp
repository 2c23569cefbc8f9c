#include "backends/cuda/attention/attention.h"

namespace kiln::cuda {

Attention::Attention(const Problem& problem)
    : problem(problem),
      dtype(problem.anchor().inputs[0].dtype()),
      batch(problem.anchor().inputs[0].dim(0)),
      heads(problem.anchor().inputs[0].dim(1)),
      key_heads(problem.anchor().inputs[1].dim(1)),
      queries(problem.anchor().inputs[0].dim(2)),
      keys(problem.anchor().inputs[1].dim(2)),
      depth(round_up(problem.anchor().inputs[0].dim(3), 16).value()),
      value_width(round_up(problem.anchor().inputs[2].dim(3), 16).value()) {}

i64 Attention::panel_bytes() const {
  const auto bytes = static_cast<i64>(bytes_of(dtype));
  return round_up(depth * bytes, i64{128}) + round_up(value_width * bytes, i64{128});
}

std::vector<Setting> Attention::settings() const {
  const Node& node = problem.anchor();
  return {{"Element", dtype},
          {"kHeadSize", node.inputs[0].dim(3).value()},
          {"kValueSize", node.inputs[2].dim(3).value()},
          {"kDepth", depth},
          {"kValueWidth", value_width},
          {"kHasBias", has_bias()},
          {"kZeroMaskedRows", node.attrs.flag("zero_masked_rows")}};
}

Argument Attention::scale() const {
  return arg::float32(static_cast<float>(problem.anchor().attrs.real("scale")));
}

i64 Attention::bias_registers(const ProgramCode& code, int count) const {
  if (!has_bias()) return 0;
  const std::vector<bool> by_row = problem.region.operands[kBias].varies_along(2);
  return i64{code.loaded_bytes} / 4 * count / 4 / bias_width() *
         (std::ranges::count(by_row, true) > 0 ? 2 : 1);
}

ProgramCode Attention::bias_code(CodeOptions options) const {
  options.numbers_elements = false;  // the scores are never stored, and may be many more than 2^31
  if (has_bias()) return print_program(problem.region.operands[kBias], problem.region, options);
  return {.text = "  struct Args {};\n", .arguments = arg::structure({})};
}

}  // namespace kiln::cuda
