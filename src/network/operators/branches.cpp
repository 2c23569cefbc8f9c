// If.
#include <algorithm>

#include "base/log.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

const Network& network_of(const Call& c, bool which) {
  return c.network(which ? "then_branch" : "else_branch");
}

Results inline_branch(const Call& c, bool which) {
  return c.scope().nested(c.frame()).run(network_of(c, which), {});
}

/// A branch lowered into a graph of its own.
struct Branch {
  Frame frame;
  std::vector<Item> outputs;
  std::vector<Problem> problems;

  explicit Branch(Frame& outer) : frame(&outer) {}

  void lower(const Call& c, bool which) {
    try {
      outputs = c.scope().nested(frame).run(network_of(c, which), {});
    } catch (const Problems& error) {
      problems = error.list;
    }
  }

  /// Both branches take the same arguments.
  void take_arguments_of(const Branch& other, const Frame& outer) {
    for (const Value argument : other.frame.arguments()) frame.capture(outer, argument);
  }

  /// Models hold branches meant for other shapes than the present ones. Running such a branch would fail.
  bool cannot_run() const { return std::ranges::any_of(problems, &Problem::is_invalid); }
};

Results assume_branch(Builder& b, const Call& c, Value condition, bool which, const Branch& other) {
  const Problem& problem = *std::ranges::find_if(other.problems, &Problem::is_invalid);
  const std::string message = fmt::format("the {} branch cannot run: {}: {}", which ? "else" : "then",
                                          problem.subject, problem.reason);
  log(LogLevel::Info, "node '{}': {}", c.layer().name, message);
  b.check(is_equal(c.frame().sizes(condition, 1)[0], which), message);
  return inline_branch(c, which);
}

bool have_one_form(const Item& a, const Item& b) {
  const auto* first = std::get_if<Value>(&a);
  const auto* second = std::get_if<Value>(&b);
  return first != nullptr && second != nullptr && first->rank() == second->rank();
}

Results emit_if(Builder& b, Value condition, Branch& yes, Branch& no) {
  Attrs attrs;
  Shape defined;
  for (std::size_t i = 0; i < yes.outputs.size(); ++i) {
    Shape shape = tensor_in(yes.outputs[i]).shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim& other = tensor_in(no.outputs[i]).shape()[axis];
      if (shape[axis] == other) continue;
      const i64 low = std::max<i64>(std::min(shape[axis].bounds().low, other.bounds().low), 0);
      const i64 high = std::min(std::max(shape[axis].bounds().high, other.bounds().high), kMaxExtent);
      shape[axis] = b.new_symbol("size", {low, high});
      if (!shape[axis].is_static()) defined.push_back(shape[axis]);
    }
    attrs.set({fmt::format("shape{}", i), shape});
    for (Branch* branch : {&yes, &no})
      branch->frame.builder().output(fmt::format("out{}", i), tensor_in(branch->outputs[i]));
  }
  std::vector<Value> operands = yes.frame.arguments();
  operands.insert(operands.begin(), condition);
  attrs.set({"defines", defined});
  attrs.set({"then", GraphPtr(yes.frame.finish())});
  attrs.set({"else", GraphPtr(no.frame.finish())});
  return b.emit(ops::kIf, operands, attrs).results();
}

Results branch(Builder& b, const Call& c) {
  const Value condition = c.frame().fold(b.reshape(c[0], {}));
  if (c.frame().contents().is_constant(condition)) return inline_branch(c, c.static_integer(0, "cond") != 0);

  Branch yes(c.frame());
  Branch no(c.frame());
  yes.lower(c, true);
  no.take_arguments_of(yes, c.frame());
  no.lower(c, false);
  yes.take_arguments_of(no, c.frame());
  if (yes.cannot_run() != no.cannot_run())
    return assume_branch(b, c, condition, no.cannot_run(), no.cannot_run() ? no : yes);
  yes.problems.insert(yes.problems.end(), no.problems.begin(), no.problems.end());
  if (!yes.problems.empty()) throw Problems(yes.problems);

  if (std::ranges::equal(yes.outputs, no.outputs, have_one_form)) return emit_if(b, condition, yes, no);
  const Tensor decided =
      c.frame().static_tensor(condition, "the condition of branches that give sequences or different ranks");
  return inline_branch(c, decided.to_integers()[0] != 0);
}

const Family kBranches("Control flow", {{"If", branch, 1, "else_branch then_branch",
                                         "Static condition if the branches give sequences, optionals or "
                                         "different ranks. A branch that does not fit the "
                                         "shapes of its inputs is an error only when it is taken."}});

}  // namespace
}  // namespace kiln::network
