#include "network/lowering/scope.h"

#include <algorithm>
#include <set>

#include "base/cancellation.h"
#include "kiln/progress.h"
#include "network/limits.h"
#include "network/lowering/order.h"
#include "network/operators/table.h"

namespace kiln::network {
namespace {

/// A function that fails, and is called by functions that are, would otherwise be reported without end.
constexpr std::size_t kMostProblems = 1000;

std::string subject_of(const std::string& prefix, const Layer& layer) {
  return fmt::format("node '{}{}' ({}{}{})", prefix, label_of(layer), layer.domain,
                     layer.domain.empty() ? "" : ".", layer.op_type);
}

void require_few_axes(std::string_view value, int rank) {
  if (rank > kMostAxes) at_most(kMostAxes, rank, fmt::format("the rank of '{}'", value));
}

void require_few_elements(std::string_view name, Value value) {
  if (is_static(value.shape()) && value.size().value() > kMaxExtent)
    at_most(kMaxExtent, value.size().value(), fmt::format("the number of elements of '{}'", name));
}

/// Lists what can be refused without knowing any input, in the layer and in all that it contains or calls.
void add_refusals(const Model& model, const std::string& prefix, const Layer& layer, int depth,
                  std::set<const Function*>& seen, std::vector<Problem>& problems) {
  if (depth > kDeepestNesting) return;
  if (const Function* function = model.function_for(layer)) {
    if (!seen.insert(function).second) return;
    for (const Layer& inner : function->body->layers) {
      add_refusals(model, fmt::format("{}{}/", prefix, label_of(layer)), inner, depth + 1, seen, problems);
    }
    return;
  }
  try {
    operator_for(layer);
  } catch (const Unsupported& refusal) {
    problems.push_back({subject_of(prefix, layer), refusal.cause(), true});
  }
  for (const auto& [name, attribute] : layer.attributes) {
    const auto* nested = std::get_if<NetworkPtr>(&attribute);
    if (nested == nullptr) continue;
    for (const Layer& inner : (*nested)->layers)
      add_refusals(model, prefix, inner, depth + 1, seen, problems);
  }
}

}  // namespace

Model::Model(const Network& network) {
  for (const Function& function : network.functions) functions[{function.domain, function.name}] = &function;
}

const Function* Model::function_for(const Layer& layer) const {
  const auto found = functions.find({layer.domain, layer.op_type});
  return found == functions.end() ? nullptr : found->second;
}

std::vector<Problem> refusals_in(const Network& network) {
  const Model model(network);
  std::set<const Function*> seen;
  std::vector<Problem> problems;
  for (const Layer& layer : network.layers) add_refusals(model, "", layer, 0, seen, problems);
  return problems;
}

Scope Scope::nested(Frame& frame) const {
  Scope scope(model_, frame);
  scope.outer_ = this;
  scope.caller_attributes_ = caller_attributes_;
  scope.prefix_ = prefix_;
  scope.depth_ = depth_ + 1;
  return scope;
}

void Scope::reject(std::string_view name, Problem problem) {
  names_[name] = Failed();
  problems_.push_back(std::move(problem));
}

const Attribute* Scope::resolve(const Attribute& attribute) const {
  const auto* reference = std::get_if<AttributeReference>(&attribute);
  if (reference == nullptr) return &attribute;
  require(caller_attributes_ != nullptr, "an attribute refers to '{}' outside any function", reference->name);
  const auto found = caller_attributes_->find(reference->name);
  return found == caller_attributes_->end() ? nullptr : &found->second;
}

std::vector<Item> Scope::run(const Network& network, const std::vector<Item>& inputs,
                             std::span<const std::string> extra_outputs) {
  require(inputs.size() <= network.inputs.size(), "{} inputs are given to a graph that takes {}",
          inputs.size(), network.inputs.size());
  at_most(kDeepestNesting, depth_, "the nesting of branches, loops and functions");
  model_.layers_seen += std::max<i64>(std::ssize(network.layers), 1);
  if (model_.layers_seen > kMostLayers) {
    throw OverLimit(fmt::format(
        "the model has more than {} nodes, counting each call of a function and each unrolled trip",
        kMostLayers));
  }
  names_.reserve(network.weights.size() + network.layers.size());
  for (std::size_t i = 0; i < network.inputs.size(); ++i) {
    names_.emplace(network.inputs[i].name, i < inputs.size() ? inputs[i] : Absent());
  }
  for (const Weight& weight : network.weights) names_.emplace(weight.name, &weight);

  std::vector<std::string_view> wanted;
  for (const Declaration& output : network.outputs) wanted.push_back(output.name);
  wanted.insert(wanted.end(), extra_outputs.begin(), extra_outputs.end());
  std::set<const Function*> seen;
  for (const Layer* layer : layers_in_order(network, wanted)) {
    stop_if_cancelled();
    const bool lowered = !reads_failure(*layer) && try_to_lower(*layer);
    model_.operations_made += frame_.take_node_count();
    at_most(kMostOperations, model_.operations_made, "the number of operations in all graphs");
    if (lowered) continue;
    for (const std::string& output : layer->outputs) names_[output] = Failed();
    add_refusals(model_, prefix_, *layer, depth_, seen, problems_);
    if (problems_.size() >= kMostProblems) break;
  }
  if (!problems_.empty()) throw Problems(std::move(problems_));

  std::vector<Item> outputs;
  outputs.reserve(wanted.size());
  for (const std::string_view name : wanted) outputs.push_back(lookup(name));
  return outputs;
}

Item Scope::lookup(std::string_view name) const {
  if (name.empty()) return Absent();
  const Scope* owner = this;
  while (owner != nullptr && !owner->names_.contains(name)) owner = owner->outer_;
  require(owner != nullptr, "no input, weight or node gives the value '{}'", name);
  const Entry& entry = owner->names_.at(name);

  if (const auto* const* weight = std::get_if<const Weight*>(&entry)) {
    const auto* tensor = std::get_if<Tensor>(&(*weight)->value);
    if (tensor == nullptr)
      refuse("weight '{}': {}", name, std::get<Unrepresentable>((*weight)->value).reason);
    require_few_axes(name, tensor->rank());
    return frame_.builder().constant(*tensor, owner->prefix_ + (*weight)->name);
  }
  Item item = std::get<Item>(entry);
  if (auto* value = std::get_if<Value>(&item)) {
    require_few_axes(name, value->rank());
    require_few_elements(name, *value);
    *value = frame_.capture(owner->frame_, *value);
  }
  if (auto* sequence = std::get_if<Sequence>(&item)) {
    for (Value& value : *sequence) value = frame_.capture(owner->frame_, value);
  }
  return item;
}

bool Scope::reads_failure(const Layer& layer) const {
  return !problems_.empty() && std::ranges::any_of(names_read_by(layer), [&](std::string_view name) {
    const auto found = names_.find(name);
    return found != names_.end() && std::holds_alternative<Failed>(found->second);
  });
}

bool Scope::try_to_lower(const Layer& layer) {
  try {
    lower(layer);
    return true;
  } catch (const Problems& inner) {
    problems_.insert(problems_.end(), inner.list.begin(), inner.list.end());
  } catch (const Undecided& error) {
    problems_.push_back({subject_of(prefix_, layer), error.cause(), false, error.needs});
  } catch (const Unsupported& error) {
    problems_.push_back({subject_of(prefix_, layer), error.cause(), true});
  } catch (const InternalError&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const OverLimit& error) {
    if (depth_ > 0) throw;
    throw OverLimit(fmt::format("{}: {}", subject_of(prefix_, layer), error.cause()));
  } catch (const Error& error) {
    problems_.push_back({subject_of(prefix_, layer), error.cause()});
  }
  return false;
}

void Scope::lower(const Layer& layer) {
  const Builder::Scope origin(frame_.builder(), {prefix_ + std::string(label_of(layer))});
  const Function* function = model_.function_for(layer);
  const Operator* op = function == nullptr ? &operator_for(layer) : nullptr;
  std::vector<Item> inputs;
  inputs.reserve(layer.inputs.size());
  for (const std::string& name : layer.inputs) inputs.push_back(lookup(name));

  std::vector<Item> results = op == nullptr
                                  ? call(*function, layer, inputs)
                                  : op->lower(frame_.builder(), Call(*this, layer, std::move(inputs)));
  for (std::size_t i = 0; i < layer.outputs.size(); ++i) {
    if (layer.outputs[i].empty()) continue;
    if (i >= results.size()) refuse("output {} ('{}') is not supported", i, layer.outputs[i]);
    if (auto* value = std::get_if<Value>(&results[i])) *value = frame_.fold(*value);
    names_[layer.outputs[i]] = std::move(results[i]);
  }
}

std::vector<Item> Scope::call(const Function& function, const Layer& layer,
                              const std::vector<Item>& inputs) const {
  if (depth_ >= kDeepestNesting) {
    throw OverLimit(fmt::format("function '{}' calls itself, or lies deeper than kiln's limit of {} calls",
                                function.name, kDeepestNesting));
  }
  Attributes attributes = function.defaults;
  for (const auto& [name, attribute] : layer.attributes) {
    if (const Attribute* value = resolve(attribute)) attributes[name] = *value;
  }
  Scope body(model_, frame_);
  body.caller_attributes_ = &attributes;
  body.prefix_ = fmt::format("{}{}/", prefix_, label_of(layer));
  body.depth_ = depth_ + 1;
  return body.run(*function.body, inputs);
}

}  // namespace kiln::network
