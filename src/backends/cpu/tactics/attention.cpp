// Attention for a few queries at a time, whose scores never leave the cache.
#include <algorithm>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

constexpr i64 kQueriesTogether = 24;

struct AttentionTask {
  Array q, k, v;
  i64 batch, heads, key_heads, queries;
  Panels keys, values;  ///< [d, n] and [n, e]
  simd::Scoring scoring;
  std::optional<BoundProgram> bias;
  BoundProgram epilogue;

  void operator()(const Call& call) const {
    const i64 blocks = ceil_div(queries, kQueriesTogether);
    const i64 pitch = keys.padded_columns();
    const auto rows = static_cast<double>(batch * heads * std::max<i64>(queries, 6));
    const double cycles = rows * (product_cycles(static_cast<double>(keys.size() + values.size())) +
                                  static_cast<double>(pitch));
    parallel_for(batch * heads * blocks, cycles, [&](Range jobs) {
      const Scratch packed_keys(keys.size() * sizeof(f32));
      const Scratch packed_values(values.size() * sizeof(f32));
      const Scratch scores(kQueriesTogether * pitch * sizeof(f32));
      const Scratch biases(bias ? kQueriesTogether * pitch * sizeof(f32) : 0);
      const Scratch results(kQueriesTogether * values.columns() * sizeof(f32));
      Executor writer(epilogue, call);
      std::optional<Executor> bias_reader;
      if (bias) bias_reader.emplace(*bias, call);
      simd::Scoring block_scoring = scoring;
      if (bias) block_scoring.bias = biases.floats();

      const i64 sharing = heads / key_heads;
      for (i64 job = jobs.begin; job < jobs.end; ++job) {
        const i64 image = job / blocks / heads;
        const i64 head = job / blocks % heads;
        const auto start_of = [&](const Array& array, i64 own_head) {
          return array.floats(call) + image * array.strides[0] + own_head * array.strides[1];
        };
        if (job == jobs.begin || job % (blocks * sharing) == 0) {
          keys.pack(packed_keys.floats(), {0, keys.depth()}, start_of(k, head / sharing),
                    {k.strides[3], k.strides[2]});
          values.pack(packed_values.floats(), {0, values.depth()}, start_of(v, head / sharing),
                      {v.strides[2], v.strides[3]});
        }
        const i64 first = job % blocks * kQueriesTogether;
        const i64 count = std::min(kQueriesTogether, queries - first);
        const Range block = Range{first, first + count} + job / blocks * queries;
        keys.multiply({start_of(q, head) + first * q.strides[2], q.strides[2]}, count, packed_keys.floats(),
                      {scores.floats(), pitch});
        if (bias) bias_reader->run(block, {0, keys.columns()}, biases.data(), pitch);
        simd::softmax(scores.floats(), pitch, count, keys.columns(), block_scoring);
        values.multiply({scores.floats(), pitch}, count, packed_values.floats(),
                        {results.floats(), values.columns()});
        writer.run(block, {0, values.columns()}, results.data(), values.columns());
      }
    });
  }
};

class AttentionKernel : public HostKernel {
 public:
  AttentionKernel(const Region& region, const Bindings& typical)
      : q_(array_of(region, 0)),
        k_(array_of(region, 1)),
        v_(array_of(region, 2)),
        q_shape_(region.operands[0].shape),
        v_shape_(region.operands[2].shape),
        scoring_{.scale = static_cast<f32>(region.anchor->attrs.real("scale")),
                 .zero_masked_rows = region.anchor->attrs.flag("zero_masked_rows")},
        epilogue_(region.epilogue, {{0, 1, 2}, {3}}, typical) {
    if (region.operands.size() == 4) bias_.emplace(region.operands[3], MatrixAxes{{0, 1, 2}, {3}}, typical);
  }

  Task bind(const Bindings& sizes) const override {
    const Extents q = evaluate(q_shape_, sizes);
    const Extents v = evaluate(v_shape_, sizes);
    return AttentionTask{.q = {q_, sizes},
                         .k = {k_, sizes},
                         .v = {v_, sizes},
                         .batch = q[0],
                         .heads = q[1],
                         .key_heads = v[1],
                         .queries = q[2],
                         .keys = Panels(q[3], v[2]),
                         .values = Panels(v[2], v[3]),
                         .scoring = scoring_,
                         .bias = bias_ ? std::optional(BoundProgram(*bias_, sizes)) : std::nullopt,
                         .epilogue = {epilogue_, sizes}};
  }

 private:
  Strided q_, k_, v_;
  Shape q_shape_, v_shape_;
  simd::Scoring scoring_;
  std::optional<CompiledProgram> bias_;
  CompiledProgram epilogue_;
};

OperandNeed need(const Node& node, int operand) {
  if (operand == 3) return {};
  return operand == 0 ? contiguous_along_last(node.inputs[0], {0, 1, 2, 3}) : any_array(node.inputs[operand]);
}

}  // namespace

const Tactic kAttentionTactic{
    .takes = computes_in_f32,
    .need = need,
    // The heads of a token side by side, as the projection that follows reads them.
    .result_order = [](const Node&) { return Extents{0, 2, 1, 3}; },
    .choose = [](const Region&, const Bindings&) { return choice_of<AttentionKernel>("attention"); },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
