#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/attrs.h"
#include "ir/dim.h"
#include "ir/op.h"

namespace kiln {

struct Type {
  DType dtype = DType::F32;
  Shape shape;
  bool operator==(const Type&) const = default;
};

/// As in f32[n, 3].
std::string format_as(const Type& type);

/// One result of a node. It stays valid as long as the node's graph does, moves of the graph included.
struct Value {
  const Node* node = nullptr;
  int index = 0;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(i64 axis) const;
  Dim size() const { return product(shape()); }
  /// The node that makes this value, if it applies `op`.
  const Node* made_by(const OpDef& op) const;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Value&) const = default;
};

/// The names of the source layers that a node came from, sorted.
using Origin = std::vector<std::string>;
void merge_origin(Origin& into, const Origin& other);

struct Node {
  const OpDef* op = nullptr;
  std::vector<Value> inputs;
  Attrs attrs;
  std::vector<Type> types;
  Origin origin;
  /// kiln, not the model, gave the result a narrow float type. It need be rounded only where it is stored,
  /// and an overflow there is reported.
  bool narrowed = false;
  /// The position in Graph::nodes().
  int id = 0;

  bool is(const OpDef& other) const { return op == &other; }
  Value result(int index = 0) const { return {this, index}; }
  std::vector<Value> results() const;
};

inline const Type& Value::type() const { return node->types[index]; }
inline const Node* Value::made_by(const OpDef& op) const { return node->is(op) ? node : nullptr; }

/// Names a node in a message: "node 'conv1'", or its op if it has no origin.
std::string describe(const Node& node);

/// Calls `visit` for every Dim in the node's types and attributes, those of nested graphs included.
void for_each_dim(const Node& node, const std::function<void(const Dim&)>& visit);

/// A named input or output.
struct Port {
  std::string name;
  Value value;
};

/// Nodes in an order in which they can run. A Builder adds them; a pass builds a new graph from an old one.
///
/// Symbols get their values in that order too: from the shapes of the inputs, where a dimension is a bare
/// symbol, and from nodes with a `defines` attribute. A nested graph sees the symbols of the one around it,
/// but no values: it takes those as inputs. Symbol names are identifiers, unique across a graph and those
/// nested in it.
class Graph {
 public:
  const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Drops nodes that no output, check or used symbol needs. Other values stay valid. Inputs always stay.
  void remove_dead_nodes();

 private:
  friend class Builder;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace kiln

template <>
struct std::hash<kiln::Value> {
  std::size_t operator()(const kiln::Value& value) const {
    return std::hash<const kiln::Node*>()(value.node) + value.index;
  }
};
