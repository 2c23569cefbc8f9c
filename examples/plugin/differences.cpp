// A plugin library. Its operator gives the differences of elements `lag` apart along the last axis.
//
//   c++ -std=c++20 -shared -fPIC -I KILN/include differences.cpp -L KILN/build/default/lib -lkiln_core -o
//   differences.so
#include "kiln/error.h"
#include "kiln/plugin.h"

namespace {

std::int64_t lag_of(const kiln::PluginFields& fields) {
  const std::int64_t lag =
      fields.contains("lag") ? std::get<kiln::Tensor>(fields.at("lag")).to_integers().at(0) : 1;
  if (lag < 1) throw kiln::Error("the lag must be positive");
  return lag;
}

std::vector<kiln::ValueType> infer(const std::vector<kiln::ValueType>& inputs,
                                   const kiln::PluginFields& fields) {
  kiln::ValueType result = inputs.at(0);
  if (result.dtype != kiln::DType::F32 || result.shape.empty())
    throw kiln::Error("the input must be an fp32 array");
  result.shape.back() = result.shape.back() - lag_of(fields);
  return {result};
}

void on_cpu(const kiln::PluginCall& call) {
  const std::int64_t lag = lag_of(call.fields);
  const std::int64_t width = call.outputs[0].shape.back();
  const auto* x = static_cast<const float*>(call.inputs[0].data);
  const kiln::Tensor y(kiln::DType::F32, call.outputs[0].shape,
                       {std::shared_ptr<void>(), call.outputs[0].data});
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::int64_t from = i + i / width * lag;
    y.elements<float>()[i] = x[from + lag] - x[from];
  }
}

}  // namespace

void kiln_register_plugins() {
  kiln::register_plugin({.name = "Differences", .fields = {"lag"}, .infer = infer, .cpu = on_cpu});
}
