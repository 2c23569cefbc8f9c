#include "runtime/engine.h"

#include <algorithm>
#include <set>

#include "compiler/launches.h"
#include "compiler/retarget.h"
#include "compiler/size_rules.h"
#include "runtime/input_shapes.h"
#include "runtime/layers.h"
#include "runtime/overwrite_weights.h"
#include "runtime/plugin_runner.h"

namespace kiln::runtime {
namespace {

void add_tensors(const Graph& graph, std::set<std::pair<void*, std::size_t>>& tensors) {
  for (const auto& node : graph.nodes()) {
    for (const auto& [name, value] : node->attrs.entries()) {
      if (const auto* tensor = std::get_if<Tensor>(&value)) tensors.emplace(tensor->data(), tensor->bytes());
      if (const auto* nested = std::get_if<GraphPtr>(&value)) add_tensors(**nested, tensors);
    }
  }
}

/// `input_sizes` replace the typical values of `symbols`.
i64 largest_arena(const compiler::GraphPlan& graph, const Shape& symbols, const Bindings& input_sizes) {
  Bindings sizes = graph.typical;
  for (const Dim& symbol : symbols) sizes.set(symbol, symbol.evaluate(input_sizes));
  i64 most = 0;
  for (const compiler::Segment& segment : graph.memory.segments) {
    most = std::max(most, compiler::size_segment(graph, segment, sizes).arena.bytes);
  }
  for (const compiler::StepPlan& step : graph.steps) {
    for (const compiler::GraphPlan& nested : step.nested)
      most = std::max(most, largest_arena(nested, symbols, input_sizes));
  }
  return most;
}

/// The most launches that have equally long chains of others before them, and so wait for none of each other.
int widest_wave(const compiler::Segment& segment) {
  std::vector<int> depths, widths(segment.after.size() + 1);
  for (const std::vector<int>& earlier : segment.after) {
    int depth = 0;
    for (const int launch : earlier) depth = std::max(depth, depths[launch] + 1);
    ++widths[depths.emplace_back(depth)];
  }
  return std::ranges::max(widths);
}

}  // namespace

std::vector<PortInfo> describe_ports(const Graph& graph, const std::vector<Port>& ports) {
  Bindings input_sizes;
  for (const Dim& symbol : compiler::input_symbols(graph)) input_sizes.set(symbol, symbol.bounds().low);
  std::vector<PortInfo> infos;
  for (const auto& [name, value] : ports) {
    PortInfo& info = infos.emplace_back(name, value.dtype());
    for (const Dim& size : value.shape()) {
      info.shape.push_back(size.is_static() ? size.value() : kUnknownExtent);
      info.size_names.push_back(format_as(size));
      info.data_dependent = info.data_dependent || !compiler::all_bound(size, input_sizes);
    }
  }
  return infos;
}

Engine::Engine(EngineContents contents, compiler::BackendPtr backend)
    : contents_(std::move(contents)),
      backend_(std::move(backend)),
      inputs_(describe_ports(graph(), graph().inputs())),
      outputs_(describe_ports(graph(), graph().outputs())) {}

Engine::Engine(EngineContents contents, compiler::BackendPtr backend, const compiler::TuneSettings& tuning,
               const compiler::Phase& progress)
    : Engine(std::move(contents), std::move(backend)) {
  const Graph& graph = *contents_.graph;
  const std::vector<Bindings> sizes = tuning_sizes(graph, contents_.profiles);
  require_plugins(graph);

  std::vector<compiler::TargetSection>& sections = contents_.sections;
  auto section = std::ranges::find(sections, device().target, &compiler::TargetSection::target);
  if (section == sections.end()) section = sections.emplace(section);
  compiler::Retargeted retargeted = compiler::retarget(graph, sizes, *backend_, tuning, *section, progress);
  plan_ = std::move(retargeted.plan);
  *section = std::move(retargeted.section);
}

Engine::Engine(EngineContents contents, compiler::BackendPtr backend,
               std::shared_ptr<const Specializer> specializer)
    : contents_(std::move(contents)),
      backend_(std::move(backend)),
      specializer_(std::move(specializer)),
      inputs_(specializer_->inputs()),
      outputs_(specializer_->outputs()) {}

EnginePtr Engine::overwritten_by(const Engine& other) const {
  if (!plan_ || !other.plan_ || device().shares_host_memory) return nullptr;
  if (!overwrite_weights(*plan_, *other.plan_, *backend_)) return nullptr;
  const auto result = std::make_shared<Engine>(*this);
  result->contents_ = other.contents_;
  return result;
}

int Engine::input_index(std::string_view name) const {
  const auto found = std::ranges::find(inputs_, name, &PortInfo::name);
  if (found != inputs_.end()) return static_cast<int>(found - inputs_.begin());
  std::vector<std::string> names;
  for (const PortInfo& port : inputs_) names.push_back(fmt::format("'{}'", port.name));
  throw Error(fmt::format("the engine has no input named '{}'", name),
              names.empty() ? "" : fmt::format("its inputs are {}", fmt::join(names, ", ")));
}

const Graph& Engine::graph() const {
  if (contents_.graph) return *contents_.graph;
  throw Error(
      "this engine is specialised at its first run, since its inputs decide a rank, an axis or a length",
      "run it on host tensors");
}

const compiler::Plan& Engine::plan() const {
  graph();
  if (!plan_) throw Error("this engine was loaded only to be described", "load it without that setting");
  return *plan_;
}

Profile Engine::profile(int index) const {
  const std::vector<Profile>& profiles = contents_.profiles;
  require(index >= 0 && index < std::max<i64>(profiles.size(), 1), "the engine has no profile {}", index);
  return profiles.empty() ? Profile{} : profiles[index];
}

Extents Engine::typical_shape(int input, int profile_index) const {
  return evaluate(graph().inputs().at(input).value.shape(),
                  sizes_at(graph(), profile(profile_index), &ExtentRange::opt));
}

std::vector<LayerInfo> Engine::layers() const { return describe_layers(plan()); }

int Engine::stream_count() const {
  int most = 1;
  for (const compiler::Segment& segment : plan().root.memory.segments)
    most = std::max(most, widest_wave(segment));
  return std::min(most, device().streams);
}

std::size_t Engine::weight_bytes() const {
  std::set<std::pair<void*, std::size_t>> tensors;
  if (contents_.graph) add_tensors(*contents_.graph, tensors);
  for (const Tensor& tensor : contents_.deferred.tensors) tensors.emplace(tensor.data(), tensor.bytes());
  std::size_t total = 0;
  for (const auto& [data, bytes] : tensors) total += bytes;
  return total;
}

std::size_t Engine::arena_bytes(int profile_index) const {
  i64 most = 0;
  for (const auto point : {&ExtentRange::min, &ExtentRange::opt, &ExtentRange::max}) {
    const Bindings sizes = sizes_at(graph(), profile(profile_index), point);
    most = std::max(most, largest_arena(plan().root, compiler::input_symbols(graph()), sizes));
  }
  return most;
}

}  // namespace kiln::runtime
