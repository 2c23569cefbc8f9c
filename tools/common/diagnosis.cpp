#include "common/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <set>
#include <span>

#include "common/messages.h"
#include "kiln/context.h"
#include "kiln/names.h"

namespace kiln::tools {
namespace {

using Names = std::vector<std::string>;

constexpr int kMostTrials = 96;
constexpr std::size_t kMostTaps = 32;
constexpr int kTapDepth = 3;
constexpr double kLargestF16 = 65504;

const std::string& label_of(const Layer& layer) {
  return layer.name.empty() && !layer.outputs.empty() ? layer.outputs[0] : layer.name;
}

BuilderConfig for_a_trial(BuilderConfig config) {
  config.level = 0;
  config.architectures.clear();
  config.progress = {};
  return config;
}

BuilderConfig strict(BuilderConfig config) {
  config.precision = DType::F32;
  config.tf32 = false;
  config.io_type.reset();
  config.keep_wide.clear();
  config.layer_precisions.clear();
  config.quantization = {};
  return for_a_trial(config);
}

BuilderConfig keeping_wide(BuilderConfig config, const Names& layers) {
  config.keep_wide.insert(config.keep_wide.end(), layers.begin(), layers.end());
  return config;
}

std::string remark_on(const Tensor& got, const Tensor& want) {
  if (got.shape() != want.shape()) {
    return fmt::format("its shape is {}, not {}", shape_text(got.shape()), shape_text(want.shape()));
  }
  const auto has_nan = [](const Tensor& tensor) { return std::isinf(loss(tensor, tensor)); };
  if (has_nan(got)) return "it holds NaN";
  return has_nan(want) ? "the reference holds NaN" : "it or the reference is infinite or all zero";
}

class Investigation {
 public:
  Investigation(const Network& network, const BuilderConfig& config, const AccuracyTest& test)
      : network_(network), layers_(network.layers()), config_(config), test_(test) {}

  Diagnosis conclude() {
    if (!passes(strict(config_))) {
      return {.cause =
                  "strict fp32 fails too, so precision is not the cause: the references may belong to other "
                  "inputs, or the limit may be too tight"};
    }
    if (passes(config_)) {
      return {.cause =
                  "an untuned engine with the same settings passes: the engine is another model's, its "
                  "error is just above the limit, or a tuned kernel is at fault"};
    }
    // Each step gives up more speed than the one before.
    BuilderConfig config = config_;
    if (const std::optional<Diagnosis> found = widen_layers(config)) return *found;
    if (config.tf32) {
      config.tf32 = false;
      if (passes(config)) return {"", "products in TF32 lose too much precision", "add --no-tf32", config};
      if (std::optional<Diagnosis> found = widen_layers(config)) {
        found->remedy += " --no-tf32";
        return *found;
      }
    }
    return {.cause = "the narrow inputs and outputs overflow or lose too much precision",
            .remedy = "leave out --io-type, and check again"};
  }

 private:
  bool passes(const BuilderConfig& config) {
    if (config_.progress)
      config_.progress({ProgressEvent::Kind::Step, "find the layers", "", trials_, kMostTrials});
    ++trials_;
    return run_test(build(network_, for_a_trial(config)), test_).passed();
  }

  std::optional<Diagnosis> widen_layers(const BuilderConfig& config) {
    if (config.precision == DType::F32) return std::nullopt;
    Names wide = layers_that_run(config);
    if (!passes(keeping_wide(config, wide))) return std::nullopt;
    narrow_what_may_be(wide, config);
    Diagnosis diagnosis = explain(wide);
    diagnosis.remedy = "add";
    for (const std::string& layer : wide) diagnosis.remedy += " --keep-wide " + shell_word(layer);
    diagnosis.repaired = keeping_wide(config, wide);
    return diagnosis;
  }

  // The source layers that simplification leaves, in the order in which they run.
  Names layers_that_run(const BuilderConfig& config) const {
    std::map<std::string, std::size_t> positions;
    for (const Layer& layer : layers_) positions.emplace(label_of(layer), positions.size());
    std::set<std::string> seen;
    for (const PortInfo& input : network_.inputs()) {
      if (!positions.contains(input.name)) seen.insert(input.name);
    }
    Names names;
    for (LayerInfo& fused : build(network_, for_a_trial(config)).specialized_for(test_.inputs).layers()) {
      std::ranges::stable_sort(fused.origins, {}, [&](const std::string& name) { return positions[name]; });
      for (const std::string& name : fused.origins) {
        if (seen.insert(name).second) names.push_back(name);
      }
    }
    return names;
  }

  // Tries to narrow halves, then quarters and so on. Whenever it stops, `wide` has been seen to pass.
  void narrow_what_may_be(Names& wide, const BuilderConfig& config) {
    const Names all = wide;
    std::deque<std::span<const std::string>> groups;
    const auto split = [&](std::span<const std::string> group) {
      if (group.size() < 2) return;
      groups.push_back(group.first(group.size() / 2));
      groups.push_back(group.subspan(group.size() / 2));
    };
    for (split(all); !groups.empty() && trials_ < kMostTrials; groups.pop_front()) {
      const std::set<std::string> narrowed(groups.front().begin(), groups.front().end());
      Names fewer = wide;
      std::erase_if(fewer, [&](const std::string& name) { return narrowed.contains(name); });
      if (!fewer.empty() && passes(keeping_wide(config, fewer))) {
        wide = fewer;
      } else {
        split(groups.front());
      }
    }
  }

  // A wide layer also widens what it reads, so those just before it may be the ones that overflow.
  void add_suspect(const Layer& layer, int depth, std::set<const Layer*>& suspects) const {
    if (layer.outputs.empty() || layer.outputs[0].empty() || layer.op_type == "Constant") return;
    suspects.insert(&layer);
    for (const Layer& other : layers_) {
      const bool feeds = std::ranges::find_first_of(layer.inputs, other.outputs) != layer.inputs.end();
      if (feeds && depth > 0) add_suspect(other, depth - 1, suspects);
    }
  }

  // Looks at the true values around the first layers that have to be wide.
  Diagnosis explain(const Names& wide) const {
    std::set<const Layer*> suspects;  // in the network's order
    for (const std::string& name : wide) {
      const auto layer = std::ranges::find(layers_, name, label_of);
      if (layer != layers_.end() && suspects.size() < kMostTaps) add_suspect(*layer, kTapDepth, suspects);
    }
    BuilderConfig tapped = strict(config_);
    std::set<std::string> outputs(tapped.extra_outputs.begin(), tapped.extra_outputs.end());
    for (const PortInfo& port : network_.outputs()) outputs.insert(port.name);
    for (const Layer* layer : suspects) {
      if (outputs.insert(layer->outputs[0]).second) tapped.extra_outputs.push_back(layer->outputs[0]);
    }
    const std::vector<NamedTensor> values = Context(build(network_, tapped)).run(test_.inputs);
    for (const Layer* layer : suspects) {
      const auto value = std::ranges::find(values, layer->outputs[0], &NamedTensor::name);
      if (config_.precision != DType::F16 || value == values.end() || !is_float(value->tensor.dtype()))
        continue;
      double largest = 0;
      for (const double x : value->tensor.to_doubles())
        largest = std::isinf(x) ? largest : std::max(largest, std::abs(x));
      if (largest <= kLargestF16) continue;
      return {label_of(*layer), fmt::format("overflow: this {} reaches {:.4g}, and f16 ends at {}",
                                            layer->op_type, largest, kLargestF16)};
    }
    const Quantization format = config_.quantization.format;
    return {wide.front(),
            fmt::format("lost precision: {} is too coarse for it",
                        format == Quantization::None ? name_of(config_.precision) : name_of(format))};
  }

  const Network& network_;
  const std::vector<Layer> layers_;
  const BuilderConfig& config_;
  const AccuracyTest& test_;
  int trials_ = 0;
};

}  // namespace

bool Outcome::passed() const { return fault.empty() && std::ranges::all_of(losses, &Loss::passed); }

Outcome run_test(const Engine& engine, const AccuracyTest& test) {
  std::vector<NamedTensor> outputs;
  try {
    outputs = Context(engine).run(test.inputs);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    return {.fault = error.cause()};
  }
  Outcome outcome;
  for (const auto& [name, want] : test.references) {
    const auto got = std::ranges::find(outputs, name, &NamedTensor::name);
    if (got == outputs.end()) {
      outcome.losses.push_back({name, std::numeric_limits<double>::infinity(), false, "it is missing"});
      continue;
    }
    const double value = loss(got->tensor, want, test.comparison);
    outcome.losses.push_back(
        {name, value, value <= test.max_loss, std::isinf(value) ? remark_on(got->tensor, want) : ""});
  }
  return outcome;
}

Engine strict_engine(const Network& network, const BuilderConfig& config) {
  return build(network, strict(config));
}

std::string Diagnosis::finding() const {
  return layer.empty() ? cause : fmt::format("the first layer that goes wrong is '{}': {}", layer, cause);
}

Diagnosis diagnose(const Network& network, const BuilderConfig& config, const AccuracyTest& test) {
  const Diagnosis diagnosis = Investigation(network, config, test).conclude();
  if (config.progress) config.progress({ProgressEvent::Kind::Finish});
  return diagnosis;
}

}  // namespace kiln::tools
