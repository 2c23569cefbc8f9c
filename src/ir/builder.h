#pragma once

#include <optional>
#include <unordered_map>
#include <variant>

#include "ir/graph.h"
#include "ir/ops.h"

namespace kiln {

/// An operand of an elementwise op. A number or a Dim takes the type of the value beside it.
struct Operand : std::variant<Value, double, Dim> {
  Operand(Value value) : variant(value) {}
  Operand(double number) : variant(number) {}
  Operand(Dim size) : variant(std::move(size)) {}
  template <std::integral T>
  Operand(T number) : variant(Dim(number)) {}
};

/// first, first + 1, ... end - 1
Extents axis_range(i64 first, i64 end);

/// Adds nodes to a graph. emit() adds exactly the node asked for. The other methods accept negative axes,
/// broadcast as NumPy does, skip what would change nothing, and add checks for what they assume of symbolic
/// sizes. All throw Error for operands that cannot fit.
class Builder {
 public:
  /// The builder of a nested graph names the one around it, so that their symbols stay distinct.
  explicit Builder(Graph& graph, Builder* outer = nullptr);

  /// While it lives, new nodes come from `origin`, or stand for `node` and take its origin and narrowing.
  class Scope {
   public:
    Scope(Builder& builder, Origin origin, bool narrowed = false);
    Scope(Builder& builder, const Node& node) : Scope(builder, node.origin, node.narrowed) {}
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Builder& builder_;
    Origin outer_origin_;
    bool outer_narrowed_;
  };

  const Graph& graph() const { return graph_; }
  Value input(std::string name, Type type);
  void output(std::string name, Value value);
  /// Reuses an equal node if there is one.
  const Node& emit(const OpDef& op, std::vector<Value> inputs, Attrs attrs = {});
  /// A node of another graph, on new operands.
  const Node& copy(const Node& node, std::vector<Value> inputs);
  /// Records that `value` also stands for those source layers.
  void add_origin(Value value, const Origin& origin);

  // Sizes.

  /// A symbol named after `hint` that this builder and those around it have not given out or seen defined.
  Dim new_symbol(std::string_view hint, Bounds bounds = {0, kMaxExtent});
  /// Keeps new_symbol() from giving out any name that `graph` uses.
  void reserve_symbols(const Graph& graph);
  /// Running fails with `message` unless `condition` is nonzero; each {} in it stands for the next of
  /// `values`.
  void check(const Dim& condition, std::string message, Shape values = {});
  /// The elements of a small integer tensor as new symbols. The host must wait for them, and checks their
  /// bounds.
  Shape bind(Value sizes, Bounds bounds);
  /// `x` under a shape of the same rank that must equal its own when running.
  Value assume_shape(Value x, const Shape& shape);

  // Sources.

  Value constant(Tensor value, std::string name = {});
  Value scalar(double value, DType dtype);
  Value full(const Shape& shape, double value, DType dtype);
  Value dims(Shape values, Shape shape);
  Value dim(const Dim& value) { return dims({value}, {}); }
  Value iota(Shape shape, i64 axis);

  // Elementwise.

  Value elementwise(const OpDef& op, const std::vector<Operand>& operands);
#define KILN_UNARY(name, Name, domain) \
  Value name(Value x) { return emit(ops::k##Name, {x}).result(); }
#define KILN_BINARY(name, Name, domain) \
  Value name(const Operand& a, const Operand& b) { return elementwise(ops::k##Name, {a, b}); }
  KILN_UNARY_OPS(KILN_UNARY)
  KILN_BINARY_OPS(KILN_BINARY)
#undef KILN_UNARY
#undef KILN_BINARY
  Value select(Value condition, const Operand& yes, const Operand& no);
  Value clamp(Value x, const Operand& low, const Operand& high) { return min(max(x, low), high); }
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  // Views.

  Value reshape(Value x, Shape shape);
  /// Merges axes first to end - 1 into one.
  Value flatten(Value x, int first, int end);
  Value unflatten(Value x, i64 axis, const Shape& parts);
  Value unsqueeze(Value x, i64 axis);
  Value squeeze(Value x, i64 axis);
  Value transpose(Value x, const Extents& perm);
  Value slice(Value x, Shape starts, Shape steps, Shape shape);
  Value slice_axis(Value x, i64 axis, const Dim& start, const Dim& size, const Dim& step = 1);
  Value flip(Value x, i64 axis);
  Value broadcast_to(Value x, const Shape& shape);
  /// The shape to which both broadcast.
  Shape broadcast_shape(const Shape& a, const Shape& b);
  std::vector<Value> broadcast_together(std::vector<Value> values);
  /// A negative amount crops.
  Value pad(Value x, const Shape& before, const Shape& after, Value fill);
  Value pad_axis(Value x, i64 axis, const Dim& before, const Dim& after, Value fill);
  Value concat(std::vector<Value> parts, i64 axis);

  // Indexing. Indices are of any integer type, and not negative.

  Value gather(Value data, std::vector<Value> indices);
  /// Replaces `axis` of data by the axes of `indices`, as numpy.take does.
  Value take(Value data, Value indices, i64 axis);
  /// `indices` has data's rank and the result's shape, as for numpy.take_along_axis.
  Value take_along(Value data, Value indices, i64 axis);
  /// ScalarOp::None replaces.
  Value scatter(Value data, Value updates, std::vector<Value> indices, ScalarOp combiner = ScalarOp::None);
  /// What each tap of a sliding filter sees of x[n, c, space...], as [n, c, taps..., positions...].
  Value patches(Value x, const Shape& taps, const Window& window, Value fill);

  // Along axes. Reduced axes stay, with size 1.

  Value reduce(ScalarOp combiner, Value x, Extents axes);
  Value sum(Value x, Extents axes) { return reduce(ScalarOp::Add, x, std::move(axes)); }
  Value mean(Value x, const Extents& axes);
  Value scan(ScalarOp combiner, Value x, i64 axis);
  Value argsort(Value x, i64 axis, bool descending);

  // Named ops. The result has the operands' type unless one is given.

  /// As numpy.matmul.
  Value matmul(Value a, Value b, std::optional<DType> dtype = {});
  Value conv(Value x, Value w, const Window& window, i64 groups = 1, std::optional<DType> dtype = {});
  Value conv_transpose(Value x, Value w, const Window& window, i64 groups = 1);
  Value pool(Value x, std::string kind, const Shape& taps, const Window& window);
  Value softmax(Value x, i64 axis);
  Value normalize(Value x, Extents axes, double epsilon, bool center);

 private:
  const Node& append(Node node);
  Value materialize(const Operand& operand, DType dtype);
  Value convolve(const OpDef& op, Value x, Value w, const Window& window, i64 groups, DType dtype);
  Value checked_window_result(const Node& node);
  std::unordered_map<std::string, int>& symbol_names();

  Graph& graph_;
  Builder* outer_;
  Origin origin_;
  bool narrowed_ = false;
  std::unordered_multimap<u64, const Node*> nodes_by_hash_;
  std::unordered_map<Value, Shape> bound_values_;
  std::unordered_map<std::string, int>
      symbol_names_;  ///< each name in use, with the last suffix tried for it
};

}  // namespace kiln
