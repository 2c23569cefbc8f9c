#include "passes/calibration/probes.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "passes/match.h"
#include "passes/rewriter.h"

namespace kiln::passes {
namespace {

/// Of each tensor, over all runs: about 50 then lie beyond the percentile 99.99.
constexpr i64 kPickedElements = 1 << 19;

/// At most `count` elements, in an order that has no pattern in common with the axes.
Value picked_elements(Builder& b, Value x, i64 count) {
  constexpr i64 kPrime = 2654435761;
  const Value flat = b.reshape(x, {x.size()});
  const Value places = b.rem(b.mul(b.iota({min(x.size(), count)}, 0), kPrime), max(x.size(), 1));
  return b.gather(flat, {places});
}

}  // namespace

Probes::Probes(const Graph& graph, const QuantizationConfig& config, i64 runs)
    : graph_(graph),
      method_(config.method),
      percentile_(config.percentile),
      picks_per_run_(std::max<i64>(kPickedElements / runs, 1)) {
  const auto add = [&](std::string name, Value x) {
    const i64 channels = x.dim(1).value();
    probes_.push_back({std::move(name), x, std::vector<float>(channels), std::vector<double>(channels)});
  };
  for (const WeightedLayer& layer : weighted_layers(graph)) {
    add(layer.name, layer.input());
    if (layer.shortcut) add(layer.shortcut_name(), layer.shortcut);
  }
}

Graph Probes::probed_graph() const {
  Graph probed;
  Builder b(probed);
  b.reserve_symbols(graph_);
  std::vector<const Node*> copies;
  // Each probe follows its tensor at once, so that the tensor need not be kept.
  std::vector<std::vector<Value>> results(probes_.size());
  std::multimap<const Node*, std::size_t> by_node;
  for (std::size_t i = 0; i < probes_.size(); ++i) by_node.emplace(probes_[i].value.node, i);
  const auto copy_of = [&](Value x) { return copies[x.node->id]->result(x.index); };

  for (const auto& node : graph_.nodes()) {
    std::vector<Value> operands;
    for (const Value x : node->inputs) operands.push_back(copy_of(x));
    copies.push_back(&b.copy(*node, std::move(operands)));
    for (auto [entry, end] = by_node.equal_range(node.get()); entry != end; ++entry) {
      const Value x = b.cast(copy_of(probes_[entry->second].value), DType::F32);
      Extents axes = axis_range(1, x.rank());
      axes[0] = 0;
      std::vector<Value>& outputs = results[entry->second];
      outputs = {b.reduce(ScalarOp::Max, b.abs(x), axes), b.sum(x, axes), b.dim(x.size() / x.dim(1))};
      if (picks()) outputs.push_back(picked_elements(b, x, picks_per_run_));
    }
  }
  for (const auto& [name, value] : graph_.outputs()) b.output(name, copy_of(value));
  for (std::size_t i = 0; i < probes_.size(); ++i) {
    for (std::size_t j = 0; j < results[i].size(); ++j)
      b.output(fmt::format("probe {}.{}", i, j), results[i][j]);
  }
  return probed;
}

void Probes::record(std::span<const NamedTensor> outputs) {
  auto output = outputs.begin();
  for (Probe& probe : probes_) {
    const std::span<const float> largest = output++->tensor.elements<const float>();
    const std::span<const float> sums = output++->tensor.elements<const float>();
    probe.count += output++->tensor.to_doubles()[0];
    for (std::size_t c = 0; c < largest.size(); ++c) {
      require(std::isfinite(sums[c]), "layer '{}' meets NaN or infinity", probe.name);
      probe.largest[c] = std::max(probe.largest[c], largest[c]);
      probe.sums[c] += sums[c];
    }
    if (picks())
      std::ranges::copy(output++->tensor.elements<const float>(), std::back_inserter(probe.picked));
  }
}

RangeTable Probes::ranges() const {
  std::vector<float> limits(probes_.size());
  parallel_jobs(std::ssize(probes_), [&](i64 i) {
    if (method_ == RangeMethod::Percentile) limits[i] = percentile_limit(probes_[i].picked, percentile_);
    if (method_ == RangeMethod::Entropy) limits[i] = entropy_limit(probes_[i].picked);
  });
  RangeTable table;
  for (std::size_t i = 0; i < probes_.size(); ++i) {
    const Probe& probe = probes_[i];
    if (probe.count == 0) continue;
    TensorRange& range = table[probe.name];
    for (std::size_t c = 0; c < probe.sums.size(); ++c) {
      // A limit of 0, as that of a tensor of nearly all zeros, would clip everything.
      range.limits.push_back(limits[i] > 0 ? std::min(probe.largest[c], limits[i]) : probe.largest[c]);
      range.means.push_back(static_cast<float>(probe.sums[c] / probe.count));
    }
    range.limit = std::ranges::max(range.limits);
  }
  return table;
}

}  // namespace kiln::passes
