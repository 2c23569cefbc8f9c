#include "bindings.h"

namespace kiln::python {

void bind_quantization(nb::module_& m) {
  m.def("set_precision", &set_precision);
  m.def("is_quantized", &is_quantized);
  m.def(
      "set_calibration",
      [](BuilderConfig& config, std::vector<Sample> samples, std::string_view method, double percentile,
         const nb::bytes& cache, std::optional<double> max_error, bool prune) {
        config.quantization = {config.quantization.format,
                               std::move(samples),
                               parse_range_method(method),
                               percentile,
                               std::string(cache.c_str(), cache.size()),
                               max_error,
                               prune};
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  using Report = std::tuple<int, int, std::optional<double>, nb::bytes>;
  m.def("quantization_report", [](const Engine& engine) -> std::optional<Report> {
    const std::optional<QuantizationReport> report = quantization_report(engine);
    if (!report) return std::nullopt;
    return Report{report->layers, report->quantized_layers, report->error,
                  nb::bytes(report->cache.data(), report->cache.size())};
  });
}

}  // namespace kiln::python
