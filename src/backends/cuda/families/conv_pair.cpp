// The attributes are those of the second conv; those of the first, with a prefix; and {between}, the
// elementwise nodes in order. Those name their operands by number: the first's result, the terms, and then
// the nodes themselves.
#include "backends/cuda/families/conv_pair.h"

#include <algorithm>

#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/tiled_conv.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kPrefix = "first_";
constexpr std::size_t kFirstTerm = 3;

/// The elementwise work that leads from one convolution to a value.
struct Way {
  const Node* conv = nullptr;
  std::vector<Value> terms;
  std::vector<Value> steps;  ///< each after its operands

  /// False if `value` depends on anything but constants and one convolution.
  bool trace(Value value) {
    constexpr std::size_t kMostValues = 24;
    if (number_of(value) >= 0) return true;
    if (passes::viewed(passes::uncast(value)).made_by(ops::kConstant)) {
      terms.push_back(value);
    } else if (value.made_by(ops::kConv) && !conv) {
      conv = value.node;
    } else {
      const OpDef& op = *value.node->op;
      if (op.op_class != OpClass::Elementwise || op.scalar == ScalarOp::Bitcast || ++visits_ > kMostValues ||
          !std::ranges::all_of(value.node->inputs, [&](Value input) { return trace(input); })) {
        return false;
      }
      steps.push_back(value);
    }
    return true;
  }

  /// Whether nothing else reads what lies on the way to `end`.
  bool is_private(const passes::Rewriter& rw, Value end) const {
    const auto is_read_only_here = [&](Value value) {
      i64 uses = value == end ? 1 : 0;
      for (const Value step : steps) uses += std::ranges::count(step.node->inputs, value);
      return rw.uses(value) == uses;
    };
    return is_read_only_here(conv->result()) && std::ranges::all_of(steps, is_read_only_here);
  }

  /// For each step: its op, its type, whether that is narrowed, the count of its operands, and their numbers.
  Extents encoded() const {
    Extents code;
    for (const Value step : steps) {
      const Node& node = *step.node;
      code.insert(code.end(), {static_cast<i64>(node.op->scalar), static_cast<i64>(step.dtype()),
                               node.narrowed ? 1 : 0, std::ssize(node.inputs)});
      for (const Value input : node.inputs) code.push_back(number_of(input));
    }
    return code;
  }

 private:
  i64 number_of(Value value) const {
    if (value.node == conv) return 0;
    if (const auto term = std::ranges::find(terms, value); term != terms.end())
      return 1 + term - terms.begin();
    const auto step = std::ranges::find(steps, value);
    return step == steps.end() ? -1 : 1 + std::ssize(terms) + (step - steps.begin());
  }

  std::size_t visits_ = 0;
};

std::optional<TiledConv> pairable(const Node& conv, const Target& target) {
  const std::optional<TiledConv> tiled = TiledConv::of(conv, target);
  const bool fits = tiled && multiplies_floats(conv, target) && tiled->outputs <= kMostPairedChannels &&
                    conv.inputs[1].made_by(ops::kConstant);
  return fits ? tiled : std::nullopt;
}

bool is_faster_paired(const TiledConv& first, const TiledConv& second, const Target& target) {
  constexpr i64 kTileWidth = 16, kTileHeight = 32;
  if (second.halo_columns() > kTileWidth / 2 || second.halo_rows() > kTileHeight / 4) return false;
  const auto work = [](const TiledConv& conv) {
    return round_up(conv.inputs, 32 / conv.element_bytes()) * round_up(conv.outputs, 8) * conv.tap_rows *
           conv.tap_columns;
  };
  const i64 kept = (kTileWidth - second.halo_columns()) * (kTileHeight - second.halo_rows());
  i64 paired_work = (work(first) + work(second)) * kTileWidth * kTileHeight / kept;
  if (target.has_wgmma()) paired_work = paired_work * 3 / 2;  // mma.sync is that much slower
  const auto seconds = [&](i64 channels_moved, i64 multiply_adds) {
    return seconds_per_pixel(target, first.dtype, channels_moved, multiply_adds);
  };
  return seconds(first.inputs + second.outputs, paired_work) <
         seconds(first.inputs + first.outputs, work(first)) +
             seconds(second.inputs + second.outputs, work(second));
}

std::vector<Type> infer(const Node& pair) { return ConvPair(pair).second.types; }

}  // namespace

const OpDef kPairedConv{"paired_conv", OpClass::Named, infer};

ConvPair::ConvPair(const Node& pair)
    : first{.op = &ops::kConv,
            .inputs = {pair.inputs[0], pair.inputs[1]},
            .narrowed = pair.attrs.flag("sums_narrowed")},
      second{.op = &ops::kConv,
             .inputs = {middle.result(), pair.inputs[2]},
             .attrs = pair.attrs,
             .narrowed = pair.narrowed} {
  for (const auto& [name, value] : pair.attrs.entries()) {
    if (name.starts_with(kPrefix)) first.attrs.set({name.substr(kPrefix.size()), value});
  }
  first.types = ops::kConv.infer(first);
  middle.types = {{pair.inputs[2].dtype(), first.types[0].shape}};
  second.types = ops::kConv.infer(second);
}

Program between_convs(const Region& pair) {
  const ConvPair convs(*pair.anchor);
  Program program = Program::over(convs.first.types[0].shape);
  std::vector<int> numbered{add_instruction(program, {.kind = Instruction::Kind::Anchor,
                                                      .dtype = convs.first.types[0].dtype,
                                                      .narrowed = convs.first.narrowed})};
  for (const Program& term : std::span(pair.operands).subspan(kFirstTerm))
    numbered.push_back(add_program(program, term));

  const Extents code = pair.anchor->attrs.integers("between");
  program.result = 0;
  for (auto next = code.begin(); next != code.end();) {
    Instruction step{.kind = Instruction::Kind::Scalar};
    step.op = static_cast<ScalarOp>(*next++);
    step.dtype = static_cast<DType>(*next++);
    step.narrowed = *next++ != 0;
    for (i64 count = *next++; count > 0; --count) step.args.push_back(numbered[*next++]);
    numbered.push_back(program.result = add_instruction(program, std::move(step)));
  }
  return program;
}

passes::Rule pair_convs(const Target& target) {
  return [&target](passes::Rewriter& rw, const Node& node) -> passes::Replacement {
    const std::optional<TiledConv> second = node.is(ops::kConv) ? pairable(node, target) : std::nullopt;
    Way way;
    if (!second || !way.trace(node.inputs[0]) || !way.conv || !way.is_private(rw, node.inputs[0])) return {};
    const std::optional<TiledConv> first = pairable(*way.conv, target);
    if (!first || first->dtype != second->dtype || !is_faster_paired(*first, *second, target)) return {};

    Attrs attrs = node.attrs.with({"between", way.encoded()}).with({"sums_narrowed", way.conv->narrowed});
    for (const auto& [name, value] : way.conv->attrs.entries())
      attrs.set({std::string(kPrefix) + name, value});
    std::vector<Value> operands{way.conv->inputs[0], way.conv->inputs[1], node.inputs[1]};
    operands.insert(operands.end(), way.terms.begin(), way.terms.end());
    return rw.emit(kPairedConv, operands, attrs).result();
  };
}

}  // namespace kiln::cuda
