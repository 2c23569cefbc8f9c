#include "backends/cuda/attention/attention.h"

namespace kiln::cuda {
namespace {

bool bias_varies_along(const Region& region, int axis) {
  const Program& bias = region.operands[Attention::kBias];
  return bias.varies_along(axis)[bias.result];
}

/// A bias for each query and key that all heads share is nearly always a mask. The tuner cannot judge the
/// gain, since its random data hides no tile.
bool is_worth_spans(const Problem& problem) {
  constexpr i64 kLeastQueries = 256;
  constexpr i64 kLeastKeys = 512;
  const Region& region = problem.region;
  return region.operands.size() > Attention::kBias && !bias_varies_along(region, 1) &&
         bias_varies_along(region, 2) && bias_varies_along(region, 3) &&
         problem.typical_value(problem.anchor().inputs[0].dim(2)) >= kLeastQueries &&
         problem.typical_value(problem.anchor().inputs[1].dim(2)) >= kLeastKeys;
}

}  // namespace

Attention::Attention(const Problem& problem)
    : problem(problem),
      dtype(problem.anchor().inputs[0].dtype()),
      batch(problem.anchor().inputs[0].dim(0)),
      heads(problem.anchor().inputs[0].dim(1)),
      key_heads(problem.anchor().inputs[1].dim(1)),
      queries(problem.anchor().inputs[0].dim(2)),
      keys(problem.anchor().inputs[1].dim(2)),
      depth(round_up(problem.anchor().inputs[0].dim(3), 16).value()),
      value_width(round_up(problem.anchor().inputs[2].dim(3), 16).value()),
      has_spans(is_worth_spans(problem)) {}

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
          {"kHasSpans", has_spans},
          {"kZeroMaskedRows", node.attrs.flag("zero_masked_rows")}};
}

Argument Attention::scale() const {
  return arg::float32(static_cast<float>(problem.anchor().attrs.real("scale")));
}

i64 Attention::bias_registers(const ProgramCode& code, int count) const {
  if (!has_bias()) return 0;
  if (has_spans) count = 32;
  const std::vector<bool> by_row = problem.region.operands[kBias].varies_along(2);
  return i64{code.loaded_bytes} / 4 * count / 4 / bias_width() *
         (std::ranges::count(by_row, true) > 0 ? 2 : 1);
}

ProgramCode Attention::bias_code(CodeOptions options) const {
  options.numbers_elements = false;  // the scores are never stored, and may be many more than 2^31
  if (has_bias()) return print_program(problem.region.operands[kBias], problem.region, options);
  return {.text = "  struct Args {};\n", .arguments = arg::structure({})};
}

Dim Attention::distinct_masks() const {
  return has_spans && bias_varies_along(problem.region, 0) ? batch : 1;
}

Argument Attention::spans() const {
  return arg::structure(
      {arg::pointer(Address::workspace()), arg::int32(distinct_masks() == 1 ? 0 : queries)});
}

Proposal Attention::with_spans(Proposal proposal) const {
  if (!has_spans) return proposal;
  constexpr int kThreads = 128;
  constexpr i64 kSpanBytes = 16;
  const Dim rows = distinct_masks() * queries;
  const ProgramCode bias = bias_code({.width = 4});
  const KernelCall call{
      .header = "attention_spans.cuh",
      .function = "find_key_spans",
      .types = {cuda::settings({{"kThreads", kThreads},
                                {"kHalfBias", problem.anchor().inputs[kBias].dtype() == DType::F16}}),
                bias.text},
      .arguments = {bias.arguments, arg::pointer(Address::workspace()), arg::int32(rows),
                    arg::divisor(queries), arg::int32(keys)},
      .grid = {ceil_div(rows, kThreads / 32), 1, 1},
      .threads = kThreads};
  proposal.name += "-spans";
  proposal.guard *= bias.guard * is_less(32 * rows, kMaxNarrowIndex);
  proposal.workspace_bytes = rows * kSpanBytes;
  proposal.calls.insert(proposal.calls.begin(), call);
  return proposal;
}

}  // namespace kiln::cuda
