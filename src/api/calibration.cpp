#include "kiln/calibration.h"

#include <algorithm>
#include <charconv>

#include "api/access.h"
#include "base/error.h"
#include "builder/calibration.h"
#include "builder/settings_record.h"
#include "ir/ops.h"
#include "kiln/names.h"
#include "passes/match.h"

namespace kiln {

void set_precision(BuilderConfig& config, std::string_view name) {
  const Quantization format = builder::quantization_named(name).value_or(Quantization::None);
  if (format == Quantization::None && name != "fp32" && name != "fp16" && name != "bf16") {
    throw Error(fmt::format("'{}' is not a precision", name),
                "use fp32, fp16, bf16, int8, fp8, int8-weights or int4-weights");
  }
  config.precision = format == Quantization::None ? parse_precision(name) : DType::F16;
  config.quantization.format = format;
}

RangeMethod parse_range_method(std::string_view name) {
  for (const RangeMethod method : {RangeMethod::MinMax, RangeMethod::Percentile, RangeMethod::Entropy}) {
    if (name == name_of(method)) return method;
  }
  throw Error(fmt::format("'{}' is not a method of calibration", name), "use minmax, percentile or entropy");
}

bool is_quantized(const Network& network) {
  return std::ranges::any_of(Access::contents(network).layers, [](const network::Layer& layer) {
    const std::string& op = layer.op_type;
    return op == "DequantizeLinear" || op == "MatMulNBits" || op.starts_with("DynamicQuantize");
  });
}

std::optional<QuantizationReport> quantization_report(const Engine& engine) {
  const runtime::EnginePtr built = Access::contents(engine);
  const runtime::EngineContents& contents = built->contents();
  QuantizationConfig config = builder::recorded_graph_settings(contents).quantization;
  if (!builder::narrows_layers(config)) return std::nullopt;
  QuantizationReport report{.cache = std::move(config.cache)};
  if (const auto found = contents.settings.find(builder::kMeasuredError); found != contents.settings.end())
    std::from_chars(found->second.data(), found->second.data() + found->second.size(),
                    report.error.emplace());
  if (!contents.graph) return report;
  for (const auto& node : contents.graph->nodes()) {
    if (!passes::is_product(*node) || node->is(ops::kAttention)) continue;
    ++report.layers;
    report.quantized_layers += passes::has_quantized_weights(*node) ? 1 : 0;
  }
  return report;
}

}  // namespace kiln
