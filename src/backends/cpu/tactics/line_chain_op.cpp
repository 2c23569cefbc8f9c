// The chain op, and finding chains in a graph.
#include <algorithm>
#include <unordered_map>

#include "backends/cpu/tactics/depthwise.h"
#include "backends/cpu/tactics/line_chain.h"
#include "passes/match.h"

namespace kiln::cpu {
namespace {

using Kind = ChainLayer::Kind;

/// In floats. A smaller image stays in cache anyway, and more weights would not between one line and the
/// next.
constexpr i64 kLeastImage = 128 << 10;
constexpr i64 kMostLayerWeights = 16 << 10;
constexpr i64 kMostChainWeights = 48 << 10;
constexpr i64 kShortestLine = 14;
/// Where results share inputs, threads compute some lines of all earlier layers twice.
constexpr int kMostOverlappingLayers = 2;
/// With more on both sides, Winograd's method is quicker.
constexpr i64 kMostChannelsOfSquareFilter = 4;

std::string name_in_layer(std::size_t layer, std::string_view name) {
  return fmt::format("{}{}", name, layer);
}

void add_layer(Attrs& attrs, std::size_t position, const ChainLayer& layer) {
  const Attrs own{{"kind", static_cast<int>(layer.kind)},
                  {"strides", layer.window.strides},
                  {"dilations", layer.window.dilations},
                  {"before", layer.window.before},
                  {"after", layer.window.after},
                  {"taps", layer.taps},
                  {"channels", layer.channels},
                  {"filter", layer.filter},
                  {"bias", layer.bias},
                  {"slopes", layer.slopes},
                  {"low", layer.low},
                  {"high", layer.high},
                  {"silu", layer.silu}};
  for (const auto& [name, value] : own.entries()) attrs.set({name_in_layer(position, name), value});
}

std::vector<Type> infer_chain(const Node& node) {
  Shape shape = node.inputs.at(0).shape();
  for (const ChainLayer& layer : layers_of(node)) shape = layer.result_shape(shape);
  return {{DType::F32, shape}};
}

std::vector<Value> define_chain(Builder& b, const Node& node) {
  Value x = node.inputs[0];
  for (const ChainLayer& layer : layers_of(node)) {
    x = layer.kind == Kind::MaxPool ? b.pool(x, "max", to_shape(layer.taps), layer.window)
                                    : b.conv(x, node.inputs[layer.filter], layer.window,
                                             layer.kind == Kind::Dense ? 1 : layer.channels);
    if (layer.bias >= 0) x = b.add(x, node.inputs[layer.bias]);
    if (layer.slopes >= 0) x = b.select(b.less(x, 0), b.mul(x, node.inputs[layer.slopes]), x);
    x = b.clamp(x, layer.low, layer.high);
    if (layer.silu) x = b.mul(x, b.sigmoid(x));
  }
  return {x};
}

const OpRegistration kOwnOps{&kLineChain};

/// A layer of the graph that could be part of a chain.
struct Link {
  const Node* node;
  ChainLayer layer;
  Value bias, slopes;
  /// Those from its result to the next link's input.
  Origin activation_origin;

  i64 weights() const { return layer.kind == Kind::MaxPool ? 0 : node->inputs[1].size().value(); }
  bool overlaps() const { return layer.window.reach(0, layer.taps[0]).value() > layer.window.strides[0]; }
};

bool is_large(Value image) { return image.size().bounds().high >= kLeastImage; }

/// Whether it broadcasts a constant that has one value for each channel, or one for all.
bool is_by_channel(Value value, const Dim& channels) {
  const Value stored = passes::unbroadcast(value);
  return stored.made_by(ops::kConstant) &&
         (stored.shape() == Shape{1, channels, 1, 1} || stored.shape() == Shape(4, 1));
}

std::optional<Link> link_of(const Node& node) {
  const bool pools = node.is(ops::kPool) && node.attrs.text("kind") == "max";
  if ((!pools && !node.is(ops::kConv)) || tactic_for(node) != (pools ? &kPoolTactic : &kConvTactic))
    return {};
  const Value x = node.inputs[0];
  const Value result = node.result();
  if (x.rank() != 4 || x.dtype() != DType::F32 || result.dtype() != DType::F32 || !x.dim(1).is_static() ||
      result.dim(3).bounds().high < kShortestLine) {
    return {};
  }
  const Window window = Window::of(node);
  if (pools) {
    if (!is_static(node.attrs.dims("taps"))) return {};
    return Link{&node, {Kind::MaxPool, window, node.attrs.integers("taps"), x.dim(1).value()}};
  }

  const Value filter = node.inputs[1];
  if (!filter.made_by(ops::kConstant) || filter.size() == 0 || filter.size().value() > kMostLayerWeights)
    return {};
  const Extents shape = evaluate(filter.shape());
  const Extents taps{shape[2], shape[3]};
  if (is_depthwise(node)) return Link{&node, {Kind::Depthwise, window, taps, shape[0]}};
  const Extents ones{1, 1};
  const bool suits_winograd = taps == Extents{3, 3} && window.strides == ones && window.dilations == ones &&
                              std::min(shape[0], shape[1]) > kMostChannelsOfSquareFilter;
  if (node.attrs.integer("groups") != 1 || suits_winograd) return {};
  return Link{&node, {Kind::Dense, window, taps, shape[0]}};
}

class ChainFinder {
 public:
  /// Each chain, by its last node.
  std::unordered_map<const Node*, std::vector<Link>> chains;

  void search(const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      for (const Value input : node->inputs) ++uses_[input];
    }
    for (const Port& output : graph.outputs()) ++uses_[output.value];

    std::unordered_map<const Node*, std::vector<Link>> runs;  // as long as they can be, by their last nodes
    for (const auto& node : graph.nodes()) {
      const std::optional<Link> link = link_of(*node);
      if (!link) continue;
      std::vector<Link> run;
      if (const std::optional<Link> before = link_before(node->inputs[0])) {
        run = std::move(runs.extract(before->node).mapped());
        run.back() = *before;
      }
      run.push_back(*link);
      runs[node.get()] = std::move(run);
    }
    for (const auto& [last, run] : runs) cut_into_chains(run);
  }

 private:
  /// The layer that, with a bias and an activation, makes `value` and nothing else.
  std::optional<Link> link_before(Value value) {
    if (!is_large(value) || uses_[value] != 1) return {};
    Origin origin;
    // Steps back over `op` if that is the only reader of its first operand, and gives the second.
    const auto peel = [&](const OpDef& op, int readers, const auto& accepts) {
      const Node* maker = value.made_by(op);
      if (!maker || uses_[maker->inputs[0]] != readers || !accepts(maker->inputs[1])) return Value();
      merge_origin(origin, maker->origin);
      value = maker->inputs[0];
      return maker->inputs[1];
    };
    const auto is_gate = [&](Value gate) {
      return uses_[gate] == 1 && passes::operand_of(gate, ops::kSigmoid) == value.node->inputs[0];
    };
    const auto is_limit = [](Value limit) { return !std::isnan(passes::splat(limit).value_or(NAN)); };
    const auto is_bias = [channels = value.dim(1)](Value bias) { return is_by_channel(bias, channels); };
    const Value gate = peel(ops::kMul, 2, is_gate);
    const Value high = peel(ops::kMin, 1, is_limit);
    const Value low = peel(ops::kMax, 1, is_limit);
    const Value slopes = peel_slopes(value, origin);
    const Value bias = peel(ops::kAdd, 1, is_bias);

    std::optional<Link> link = link_of(*value.node);
    if (!link) return {};
    if (gate) merge_origin(origin, gate.node->origin);
    if (bias) link->bias = passes::unbroadcast(bias);
    if (slopes) link->slopes = passes::unbroadcast(slopes);
    if (low) link->layer.low = *passes::splat(low);
    if (high) link->layer.high = *passes::splat(high);
    link->layer.silu = static_cast<bool>(gate);
    link->activation_origin = std::move(origin);
    return link;
  }

  /// Steps back to x if `value` is select(x < 0, x * slopes, x) and nothing else reads those. Gives the
  /// slopes.
  Value peel_slopes(Value& value, Origin& origin) {
    const Node* select = value.made_by(ops::kSelect);
    const Node* test = select ? select->inputs[0].made_by(ops::kLess) : nullptr;
    const Node* scaled = select ? select->inputs[1].made_by(ops::kMul) : nullptr;
    if (!test || !scaled) return {};
    const Value x = select->inputs[2];
    if (test->inputs[0] != x || passes::splat(test->inputs[1]) != 0 || scaled->inputs[0] != x ||
        !is_by_channel(scaled->inputs[1], x.dim(1)) || uses_[x] != 3 || uses_[test->result()] != 1 ||
        uses_[scaled->result()] != 1) {
      return {};
    }
    for (const Node* node : {test, scaled, select}) merge_origin(origin, node->origin);
    value = x;
    return scaled->inputs[1];
  }

  /// Cuts where the least is stored.
  void cut_into_chains(const std::vector<Link>& run) {
    struct Cut {
      double stored = HUGE_VAL;
      std::size_t start = 0;  ///< of the chain that ends here
    };
    std::vector<Cut> best(run.size() + 1);
    best[0].stored = 0;
    double pixels = 1;
    for (std::size_t end = 1; end <= run.size(); ++end) {
      const ChainLayer& last = run[end - 1].layer;
      pixels /= static_cast<double>(last.window.strides[0] * last.window.strides[1]);
      i64 weights = 0;
      int overlapping = 0;
      for (std::size_t start = end; start-- > 0 && overlapping <= kMostOverlappingLayers;) {
        if ((weights += run[start].weights()) > kMostChainWeights) break;
        const double stored = best[start].stored + pixels * static_cast<double>(last.channels);
        if (stored < best[end].stored) best[end] = {stored, start};
        overlapping += run[start].overlaps() ? 1 : 0;
      }
    }
    for (std::size_t end = run.size(); end > 0; end = best[end].start) {
      std::vector<Link> chain(run.begin() + best[end].start, run.begin() + end);
      chain.back() = *link_of(*chain.back().node);
      if (chain.size() > 1 || saves_a_copy(chain[0])) chains[chain.back().node] = std::move(chain);
    }
  }

  /// Even alone, a layer gains if its input would have to be padded, or brought to channels last.
  static bool saves_a_copy(const Link& link) {
    const Value x = link.node->inputs[0];
    return is_large(x) &&
           (link.layer.kind == Kind::Dense ? !link.layer.is_pointwise() : x.node->is(ops::kInput));
  }

  std::unordered_map<Value, int> uses_;
};

Value emit_chain(passes::Rewriter& rw, const std::vector<Link>& links) {
  std::vector<Value> operands{rw.rewritten(links[0].node->inputs[0])};
  const auto pass = [&](Value old) {
    operands.push_back(rw.rewritten(old));
    return std::ssize(operands) - 1;
  };
  Attrs attrs{{"layers", links.size()}};
  Dim flops;
  Origin origin;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    ChainLayer layer = link.layer;
    if (layer.kind != Kind::MaxPool) layer.filter = pass(link.node->inputs[1]);
    if (link.bias) layer.bias = pass(link.bias);
    if (link.slopes) layer.slopes = pass(link.slopes);
    add_layer(attrs, i, layer);
    flops += link.node->result().size() * (2 * link.weights() / layer.channels);
    merge_origin(origin, link.node->origin);
    merge_origin(origin, link.activation_origin);
  }
  const Builder::Scope scope(rw, origin);
  return rw.emit(kLineChain, std::move(operands), attrs.with({"flops", flops})).result();
}

}  // namespace

constinit const OpDef kLineChain{"cpu_line_chain", OpClass::Named, infer_chain, define_chain};

bool ChainLayer::is_pointwise() const {
  const Shape none{0, 0};
  return taps == Extents{1, 1} && window.before == none && window.after == none;
}

Shape ChainLayer::result_shape(const Shape& input) const {
  return {input[0], channels, window.positions(0, input[2], taps[0]), window.positions(1, input[3], taps[1])};
}

std::vector<ChainLayer> layers_of(const Node& chain) {
  const Attrs& attrs = chain.attrs;
  std::vector<ChainLayer> layers;
  for (i64 i = 0; i < attrs.integer("layers"); ++i) {
    const auto own = [&](std::string_view name) { return name_in_layer(i, name); };
    layers.push_back({.kind = static_cast<Kind>(attrs.integer(own("kind"))),
                      .window = {attrs.integers(own("strides")), attrs.integers(own("dilations")),
                                 attrs.dims(own("before")), attrs.dims(own("after"))},
                      .taps = attrs.integers(own("taps")),
                      .channels = attrs.integer(own("channels")),
                      .filter = attrs.integer(own("filter")),
                      .bias = attrs.integer(own("bias")),
                      .slopes = attrs.integer(own("slopes")),
                      .low = attrs.real(own("low")),
                      .high = attrs.real(own("high")),
                      .silu = attrs.flag(own("silu"))});
  }
  return layers;
}

passes::Rule fuse_chains_of(const Graph& graph) {
  ChainFinder finder;
  passes::for_each_graph(graph, [&](const Graph& each) { finder.search(each); });
  return [chains = std::move(finder.chains)](passes::Rewriter& rw, const Node&) -> passes::Replacement {
    const auto found = chains.find(&rw.original());
    return found == chains.end() ? Value() : emit_chain(rw, found->second);
  };
}

}  // namespace kiln::cpu
