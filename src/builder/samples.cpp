#include "builder/samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "runtime/input_shapes.h"

namespace kiln::builder {
namespace {

Tensor checked_tensor(const Tensor& given, const Port& input) {
  const DType dtype = input.value.dtype();
  require(is_float(dtype) == is_float(given.dtype()), "'{}' is {}, but the model takes {}", input.name,
          given.dtype(), dtype);
  Tensor tensor = given.converted(dtype);
  if (is_float(dtype)) {
    const Tensor floats = tensor.converted(DType::F32);
    require(std::ranges::all_of(floats.elements<float>(), [](float x) { return std::isfinite(x); }),
            "'{}' holds NaN or infinity", input.name);
  }
  if (tensor.rank() + 1 != input.value.rank()) return tensor;
  Extents shape = tensor.shape();
  shape.insert(shape.begin(), 1);
  return tensor.reshaped(shape);
}

Sample checked_sample(const Sample& sample, const Graph& graph) {
  Sample checked;
  for (const Port& input : graph.inputs()) {
    require(sample.contains(input.name), "it has no value for input '{}'", input.name);
    checked[input.name] = checked_tensor(sample.at(input.name), input);
  }
  for (const auto& [name, tensor] : sample)
    require(checked.contains(name), "the model has no input '{}'", name);
  // Some inputs may well be, as a decoder's past is at first.
  require(std::ranges::any_of(checked, [](const auto& entry) { return entry.second.size() > 0; }),
          "it is empty");
  return checked;
}

/// Why the graph cannot take the sample; none if it can.
std::optional<Error> misfit(const Sample& sample, const Graph& graph, const std::vector<Profile>& profiles) {
  std::vector<Extents> shapes;
  for (const Port& input : graph.inputs()) shapes.push_back(sample.at(input.name).shape());
  try {
    runtime::bind_input_shapes(graph, shapes, profiles);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

/// One position on the first axis of every input of a sample.
struct Row {
  const Sample* sample;
  i64 index;
};

/// 0 unless all the tensors have as many.
i64 row_count(const Sample& sample) {
  const auto rows = [](const auto& entry) { return entry.second.rank() == 0 ? 0 : entry.second.shape()[0]; };
  const i64 count = rows(*sample.begin());
  return std::ranges::count(sample, count, rows) == sample.size() ? count : 0;
}

/// Starts over at the first row when it has used the last.
Sample stacked(const std::vector<Row>& rows, i64 first, i64 count) {
  Sample batch;
  for (const auto& [name, model] : *rows[0].sample) {
    Extents shape = model.shape();
    shape[0] = count;
    const Tensor& tensor = batch[name] = Tensor(model.dtype(), shape);
    const std::size_t bytes = tensor.bytes() / count;
    for (i64 i = 0; i < count; ++i) {
      const Row& row = rows[(first + i) % rows.size()];
      std::memcpy(static_cast<char*>(tensor.data()) + i * bytes,
                  static_cast<const char*>(row.sample->at(name).data()) + row.index * bytes, bytes);
    }
  }
  return batch;
}

std::vector<Extents> row_shapes(const Sample& sample) {
  std::vector<Extents> shapes;
  for (const auto& [name, tensor] : sample)
    shapes.emplace_back(tensor.shape().begin() + 1, tensor.shape().end());
  return shapes;
}

i64 usual_batch(const Graph& graph, const std::vector<Profile>& profiles) {
  const Value first = graph.inputs().front().value;
  if (first.rank() == 0) return 1;
  const Profile profile = profiles.empty() ? Profile() : profiles[0];
  return std::max<i64>(first.dim(0).evaluate(runtime::sizes_at(graph, profile, &ExtentRange::opt)), 1);
}

}  // namespace

std::vector<Sample> runs_of(const std::vector<Sample>& samples, const Graph& graph,
                            const std::vector<Profile>& profiles) {
  std::vector<Sample> checked, runs;
  checked.reserve(samples.size());  // rows point into it
  std::map<std::vector<Extents>, std::vector<Row>> loose_rows;
  const i64 batch = graph.inputs().empty() ? 1 : usual_batch(graph, profiles);
  for (const Sample& given : samples) {
    const std::size_t number = checked.size() + 1;
    try {
      const Sample& sample = checked.emplace_back(checked_sample(given, graph));
      const std::optional<Error> problem = misfit(sample, graph, profiles);
      if (!problem) {
        runs.push_back(sample);
        continue;
      }
      if (row_count(sample) == 0 || misfit(stacked({{&sample, 0}}, 0, batch), graph, profiles))
        throw Error(*problem);
      for (i64 i = 0; i < row_count(sample); ++i) loose_rows[row_shapes(sample)].push_back({&sample, i});
    } catch (const Error& error) {
      throw Error(fmt::format("sample {}: {}", number, error.cause()), error.remedy());
    }
  }
  for (const auto& [shapes, rows] : loose_rows) {
    for (i64 first = 0; first < rows.size(); first += batch) runs.push_back(stacked(rows, first, batch));
  }
  return runs;
}

Sample converted_for(const std::vector<PortInfo>& ports, Sample run) {
  for (const PortInfo& port : ports) {
    if (run.contains(port.name)) run[port.name] = run[port.name].converted(port.dtype);
  }
  return run;
}

}  // namespace kiln::builder
