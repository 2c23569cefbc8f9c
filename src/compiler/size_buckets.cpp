#include "compiler/size_buckets.h"

#include <algorithm>
#include <cmath>

#include "compiler/size_rules.h"
#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// Each further kernel may keep the weights packed in a way of its own.
constexpr std::size_t kMostRepackedBytes = std::size_t{1} << 30;

Shape unlimited(Shape symbols) {
  std::erase_if(symbols, [](const Dim& symbol) { return symbol.bounds().high < kMaxExtent; });
  return symbols;
}

std::size_t weight_bytes(const Graph& graph) {
  std::size_t bytes = 0;
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kConstant)) bytes += node->attrs.tensor("value").bytes();
  }
  return bytes;
}

}  // namespace

void fill_gaps(const Graph& graph, TuningSizes& sizes) {
  constexpr double kStepRatio = 3.3;
  constexpr int kMostSteps = 6;
  const Shape symbols = input_symbols(graph);
  const std::vector<Bindings> ends = sizes.buckets;
  for (const Bindings& end : ends) {
    const auto ratio = [&](const Dim& size) {
      return static_cast<double>(max(size, 1).evaluate(end)) /
             static_cast<double>(max(size, 1).evaluate(ends[0]));
    };
    double distance = 0;  // a sum of logarithms, since the product of many sizes overflows
    for (const Dim& symbol : symbols) distance += std::log(ratio(symbol));
    const int steps = std::min(static_cast<int>(std::abs(distance) / std::log(kStepRatio)), kMostSteps);
    for (int step = 1; step < steps; ++step, ++sizes.fillers) {
      Bindings& between = sizes.buckets.emplace_back(ends[0]);
      for (const Dim& symbol : symbols) {
        const i64 extent = std::lround(static_cast<double>(symbol.evaluate(ends[0])) *
                                       std::pow(ratio(symbol), 1.0 * step / steps));
        // Round sizes are likelier to pass the graph's checks.
        const i64 round = extent >= 64 ? round_up(extent - 7, i64{16}) : extent;
        between.set(symbol, std::clamp(round, symbol.bounds().low, symbol.bounds().high));
      }
    }
  }
}

void add_likely_sizes(const Graph& graph, TuningSizes& sizes) {
  const Shape open = unlimited(input_symbols(graph));
  if (open.empty() || weight_bytes(graph) > kMostRepackedBytes) return;
  const Shape& first_shape = graph.inputs().front().value.shape();
  const Shape of_first = unlimited(symbols_in(first_shape));
  const Bindings typical = sizes.buckets.front();
  const Shape conditions = conditions_of(graph, typical);
  const auto add = [&](Bindings likely, const Shape& free) {
    satisfy(conditions, free, likely);
    if (!all_hold(conditions, likely)) return;
    sizes.buckets.push_back(std::move(likely));
    ++sizes.untimed;
  };
  const auto grown = [&](i64 factor) {
    Bindings likely = typical;
    for (const Dim& symbol : open) likely.set(symbol, symbol.evaluate(typical) * factor);
    return likely;
  };

  for (const double growth : {6.0, 36.0})  // of the first input as a whole
    add(grown(std::lround(std::pow(growth, 1 / std::max(1.0, static_cast<double>(of_first.size()))))), open);

  // One token of a sequence, with a long cache if there is one.
  if (first_shape.size() < 2 || first_shape.size() > 3 || std::ranges::count(open, first_shape[1]) == 0)
    return;
  Bindings one_token = grown(8);
  Shape others = open;
  for (const Port& input : graph.inputs()) {
    if (input.value.rank() > 0 && std::erase(others, input.value.dim(0)) > 0)
      one_token.set(input.value.dim(0), input.value.dim(0).evaluate(typical));
  }
  std::erase(others, first_shape[1]);
  one_token.set(first_shape[1], std::max<i64>(first_shape[1].bounds().low, 1));
  add(one_token, others);
}

}  // namespace kiln::compiler
