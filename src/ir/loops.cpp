#include "ir/loops.h"

namespace kiln {
namespace {

/// The body gives a condition, the carried values and the rows, of which there are `row_count` each.
std::vector<Value> emit_loop(Builder& b, std::vector<Value> operands, const std::vector<Value>& carried,
                             const std::vector<Value>& arguments, const Dim& row_count,
                             const LoopBody& body) {
  const auto graph = std::make_shared<Graph>();
  Builder inner(*graph, &b);
  const auto pass = [&](Value value) {
    operands.push_back(value);
    return inner.input(fmt::format("in{}", graph->inputs().size()), value.type());
  };
  Trip trip{inner.input("trip", {DType::I64, {}})};
  for (const Value value : carried) trip.carried.push_back(pass(value));
  for (const Value value : arguments) {
    // Weights stay constants in the body, so that tactics can pack them.
    const Node* constant = value.made_by(ops::kConstant);
    trip.arguments.push_back(constant ? inner.copy(*constant, {}).result() : pass(value));
  }

  const std::vector<Value> results = body(inner, trip);
  Attrs attrs{{"body", GraphPtr(graph)}, {"carried", carried.size()}, {"defines", Shape()}};
  inner.output("condition", results[0]);
  for (std::size_t i = 0; i + 1 < results.size(); ++i) {
    const Value result =
        i < carried.size() ? inner.assume_shape(results[i + 1], carried[i].shape()) : results[i + 1];
    inner.output(fmt::format("out{}", i), result);
    Shape shape = result.shape();
    if (i >= carried.size()) shape.insert(shape.begin(), row_count);
    attrs.set({fmt::format("shape{}", i), std::move(shape)});
  }
  graph->remove_dead_nodes();
  return b.emit(ops::kLoop, std::move(operands), std::move(attrs)).results();
}

}  // namespace

std::vector<Value> counted_loop(Builder& b, const Dim& trips, const std::vector<Value>& carried,
                                const std::vector<Value>& arguments, const LoopBody& body) {
  if (trips == 1) {
    std::vector<Value> results = body(b, {b.dim(0), carried, arguments});
    for (std::size_t i = carried.size(); i < results.size(); ++i) results[i] = b.unsqueeze(results[i], 0);
    return results;
  }
  return emit_loop(b, {b.dim(trips), b.scalar(1, DType::Bool)}, carried, arguments, trips,
                   [&](Builder& inner, const Trip& trip) {
                     std::vector<Value> results = body(inner, trip);
                     results.insert(results.begin(), inner.scalar(1, DType::Bool));
                     return results;
                   });
}

std::vector<Value> conditional_loop(Builder& b, Value limit, Value condition,
                                    const std::vector<Value>& carried, const std::vector<Value>& arguments,
                                    const LoopBody& body) {
  return emit_loop(b, {limit, condition}, carried, arguments, 0, body);
}

}  // namespace kiln
