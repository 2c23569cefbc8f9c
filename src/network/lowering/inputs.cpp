#include "network/lowering/inputs.h"

#include <algorithm>
#include <unordered_set>

namespace kiln::network {
namespace {

std::string shape_as_declared(const std::vector<Size>& shape) {
  std::vector<std::string> sizes;
  for (const Size& size : shape) {
    sizes.push_back(size.extent >= 0 ? fmt::to_string(size.extent) : size.name.empty() ? "?" : size.name);
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

void check_extents(const FlatInput& input, const Extents& extents) {
  const auto& declared = input.declaration->shape;
  const auto fits = [](const Size& size, i64 extent) {
    return extent >= 0 && (size.extent < 0 || size.extent == extent);
  };
  if (declared && !std::ranges::equal(*declared, extents, fits)) {
    fail("input '{}': shape {} does not fit the model's {}", input.name, extents,
         shape_as_declared(*declared));
  }
}

void check_range(const std::string& name, const Range& range) {
  require(std::ranges::equal(range.min, range.max, std::less_equal()),
          "input '{}': the range from {} to {} is empty", name, range.min, range.max);
}

[[noreturn]] void fail_unknown(const Network& network, const std::string& name) {
  std::vector<std::string_view> names;
  for (const Declaration& input : network.inputs) names.push_back(input.name);
  fail("the model has no input '{}'; its inputs are: {}", name, fmt::to_string(fmt::join(names, ", ")));
}

/// Whether sizes of this name are one size. Exporters also write names that only say "dynamic".
bool is_shared_name(const Declaration& input, const std::string& name) {
  constexpr std::string_view kPlaceholders[] = {"",     "?",    "*",   "-1",      "None",
                                                "none", "null", "unk", "unknown", "dynamic"};
  return !input.sequence && std::ranges::count(kPlaceholders, name) == 0 &&
         std::ranges::count(*input.shape, name, &Size::name) == 1;
}

class InputMaker {
 public:
  InputMaker(Frame& frame, const LowerOptions& options, const Assumptions* assumptions)
      : frame_(frame), b_(frame.builder()), options_(options), assumptions_(assumptions) {}

  /// Lets an input without a range take the bounds of another that has a size of the same name.
  void survey(const FlatInput& input) {
    const std::vector<Bounds> bounds = bounds_of(input);
    for (std::size_t axis = 0; axis < bounds.size(); ++axis) {
      const std::string name = shared_name(input, axis);
      if (!name.empty() && bounds[axis] != kAnySize) bounds_by_name_.emplace(name, bounds[axis]);
    }
  }

  Value make(const FlatInput& input) {
    if (const Tensor* constant = constant_of(input)) {
      check_input(input, *constant);
      return b_.constant(*constant);
    }
    const std::vector<Bounds> bounds = bounds_of(input);
    Shape shape;
    for (std::size_t axis = 0; axis < bounds.size(); ++axis)
      shape.push_back(size_of(input, axis, bounds[axis]));
    const Value value = b_.input(input.name, {input.declaration->dtype, shape});
    if (const std::optional<Range>& values = options_of(input).values) ranged_.emplace_back(value, *values);
    return value;
  }

  /// Makes the elements of inputs with a range of values into symbols.
  void bind_values() {
    for (const auto& [input, range] : ranged_) {
      const std::string& name = input.node->attrs.text("name");
      check_range(name, range);
      require(is_integer(input.dtype()) && input.size() == range.min.size(),
              "input '{}' is {}, which a range of {} integers does not fit", name, input.type(),
              range.min.size());
      Shape symbols;
      Shape values;
      for (std::size_t i = 0; i < range.min.size(); ++i) {
        const bool fixed = range.min[i] == range.max[i];  // a symbol needs room for two values
        symbols.push_back(b_.new_symbol(name, {range.min[i], range.max[i] + (fixed ? 1 : 0)}));
        values.push_back(fixed ? range.min[i] : symbols.back());
      }
      const Builder::Scope origin(b_, {name});
      b_.emit(ops::kBind, {b_.cast(input, DType::I64)}, {{"defines", symbols}});
      for (std::size_t i = 0; i < values.size(); ++i) {
        b_.check(is_equal(symbols[i], values[i]), "the value {} is outside the engine's range", {symbols[i]});
      }
      frame_.contents().assume(input, values);
    }
  }

 private:
  const InputOptions& options_of(const FlatInput& input) const {
    static const InputOptions kNone;
    const auto found = options_.inputs.find(input.name);
    return found == options_.inputs.end() ? kNone : found->second;
  }

  const Tensor* constant_of(const FlatInput& input) const {
    if (const std::optional<Tensor>& constant = options_of(input).constant) return &*constant;
    if (assumptions_ == nullptr || !assumptions_->values.contains(input.name)) return nullptr;
    return &assumptions_->values.at(input.name);
  }

  static std::string shared_name(const FlatInput& input, std::size_t axis) {
    const Declaration& declared = *input.declaration;
    if (!declared.shape || !is_shared_name(declared, (*declared.shape)[axis].name)) return "";
    return (*declared.shape)[axis].name;
  }

  std::vector<Bounds> bounds_of(const FlatInput& input) const {
    std::vector<Bounds> bounds;
    if (const Tensor* constant = constant_of(input)) {
      check_input(input, *constant);
      for (const i64 extent : constant->shape()) bounds.push_back({extent, extent});
      return bounds;
    }
    if (const std::optional<Range>& range = options_of(input).shape) {
      check_extents(input, range->min);
      check_extents(input, range->max);
      check_range(input.name, *range);
      for (std::size_t i = 0; i < range->min.size(); ++i) bounds.push_back({range->min[i], range->max[i]});
    } else if (input.declaration->shape) {
      for (const Size& size : *input.declaration->shape) {
        bounds.push_back(size.extent < 0 ? kAnySize : Bounds{size.extent, size.extent});
      }
    } else if (assumptions_ == nullptr) {
      throw NeedsInputs(fmt::format("the rank of input '{}' is unknown", input.name));
    }
    if (assumptions_ != nullptr && assumptions_->shapes.contains(input.name)) {
      const std::vector<Bounds>& assumed = assumptions_->shapes.at(input.name);
      bounds.resize(assumed.size(), kAnySize);
      for (std::size_t axis = 0; axis < assumed.size(); ++axis) {
        const Bounds both{std::max(bounds[axis].low, assumed[axis].low),
                          std::min(bounds[axis].high, assumed[axis].high)};
        require(both.low <= both.high, "input '{}': axis {} is outside the engine's range {} to {}",
                input.name, axis, bounds[axis].low, bounds[axis].high);
        bounds[axis] = both;
      }
    }
    return bounds;
  }

  Dim size_of(const FlatInput& input, std::size_t axis, Bounds bounds) {
    const std::string name = shared_name(input, axis);
    if (name.empty()) return b_.new_symbol(fmt::format("{}_{}", input.name, axis), bounds);
    if (bounds == kAnySize && bounds_by_name_.contains(name)) bounds = bounds_by_name_.at(name);
    // Sizes of one name for which the user gives different ranges are evidently not one size.
    const auto [entry, is_new] = symbols_.try_emplace({name, bounds.low, bounds.high});
    if (is_new) entry->second = b_.new_symbol(name, bounds);
    return entry->second;
  }

  Frame& frame_;
  Builder& b_;
  const LowerOptions& options_;
  const Assumptions* assumptions_;
  std::map<std::string, Bounds> bounds_by_name_;
  std::map<std::tuple<std::string, i64, i64>, Dim> symbols_;
  std::vector<std::pair<Value, Range>> ranged_;
};

std::vector<FlatInput> plain_inputs(const Network& network) {
  std::vector<FlatInput> inputs;
  for (const Declaration& input : network.inputs) {
    if (!input.unrepresentable.empty()) continue;
    if (input.sequence || input.optional) {
      throw NeedsInputs(
          fmt::format("input '{}' is {}", input.name, input.sequence ? "a sequence" : "optional"));
    }
    inputs.push_back({input.name, &input});
  }
  return inputs;
}

}  // namespace

bool rule_out_empty_pictures(const Network& network, const Graph& graph, LowerOptions& options,
                             std::size_t first_node) {
  std::unordered_set<Dim> sides;
  for (const auto& node : std::span(graph.nodes()).subspan(first_node)) {
    if (node->is(ops::kConv) || node->is(ops::kPool))
      sides.insert(node->inputs[0].shape().begin() + 2, node->inputs[0].shape().end());
  }
  bool changed = false;
  for (const auto& [name, input] : graph.inputs()) {
    const auto may_be_empty = [&](const Dim& size) {
      return size.bounds() == kAnySize && sides.contains(size);
    };
    const bool is_declared = std::ranges::count(network.inputs, name, &Declaration::name) > 0;
    if (!is_declared || options.inputs[name].shape || std::ranges::none_of(input.shape(), may_be_empty))
      continue;
    Range& range = options.inputs[name].shape.emplace();
    for (const Dim& size : input.shape()) {
      range.min.push_back(may_be_empty(size) ? 1 : size.bounds().low);
      range.max.push_back(size.bounds().high);
    }
    changed = true;
  }
  return changed;
}

std::vector<FlatInput> flatten_inputs(const Network& network, const LowerOptions& options,
                                      const std::set<std::string>& names) {
  std::set<std::string> unclaimed = names;
  for (const auto& [name, input] : options.inputs) {
    if (input.constant) unclaimed.insert(name);
  }
  std::vector<FlatInput> inputs;
  const Declaration* missing = nullptr;
  for (const Declaration& input : network.inputs) {
    if (!input.unrepresentable.empty()) continue;
    const std::size_t before = unclaimed.size();
    if (input.sequence) {
      unclaimed.erase(empty_sequence_name(input.name));
      for (int i = 0; unclaimed.erase(element_name(input.name, i)) > 0; ++i) {
        inputs.push_back({element_name(input.name, i), &input});
      }
    } else if (unclaimed.erase(input.name) > 0) {
      inputs.push_back({input.name, &input});
    }
    if (unclaimed.size() == before && !input.optional && missing == nullptr) missing = &input;
  }
  if (!unclaimed.empty()) fail_unknown(network, *unclaimed.begin());
  if (missing != nullptr) fail("input '{}' is missing", missing->name);
  return inputs;
}

void check_input(const FlatInput& input, const Tensor& tensor) {
  require(tensor.dtype() == input.declaration->dtype, "input '{}' must be {}, not {}", input.name,
          input.declaration->dtype, tensor.dtype());
  check_extents(input, tensor.shape());
}

std::vector<Item> add_inputs(Scope& scope, const Network& network, const LowerOptions& options,
                             const Assumptions* assumptions) {
  for (const auto& [name, input] : options.inputs) {
    if (std::ranges::count(network.inputs, name, &Declaration::name) == 0) fail_unknown(network, name);
  }
  const std::vector<FlatInput> inputs =
      assumptions == nullptr ? plain_inputs(network) : flatten_inputs(network, options, assumptions->names);
  InputMaker maker(scope.frame(), options, assumptions);
  for (const FlatInput& input : inputs) maker.survey(input);

  std::vector<Item> items(network.inputs.size());
  for (const FlatInput& input : inputs) {
    Item& item = items[input.declaration - network.inputs.data()];
    if (input.declaration->sequence) {
      if (std::holds_alternative<Absent>(item)) item = Sequence();
      std::get<Sequence>(item).push_back(maker.make(input));
    } else {
      item = maker.make(input);
    }
  }
  maker.bind_values();
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Declaration& input = network.inputs[i];
    if (!input.unrepresentable.empty()) {
      scope.reject(input.name, {fmt::format("input '{}'", input.name), input.unrepresentable, true});
    } else if (input.sequence && assumptions->names.contains(empty_sequence_name(input.name))) {
      items[i] = Sequence();
    }
  }
  return items;
}

}  // namespace kiln::network
