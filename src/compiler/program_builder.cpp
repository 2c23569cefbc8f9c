#include "compiler/program_builder.h"

#include <algorithm>

#include "compiler/index_map.h"
#include "ir/ops.h"

namespace kiln {
namespace {

using Kind = Instruction::Kind;

/// An element of a value, wanted only where the conditions hold.
struct Element {
  Shape index;
  Shape conditions;
  bool operator==(const Element&) const = default;
};

struct ViewStep {
  const Node* view;
  Shape before, after;
};

bool never_holds(const Shape& conditions) {
  return std::ranges::any_of(conditions, [](const Dim& condition) { return condition.bounds().high < 0; });
}

/// Small enough that sums and products of two such cannot overflow a Dim's coefficients.
bool is_modest(const Dim& dim) {
  constexpr i64 kLimit = i64{1} << 30;
  return dim.constant() < kLimit && dim.constant() > -kLimit &&
         std::ranges::all_of(dim.terms(),
                             [](const Term& term) { return std::abs(term.coefficient) < kLimit; });
}

/// A load needs no conditions if it is sure to stay inside its value.
Shape load_conditions(const Element& element, const Shape& shape) {
  Shape doubts;
  for (std::size_t axis = 0; axis < shape.size() && !element.conditions.empty(); ++axis) {
    require_inside(doubts, element.index[axis], shape[axis]);
    require_inside(doubts, 0, shape[axis]);  // a Lookup's symbol counts as inside even an empty axis
  }
  return doubts.empty() ? doubts : element.conditions;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const Shape& shape, const Placement& placement)
      : program_(Program::over(shape)), placement_(placement) {}

  Program give(Value value) && {
    program_.result = read(value, {program_.index});
    return program_.pruned();
  }

  Program store(Value root, const FusedAnchor* fused) && {
    Element element{program_.index};
    if (fused) {
      anchor_ = fused->anchor;
      for (const Node* view : fused->views) {
        const Shape before = element.index;
        element.index = result_index(*view, before, element.conditions);
        way_from_anchor_.push_back({view, before, element.index});
      }
    }
    const int value = compute(*root.node, element);
    const Strided& array = placement_.home(root)->array;
    add({.kind = Kind::Store,
         .dtype = root.dtype(),
         .args = {value},
         .expression = offset_at(array, element.index),
         .conditions = element.conditions,
         .buffer = array.buffer,
         .narrowed = program_.code[value].narrowed});
    return program_.pruned();
  }

 private:
  int read(Value value, const Element& element) {
    for (const auto& [known, instruction] : known_[value]) {
      if (known == element) return instruction;
    }
    const Home* home = placement_.home(value);
    const bool scalar_constant = value.made_by(ops::kConstant) && value.size() == 1;
    const int instruction = home && !scalar_constant
                                ? add({.kind = Kind::Load,
                                       .dtype = value.dtype(),
                                       .expression = offset_at(home->array, element.index),
                                       .conditions = load_conditions(element, value.shape()),
                                       .buffer = home->array.buffer})
                                : compute(*value.node, element);
    known_[value].emplace_back(element, instruction);
    return instruction;
  }

  int compute(const Node& node, const Element& element) {
    const DType dtype = node.types[0].dtype;
    if (&node == anchor_) return add({.kind = Kind::Anchor, .dtype = dtype, .narrowed = node.narrowed});
    if (node.is(ops::kConstant)) return constant(node.attrs.tensor("value").reshaped({}));
    if (node.is(ops::kIota)) return position(element.index[node.attrs.integer("axis")]);
    if (node.is(ops::kDims)) return dims(node, element);
    if (node.is(ops::kPad)) return pad(node, element);
    if (node.is(ops::kConcat)) return concat(node, element);
    if (node.is(ops::kGather)) return gather(node, element);
    if (is_simple_view(node))
      return read(node.inputs[0], {index_before(node, element.index), element.conditions});
    ensure(node.op->op_class == OpClass::Elementwise, "{} was left without a home", describe(node));
    std::vector<int> args;
    args.reserve(node.inputs.size());
    for (const Value input : node.inputs) args.push_back(read(input, element));
    return add({.kind = Kind::Scalar,
                .dtype = dtype,
                .op = node.op->scalar,
                .args = args,
                .narrowed = node.narrowed});
  }

  /// On the way from the anchor the index is known, and need not be found again by undoing the view.
  Shape index_before(const Node& view, const Shape& index) const {
    for (const ViewStep& step : way_from_anchor_) {
      if (map_alike(*step.view, view) && step.after == index) return step.before;
    }
    return operand_index(view, index);
  }

  int dims(const Node& node, const Element& element) {
    const Shape& values = node.attrs.dims("values");
    const Dim which = linearize(element.index, node.types[0].shape);
    int result = position(values.empty() ? 0 : values[0]);
    for (std::size_t i = 1; i < values.size(); ++i) result = choose({which - i}, position(values[i]), result);
    return result;
  }

  int pad(const Node& node, const Element& element) {
    Shape index = element.index;
    Shape inside;
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (node.types[0].shape[axis] == node.inputs[0].shape()[axis]) continue;
      index[axis] = index[axis] - node.attrs.dims("before")[axis];
      require_inside(inside, index[axis], node.inputs[0].shape()[axis]);
    }
    return read_where(inside, node.inputs[0], {index, element.conditions}, read(node.inputs[1], {}));
  }

  int concat(const Node& node, const Element& element) {
    const i64 axis = node.attrs.integer("axis");
    Shape index = element.index;
    int result = constant(Tensor::zeros(node.types[0].dtype, {}));
    for (const Value part : node.inputs) {
      Shape inside;
      require_inside(inside, index[axis], part.dim(axis));
      result = read_where(inside, part, {index, element.conditions}, result);
      index[axis] = index[axis] - part.dim(axis);
    }
    return result;
  }

  /// The element where `inside` holds, and `otherwise` elsewhere.
  int read_where(const Shape& inside, Value value, Element element, int otherwise) {
    if (never_holds(inside)) return otherwise;
    element.conditions.insert(element.conditions.end(), inside.begin(), inside.end());
    return choose(inside, read(value, element), otherwise);
  }

  int gather(const Node& node, const Element& element) {
    const Value data = node.inputs[0];
    Element source{{}, element.conditions};
    for (int axis = 0; axis < data.rank(); ++axis) {
      const int index = read(node.inputs[axis + 1], element);
      const Dim& extent = data.dim(axis);
      const std::optional<Dim> known = as_dims_[index];
      if (known && proves_less_equal(0, *known) && proves_less_equal(*known + 1, extent)) {
        source.index.push_back(*known);
        continue;
      }
      source.index.push_back(look_up(index, extent, element.conditions));
      require_inside(source.conditions, 0, extent);  // nothing can be read from an empty axis
    }
    return read(data, source);
  }

  /// A symbol for the position that instruction `index` gives.
  Dim look_up(int index, const Dim& extent, Shape conditions) {
    // A Lookup clamps anyway, and where the index is sure to be inside there is nothing to report.
    const std::optional<int> unclamped = without_clamp(index, extent);
    if (unclamped || is_table_inside(program_.code[index], extent)) {
      if (extent.bounds().low > 0) conditions.clear();
      conditions.push_back(extent.bounds().low > 0 ? -1 : -extent);
    }
    const std::vector<int> args{unclamped.value_or(index)};
    for (const Instruction& known : program_.code) {
      if (known.kind == Kind::Lookup && known.args == args && known.expression == extent &&
          known.conditions == conditions) {
        return known.symbol;
      }
    }
    const std::string name = fmt::format("#at{}", lookups_++);
    Dim symbol = extent.bounds().high > 1 ? Dim::index(name, extent) : Dim::symbol(name, {0, 1});
    add({.kind = Kind::Lookup,
         .dtype = DType::I64,
         .args = args,
         .expression = extent,
         .conditions = conditions,
         .symbol = symbol});
    return symbol;
  }

  /// x, if the instruction gives min(max(x, 0), extent - 1).
  std::optional<int> without_clamp(int index, const Dim& extent) const {
    const Instruction& upper = program_.code[index];
    if (upper.op != ScalarOp::Min || as_dims_[upper.args[1]] != extent - 1) return std::nullopt;
    const Instruction& lower = program_.code[upper.args[0]];
    return lower.op == ScalarOp::Max && as_dims_[lower.args[1]] == Dim(0) ? std::optional(lower.args[0])
                                                                          : std::nullopt;
  }

  bool is_table_inside(const Instruction& load, const Dim& extent) const {
    if (load.kind != Kind::Load || placement_.buffers()[load.buffer].role != Buffer::Role::Constant)
      return false;
    return std::ranges::all_of(placement_.buffers()[load.buffer].constant.elements<i64>(),
                               [&](i64 position) { return position >= 0 && position < extent.bounds().low; });
  }

  int choose(const Shape& conditions, int yes, int no) {
    if (never_holds(conditions)) return no;
    if (std::ranges::all_of(conditions, &Dim::is_static)) return yes;
    const int inside = add({.kind = Kind::Inside, .dtype = DType::Bool, .conditions = conditions});
    return add({.kind = Kind::Scalar,
                .dtype = program_.code[yes].dtype,
                .op = ScalarOp::Select,
                .args = {inside, yes, no},
                .narrowed = program_.code[yes].narrowed || program_.code[no].narrowed});
  }

  int constant(const Tensor& value) {
    return add({.kind = Kind::Constant, .dtype = value.dtype(), .constant = value});
  }
  int position(const Dim& value) {
    return add({.kind = Kind::Index, .dtype = DType::I64, .expression = value});
  }

  int add(Instruction instruction) {
    as_dims_.push_back(as_dim(instruction));
    program_.code.push_back(std::move(instruction));
    return static_cast<int>(program_.code.size()) - 1;
  }

  /// Integer arithmetic on positions, as an expression: a gather by such indices is only a view.
  std::optional<Dim> as_dim(const Instruction& instruction) const {
    if (instruction.kind == Kind::Index) return instruction.expression;
    if (instruction.dtype != DType::I64) return std::nullopt;
    if (instruction.kind == Kind::Constant) return instruction.constant.to_integers()[0];
    if (instruction.kind != Kind::Scalar || instruction.args.size() != 2) return std::nullopt;
    const std::optional<Dim>& a = as_dims_[instruction.args[0]];
    const std::optional<Dim>& b = as_dims_[instruction.args[1]];
    constexpr std::size_t kMostTerms = 8;
    if (!a || !b || !is_modest(*a) || !is_modest(*b) || a->terms().size() + b->terms().size() > kMostTerms)
      return std::nullopt;
    const bool rounds_down = a->bounds().low >= 0 && b->bounds().low > 0;
    switch (instruction.op) {
      case ScalarOp::Add: return *a + *b;
      case ScalarOp::Sub: return *a - *b;
      case ScalarOp::Mul: return *a * *b;
      case ScalarOp::Min: return min(*a, *b);
      case ScalarOp::Max: return max(*a, *b);
      case ScalarOp::Div: return rounds_down ? std::optional(*a / *b) : std::nullopt;
      case ScalarOp::Rem: return rounds_down ? std::optional(*a % *b) : std::nullopt;
      default: return std::nullopt;
    }
  }

  Program program_;
  const Placement& placement_;
  const Node* anchor_ = nullptr;
  std::vector<ViewStep> way_from_anchor_;
  std::unordered_map<Value, std::vector<std::pair<Element, int>>> known_;
  std::vector<std::optional<Dim>> as_dims_;  ///< by instruction
  int lookups_ = 0;
};

}  // namespace

Program operand_program(Value operand, const Placement& placement) {
  return ProgramBuilder(operand.shape(), placement).give(operand);
}

Program storing_program(Value root, const FusedAnchor* fused, const Placement& placement) {
  return ProgramBuilder(fused ? fused->anchor->types[0].shape : root.shape(), placement).store(root, fused);
}

}  // namespace kiln
