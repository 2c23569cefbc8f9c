#include "network/lower.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/log.h"
#include "network/lowering/inputs.h"

namespace kiln::network {
namespace {

void add_output(Builder& b, const Declaration& output, const Item& item) {
  if (const auto* value = std::get_if<Value>(&item)) b.output(output.name, *value);
  if (const auto* sequence = std::get_if<Sequence>(&item)) {
    for (std::size_t i = 0; i < sequence->size(); ++i) b.output(element_name(output.name, i), (*sequence)[i]);
    if (sequence->empty()) b.output(empty_sequence_name(output.name), b.constant(Tensor(output.dtype, {0})));
  }
}

Graph build_once(const Network& network, const LowerOptions& options, const Assumptions* assumptions) {
  Model model(network);
  Frame frame;
  Scope scope(model, frame);
  Builder& b = frame.builder();
  b.new_symbol(kRunCountSymbol);
  const std::vector<Item> items =
      scope.run(network, add_inputs(scope, network, options, assumptions), options.extra_outputs);

  std::vector<Declaration> outputs = network.outputs;
  for (const std::string& name : options.extra_outputs) outputs.push_back({.name = name});
  std::set<std::string_view> names;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (names.insert(outputs[i].name).second) add_output(b, outputs[i], items[i]);
  }
  return std::move(*frame.finish());
}

/// Throws Problems.
Graph build_graph(const Network& network, LowerOptions options, const Assumptions* assumptions) {
  Graph graph = build_once(network, options, assumptions);
  return rule_out_empty_pictures(network, graph, options) ? build_once(network, options, assumptions)
                                                          : std::move(graph);
}

/// Throws one Error for all the problems that knowing the inputs would not solve, if there are any.
void report_hopeless(const std::vector<Problem>& problems) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const Problem& problem : problems) {
    std::string line = fmt::format("{}: {}", problem.subject, problem.reason);
    if (problem.needs.empty() && seen.insert(line).second) lines.push_back(std::move(line));
  }
  if (lines.size() == 1) throw Error(lines[0]);
  require(lines.empty(), "the model cannot be built, for {} reasons:\n  {}", lines.size(),
          fmt::to_string(fmt::join(lines, "\n  ")));
}

void warn_of_newer_opset(const Network& network) {
  const auto newer = std::ranges::find_if(
      network.layers, [](const Layer& layer) { return layer.domain.empty() && layer.opset > kNewestOpset; });
  if (newer == network.layers.end()) return;
  log(LogLevel::Warning, "the model uses opset {}; kiln takes its operators as opset {} defines them",
      newer->opset, kNewestOpset);
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  if (tensor.bytes() > 0) std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  return copy;
}

/// Models mostly ask only whether a size is 1, so "at least this much" is tried before "exactly this much":
/// one graph then serves many sizes.
Bounds narrowed(Bounds bounds, i64 size) {
  for (const i64 least : {i64{2}, static_cast<i64>(std::bit_floor(static_cast<u64>(size)))}) {
    if (bounds.low < least && least <= size && size >= 2) return {least, bounds.high};
  }
  return {size, size};
}

/// Whether that assumed anything new.
bool assume(const Needs& needs, const NamedTensors& inputs, Assumptions& assumptions) {
  bool progress = false;
  for (const std::string& name : needs.values) {
    progress |= assumptions.values.emplace(name, copy_of(inputs.at(name))).second;
  }
  for (const auto& [name, axis] : needs.sizes) {
    const Extents& shape = inputs.at(name).shape();
    Bounds& assumed = assumptions.shapes.try_emplace(name, shape.size(), kAnySize).first->second[axis];
    progress |= assumed.low != assumed.high;
    assumed = narrowed(assumed, shape[axis]);
  }
  return progress;
}

}  // namespace

Graph lower(const Network& network, const LowerOptions& options) {
  warn_of_newer_opset(network);
  try {
    return build_graph(network, options, nullptr);
  } catch (const NeedsInputs&) {
    report_hopeless(refusals_in(network));  // no layer has been tried, and these need not wait for a run
    throw;
  } catch (const Problems& problems) {
    report_hopeless(problems.list);
    throw NeedsInputs(fmt::format("{}: {}", problems.list[0].subject, problems.list[0].reason));
  }
}

Specialized lower_for(const Network& network, const LowerOptions& options, const NamedTensors& inputs) {
  Assumptions assumptions;
  for (const auto& [name, tensor] : inputs) assumptions.names.insert(name);
  for (const FlatInput& input : flatten_inputs(network, options, assumptions.names)) {
    if (!inputs.contains(input.name)) continue;
    const Tensor& tensor = inputs.at(input.name);
    check_input(input, tensor);
    if (!input.declaration->shape) assumptions.shapes[input.name].assign(tensor.rank(), kAnySize);
  }
  while (true) {
    try {
      return {build_graph(network, options, &assumptions), assumptions};
    } catch (const Problems& problems) {
      report_hopeless(problems.list);
      bool progress = false;
      for (const Problem& problem : problems.list) progress |= assume(problem.needs, inputs, assumptions);
      require(progress, "{}: {}", problems.list[0].subject, problems.list[0].reason);
    }
  }
}

bool Assumptions::hold_for(const NamedTensors& inputs) const {
  const auto has_shape = [&](const auto& entry) {
    return std::ranges::equal(entry.second, inputs.at(entry.first).shape(), [](Bounds assumed, i64 given) {
      return assumed.low <= given && given <= assumed.high;
    });
  };
  const auto has_value = [&](const auto& entry) {
    const Tensor& assumed = entry.second;
    const Tensor& given = inputs.at(entry.first);
    return given.dtype() == assumed.dtype() && given.shape() == assumed.shape() &&
           (given.bytes() == 0 || std::memcmp(given.data(), assumed.data(), given.bytes()) == 0);
  };
  return std::ranges::equal(names, inputs, {}, {}, &NamedTensors::value_type::first) &&
         std::ranges::all_of(shapes, has_shape) && std::ranges::all_of(values, has_value);
}

}  // namespace kiln::network
