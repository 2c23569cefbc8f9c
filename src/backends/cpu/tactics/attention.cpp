// Attention for a few queries at a time, whose scores never leave the cache.
#include <algorithm>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/row_product.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

constexpr i64 kQueriesTogether = 24;

/// One head's keys or values, as the right operand of a product.
class HeadMatrix {
 public:
  HeadMatrix(const Panels& panels, simd::Strides strides, i64 queries)
      : panels_(panels),
        strides_(strides),
        packs_(!simd::is_better_unpacked(queries, strides)),
        packed_(packs_ ? panels.size() * sizeof(f32) : 0) {}

  void multiply(const simd::LeftMatrix& left, i64 rows, const f32* head, const simd::Output& output) {
    if (!packs_) {
      return simd::multiply_unpacked(left.data, left.pitch, head, strides_, rows, panels_.depth(),
                                     panels_.columns(), output);
    }
    if (head != packed_head_) panels_.pack(packed_.floats(), {0, panels_.depth()}, head, strides_);
    packed_head_ = head;
    panels_.multiply(left, rows, packed_.floats(), output);
  }

 private:
  const Panels& panels_;
  simd::Strides strides_;
  bool packs_;
  Scratch packed_;
  const f32* packed_head_ = nullptr;
};

struct AttentionTask {
  Array q, k, v;
  i64 batch, heads, key_heads, queries;
  Panels key_panels, value_panels;  ///< [d, n] and [n, e]
  simd::Scoring scoring;
  std::optional<BoundProgram> bias;
  bool bias_varies;   ///< from one query to the next
  Array destination;  ///< if the epilogue only stores
  BoundProgram epilogue;

  void operator()(const Call& call) const {
    const auto rows = static_cast<double>(batch * heads * std::max<i64>(queries, 6));
    const double row_cycles = product_cycles(static_cast<double>(key_panels.size() + value_panels.size())) +
                              static_cast<double>(key_panels.columns());
    parallel_for(batch * heads * ceil_div(queries, kQueriesTogether), rows * row_cycles,
                 [&](Range jobs) { run(call, jobs); });
  }

  void run(const Call& call, Range jobs) const {
    const i64 blocks = ceil_div(queries, kQueriesTogether);
    const i64 length = key_panels.columns();
    const i64 pitch = key_panels.padded_columns();
    const i64 width = value_panels.columns();
    HeadMatrix keys(key_panels, {k.strides[3], k.strides[2]}, queries);
    HeadMatrix values(value_panels, {v.strides[2], v.strides[3]}, queries);
    const Scratch scores(kQueriesTogether * pitch * sizeof(f32));
    const Scratch biases(bias ? kQueriesTogether * pitch * sizeof(f32) : 0);
    const Scratch results(kQueriesTogether * width * sizeof(f32));
    Executor writer(epilogue, call);
    std::optional<Executor> bias_reader;
    simd::Scoring biased = scoring;
    biased.bias_pitch = bias_varies ? length : 0;
    if (bias) bias_reader.emplace(*bias, call);

    for (i64 job = jobs.begin; job < jobs.end; ++job) {
      const i64 image = job / blocks / heads;
      const i64 head = job / blocks % heads;
      const i64 key_head = head / (heads / key_heads);
      const auto start_of = [&](const Array& array, i64 its_head) {
        return array.floats(call) + image * array.strides[0] + its_head * array.strides[1];
      };
      const Range block = share(queries, blocks, job % blocks);
      const Range rows = block + job / blocks * queries;
      keys.multiply({start_of(q, head) + block.begin * q.strides[2], q.strides[2]}, rows.size(),
                    start_of(k, key_head), {scores.floats(), pitch});
      if (bias) {
        const Range distinct{rows.begin, bias_varies ? rows.end : rows.begin + 1};
        biased.bias = reinterpret_cast<const f32*>(bias_reader->read(distinct, {0, length}, biases.data()));
      }
      simd::softmax(scores.floats(), scores.floats(), pitch, rows.size(), length, biased);
      simd::Output output{results.floats(), width};
      if (destination.buffer >= 0)
        output = {start_of(destination, head) + block.begin * destination.strides[2], destination.strides[2]};
      values.multiply({scores.floats(), pitch}, rows.size(), start_of(v, key_head), output);
      if (destination.buffer < 0) writer.run(rows, {0, width}, results.data(), width);
    }
  }
};

/// Where the product can put its results itself, which is far quicker for short rows than the executor is.
std::optional<Strided> destination_of(const Program& epilogue) {
  if (!only_stores(epilogue) || epilogue.code.back().dtype != DType::F32) return std::nullopt;
  const std::optional<Strided> array = epilogue.strided(epilogue.code.back());
  return array && array->strides.back() == 1 ? array : std::nullopt;
}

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
        destination_(destination_of(region.epilogue)),
        epilogue_(region.epilogue, {{0, 1, 2}, {3}}, typical) {
    if (region.operands.size() < 4) return;
    const Program& bias = region.operands[3];
    bias_.emplace(bias, MatrixAxes{{0, 1, 2}, {3}}, typical);
    bias_varies_ = bias.varies_along(2)[bias.result];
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
                         .key_panels = Panels(q[3], v[2]),
                         .value_panels = Panels(v[2], v[3]),
                         .scoring = scoring_,
                         .bias = bias_ ? std::optional(BoundProgram(*bias_, sizes)) : std::nullopt,
                         .bias_varies = bias_varies_,
                         .destination = destination_ ? Array(*destination_, sizes) : Array(),
                         .epilogue = {epilogue_, sizes}};
  }

 private:
  Strided q_, k_, v_;
  Shape q_shape_, v_shape_;
  simd::Scoring scoring_;
  std::optional<CompiledProgram> bias_;
  bool bias_varies_ = false;
  std::optional<Strided> destination_;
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
