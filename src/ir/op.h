#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "ir/scalar_op.h"

namespace kiln {

class Builder;
struct Node;
struct Type;
struct Value;

/// How an op fuses and runs. Every class but Named is primitive: each back end runs all of those.
enum class OpClass : u8 {
  Source,       ///< has no operands
  Elementwise,  ///< operands and result have one shape
  View,         ///< each result element is one operand element, found by arithmetic on the index
  Gather,
  Scatter,
  Reduce,
  Scan,
  Sort,
  Control,  ///< run by the host
  Named,    ///< kept whole for tactics, with a definition to fall back on
};

/// The one declaration of an op, which the text form, the interpreter, the passes and the back ends all read.
struct OpDef {
  std::string_view name;
  OpClass op_class;
  /// Checks a node's operands and attributes, and gives its result types. Throws Error.
  std::vector<Type> (*infer)(const Node& node);
  /// A named op's meaning in simpler ops. The node's inputs are values of the builder's graph.
  std::vector<Value> (*define)(Builder& b, const Node& node) = nullptr;
  ScalarOp scalar = ScalarOp::None;
};

/// A static one of these in the file that declares some ops makes them known by name.
struct OpRegistration {
  OpRegistration(std::initializer_list<const OpDef*> ops);
};

const OpDef* find_op(std::string_view name);
const OpDef& op_of(ScalarOp scalar);

/// An axis in 0..rank-1; a negative one counts from the end. Throws Error if it is out of range.
int resolve_axis(i64 axis, int rank);

}  // namespace kiln
