// All the steps of a recurrent layer. Threads share out the sequences if there are many, and else the columns
// of each step's product.
#include <cstring>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"
#include "ir/recurrent_layer.h"

namespace kiln::cpu {
namespace {

using Cell = RecurrentLayer::Cell;

/// Fewer sequences than this on a thread wait for the weights, and not for the arithmetic.
constexpr i64 kLeastSequences = 4;

/// The weights of some gates, as the right operand of a product.
class GateWeights {
 public:
  GateWeights(const f32* weights, const Extents& strides, i64 hidden, Range gates)
      : panels_(hidden, gates.size() * hidden), packed_(allocate_floats(panels_.size())) {
    panels_.pack(packed_.elements<f32>().data(), {0, hidden}, weights + gates.begin * hidden * strides[0],
                 {strides[1], strides[0]});
  }

  /// Going through the panels `backwards` in every other step finds the last ones still in cache.
  void multiply(const f32* states, i64 rows, const simd::Output& output, bool backwards,
                bool on_threads) const {
    const double cycles =
        product_cycles(static_cast<double>(std::max(rows, kLeastSequences) * panels_.size()));
    parallel_for(panels_.count(), on_threads ? cycles : 0, [&](Range panels) {
      for (i64 i = 0; i < panels.size(); ++i) {
        const i64 panel = backwards ? panels.end - 1 - i : panels.begin + i;
        panels_.part({panel, panel + 1})
            .multiply({states, panels_.depth()}, rows,
                      packed_.elements<const f32>().data() + panels_.offset_of(panel),
                      output.from(0, panel * panels_.width()));
      }
    });
  }

 private:
  Panels panels_;
  Tensor packed_;
};

struct Weights {
  GateWeights first;
  std::optional<GateWeights> after_reset;

  Weights(const RecurrentLayer& layer, const f32* data, const Extents& strides)
      : first(data, strides, layer.hidden, {0, layer.cell == Cell::Gru ? 2 : layer.gates()}) {
    if (layer.cell == Cell::Gru) after_reset.emplace(data, strides, layer.hidden, Range{2, 3});
  }
};

/// The elementwise part of a step, for one sequence. It overwrites `sums`, which has `hidden` for each gate.
class Gates {
 public:
  explicit Gates(i64 hidden) : hidden_(hidden) {}

  void rnn(f32* state, f32* sums) const { apply(tanh_, state, sums); }

  void lstm(f32* state, f32* cell, f32* sums) const {
    f32* const candidate = gate(sums, 3);
    sigmoid_(sums, sums, nullptr, nullptr, 3 * hidden_);
    apply(tanh_, candidate, candidate);
    apply(mul_, candidate, candidate, gate(sums, 0));
    apply(mul_, cell, cell, gate(sums, 2));
    apply(add_, cell, cell, candidate);
    apply(tanh_, state, cell);
    apply(mul_, state, state, gate(sums, 1));
  }

  /// A GRU's first half: opens its gates, and gives what the reset gate lets through of `memory`.
  void reset(f32* passed, const f32* memory, f32* sums) const {
    sigmoid_(sums, sums, nullptr, nullptr, 2 * hidden_);
    apply(mul_, passed, memory, gate(sums, 1));
  }

  void linear_reset(f32* sums, const f32* inputs, const f32* bias) const {
    f32* const candidate = gate(sums, 2);
    add_(sums, sums, inputs, nullptr, 2 * hidden_);
    apply(add_, candidate, candidate, bias);
    reset(candidate, candidate, sums);
    apply(add_, candidate, candidate, inputs + 2 * hidden_);
  }

  /// state = candidate + update * (state - candidate)
  void update(f32* state, f32* sums) const {
    f32* const candidate = gate(sums, 2);
    apply(tanh_, candidate, candidate);
    apply(sub_, state, state, candidate);
    apply(mul_, state, state, gate(sums, 0));
    apply(add_, state, state, candidate);
  }

 private:
  f32* gate(f32* sums, int which) const { return sums + which * hidden_; }
  void apply(MapLoop loop, f32* out, const f32* a, const f32* b = nullptr) const {
    loop(out, a, b, nullptr, hidden_);
  }

  i64 hidden_;
  MapLoop sigmoid_ = scalar_loop(ScalarOp::Sigmoid, DType::F32),
          tanh_ = scalar_loop(ScalarOp::Tanh, DType::F32), add_ = scalar_loop(ScalarOp::Add, DType::F32),
          sub_ = scalar_loop(ScalarOp::Sub, DType::F32), mul_ = scalar_loop(ScalarOp::Mul, DType::F32);
};

class RecurrentKernel : public HostKernel {
 public:
  RecurrentKernel(const Region& region, const Bindings& typical)
      : layer_(*RecurrentLayer::of(*region.anchor)),
        shape_(region.anchor->types[0].shape),
        projected_(array_of(region, RecurrentLayer::kProjected)),
        results_(region.results),
        weights_(array_of(region, RecurrentLayer::kWeights)),
        gates_(layer_.hidden) {
    for (const Program& operand : std::span(region.operands).subspan(RecurrentLayer::kState))
      starts_.emplace_back(operand, MatrixAxes{axis_range(0, std::ssize(operand.shape))}, typical);
    if (const f32* constant = weights_of(region, RecurrentLayer::kWeights)) {
      packed_.emplace(layer_, constant, evaluate(weights_.strides));
      unread_buffer_ = unshared_buffer_of(region, RecurrentLayer::kWeights);
    }
  }

  Task bind(const Bindings& sizes) const override {
    std::vector<BoundProgram> starts;
    for (const CompiledProgram& program : starts_) starts.emplace_back(program, sizes);
    std::vector<Array> results;
    for (const Strided& result : results_) results.emplace_back(result, sizes);
    return [this, starts, results, projected = Array(projected_, sizes), weights = Array(weights_, sizes),
            steps = shape_[0].evaluate(sizes), sequences = shape_[1].evaluate(sizes)](const Call& call) {
      std::optional<Weights> packed_here;
      const Scratch bias(layer_.hidden * sizeof(f32));
      const Scratch lengths(sequences * sizeof(i64));
      const Memory memory{
          .weights = packed_ ? *packed_ : packed_here.emplace(layer_, weights.floats(call), weights.strides),
          .steps = steps,
          .sequences = sequences,
          .inputs = projected.floats(call),
          .input_strides = {projected.strides[0], projected.strides[1]},
          .rows = results[0].floats(call),
          .states = results[1].floats(call),
          .extra = layer_.cell == Cell::Lstm ? results[2].floats(call) : bias.floats(),
          .lengths = reinterpret_cast<i64*>(lengths.data())};
      starts[0].run(call, memory.states);
      if (layer_.has_extra()) starts[1].run(call, memory.extra);
      std::fill_n(memory.lengths, sequences, steps);
      if (layer_.has_lengths) starts.back().run(call, memory.lengths);

      const i64 groups = sequences / kLeastSequences;
      if (groups < 2) return run(memory, {0, sequences}, /*on_threads=*/true);
      const auto terms = static_cast<double>(layer_.gates() * layer_.hidden * layer_.hidden);
      parallel_for(groups, product_cycles(terms * static_cast<double>(steps * sequences)), [&](Range own) {
        run(memory, {own.begin * sequences / groups, own.end * sequences / groups}, /*on_threads=*/false);
      });
    };
  }

 private:
  /// The states and cells are updated where the last of them belong.
  struct Memory {
    const Weights& weights;
    i64 steps, sequences;
    const f32* inputs;
    simd::Strides input_strides;  ///< of steps and of sequences
    f32 *rows, *states, *extra;
    i64* lengths;
  };

  void run(const Memory& memory, Range sequences, bool on_threads) const {
    const i64 count = sequences.size();
    if (count == 0) return;
    const i64 hidden = layer_.hidden;
    const i64 width = layer_.gates() * hidden;
    const Scratch sums(count * width * sizeof(f32));
    const Scratch passed(count * hidden * sizeof(f32));
    f32* const states = memory.states + sequences.begin * hidden;
    for (i64 step = 0; step < memory.steps; ++step) {
      const i64 time = layer_.reverse ? memory.steps - 1 - step : step;
      const i64 pitch = memory.input_strides.column;
      const f32* inputs = memory.inputs + time * memory.input_strides.row + sequences.begin * pitch;
      const simd::Output output{.data = sums.floats(),
                                .pitch = width,
                                .addend = layer_.cell == Cell::LinearGru ? nullptr : inputs,
                                .addend_pitch = pitch};
      memory.weights.first.multiply(states, count, output, step % 2 != 0, on_threads);
      if (const auto& last_gate = memory.weights.after_reset) {
        for (i64 i = 0; i < count; ++i)
          gates_.reset(passed.floats() + i * hidden, states + i * hidden, sums.floats() + i * width);
        last_gate->multiply(passed.floats(), count, output.from(0, 2 * hidden), step % 2 != 0, on_threads);
      }
      for (i64 i = 0; i < count; ++i) {
        const i64 sequence = sequences.begin + i;
        f32* const row = memory.rows + (time * memory.sequences + sequence) * hidden;
        if (time >= memory.lengths[sequence]) {
          std::fill_n(row, hidden, 0);
          continue;
        }
        advance(memory, sequence, sums.floats() + i * width, inputs + i * pitch);
        std::memcpy(row, states + i * hidden, hidden * sizeof(f32));
      }
    }
  }

  void advance(const Memory& memory, i64 sequence, f32* sums, const f32* inputs) const {
    f32* const state = memory.states + sequence * layer_.hidden;
    switch (layer_.cell) {
      case Cell::Rnn: return gates_.rnn(state, sums);
      case Cell::Lstm: return gates_.lstm(state, memory.extra + sequence * layer_.hidden, sums);
      case Cell::LinearGru: gates_.linear_reset(sums, inputs, memory.extra); [[fallthrough]];
      case Cell::Gru: return gates_.update(state, sums);
    }
  }

  RecurrentLayer layer_;
  Shape shape_;
  Strided projected_;
  std::vector<Strided> results_;
  Strided weights_;
  std::optional<Weights> packed_;
  Gates gates_;
  std::vector<CompiledProgram> starts_;  ///< the operands after the weights
};

OperandNeed need(const Node& node, int operand) {
  if (operand == RecurrentLayer::kProjected) return contiguous_along_last(node.inputs[operand], {0, 1, 2});
  return operand == RecurrentLayer::kWeights ? any_array(node.inputs[operand]) : OperandNeed();
}

}  // namespace

const Tactic kRecurrentTactic{
    .takes = [](const Node& node) { return RecurrentLayer::of(node).has_value(); },
    .need = need,
    .choose = [](const Region&, const Bindings&) { return choice_of<RecurrentKernel>("recurrent"); },
    .takes_epilogue = false,
    .needs_f32 = true,
};

}  // namespace kiln::cpu
