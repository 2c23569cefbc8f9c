#include "network/lowering/tracer.h"

#include <algorithm>

namespace kiln::network {
namespace {

/// Axes, flags and scales are worth an engine for each value. Pictures and signals are not.
bool is_setting(const Type& type) {
  constexpr i64 kMostScales = 16;
  return type.shape.size() <= 1 && (!is_float(type.dtype) || product(type.shape).bounds().low <= kMostScales);
}

}  // namespace

void Tracer::add(Frame& frame, Value value) {
  if (frame.contents().is_constant(value)) return;
  if (const std::optional<Shape> known = frame.contents().integers(value)) {
    for (const Dim& dim : *known) add(frame, dim);
  } else if (seen_nodes_.insert(value.node).second) {
    pending_.emplace_back(&frame, value.node);
  }
}

void Tracer::add(Frame& frame, const Dim& size) {
  for (const Dim& symbol : size.symbols()) {
    if (seen_symbols_.insert(symbol).second) follow_symbol(frame, symbol);
  }
}

void Tracer::demand(std::string_view what) {
  while (!pending_.empty()) {
    const auto [frame, node] = pending_.back();
    pending_.pop_back();
    follow(*frame, *node);
  }
  const std::string cause = fmt::format("{} must be known when the engine is built", what);
  if (!data_.empty()) refuse("{}, but depends on {}", cause, data_);
  if (needs_.empty()) refuse("{}, but is computed as it runs", cause);
  throw Undecided(cause, needs_);
}

void Tracer::follow(Frame& frame, const Node& node) {
  if (node.is(ops::kInput)) return follow_input(frame, node);
  for (const Value input : node.inputs) add(frame, input);
  for_each_dim(node, [&](const Dim& dim) { add(frame, dim); });
}

void Tracer::follow_input(Frame& frame, const Node& input) {
  const std::string& name = input.attrs.text("name");
  if (frame.outer_ == nullptr) {
    if (!is_setting(input.types[0])) data_ = fmt::format("the data in input '{}'", name);
    needs_.values.insert(name);
    return;
  }
  for (const Value argument : frame.arguments_) {
    if (frame.captures_.at(argument).node == &input) return add(*frame.outer_, argument);
  }
  needs_.loops.insert(&frame);
}

void Tracer::follow_symbol(Frame& frame, const Dim& symbol) {
  // The outermost mention is the one that gives the symbol its value.
  std::vector<Frame*> frames;
  for (Frame* each = &frame; each != nullptr; each = each->outer_) frames.insert(frames.begin(), each);
  for (Frame* each : frames) {
    for (const auto& node : each->graph_->nodes()) {
      if (node->attrs.has("defines") && std::ranges::count(node->attrs.dims("defines"), symbol) > 0) {
        if (seen_nodes_.insert(node.get()).second) pending_.emplace_back(each, node.get());
        return;
      }
      if (!node->is(ops::kInput)) continue;
      const Shape& shape = node->types[0].shape;
      const auto axis = std::ranges::find(shape, symbol);
      if (axis == shape.end()) continue;
      if (each->outer_ != nullptr) return follow_input(*each, *node);
      needs_.sizes.emplace(node->attrs.text("name"), axis - shape.begin());
      return;
    }
  }
}

}  // namespace kiln::network
