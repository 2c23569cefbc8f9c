#include <algorithm>
#include <cctype>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/npy.h"
#include "common/report.h"
#include "common/tensor_files.h"
#include "kiln/file.h"
#include "kiln/packing.h"
#include "log.h"
#include "reports.h"

namespace kiln::trtexec {
namespace {

using tools::Json;
using Tensors = std::vector<NamedTensor>;
using Files = std::vector<std::pair<std::filesystem::path, std::string>>;

std::string file_word(std::string name) {
  const auto unsafe = [](unsigned char c) {
    return std::isalnum(c) == 0 && std::string_view("._-,").find(c) == std::string_view::npos;
  };
  std::ranges::replace_if(name, unsafe, '_');
  return name;
}

// Without padding, and with the channels where the model has them.
Tensor in_model_order(const Tensor& stored, const PortFormat& format) {
  if (format.format == IoFormat::Linear) return stored;
  const Tensor plain(stored.dtype(), format.model_shape(stored.shape()));
  const std::int64_t pixels = std::accumulate(plain.shape().end() - format.spatial_axes(),
                                              plain.shape().end(), std::int64_t{1}, std::multiplies());
  const std::int64_t lanes = stored.shape().back();
  const std::size_t width = bytes_of(stored.dtype());
  for (std::int64_t i = 0; i < plain.size(); ++i) {
    const std::int64_t image = i / pixels / format.channels, channel = i / pixels % format.channels;
    const std::int64_t block = image * ((format.channels + lanes - 1) / lanes) + channel / lanes;
    const std::int64_t from = (block * pixels + i % pixels) * lanes + channel % lanes;
    std::memcpy(static_cast<char*>(plain.data()) + i * width,
                static_cast<char*>(stored.data()) + from * width, width);
  }
  return plain;
}

// JSON has no NaN and no infinity, which become null.
Json values_json(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return tensor.to_doubles();
  if (tensor.dtype() != DType::U64) return tensor.to_integers();
  return std::vector(tensor.elements<std::uint64_t>().begin(), tensor.elements<std::uint64_t>().end());
}

std::string values_text(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return fmt::format("{:g}", fmt::join(tensor.to_doubles(), " "));
  if (tensor.dtype() == DType::U64)
    return fmt::format("{}", fmt::join(tensor.elements<std::uint64_t>(), " "));
  return fmt::format("{}", fmt::join(tensor.to_integers(), " "));
}

void add_raw_file(Files& files, const std::string& name, std::string_view mode, const Tensor& tensor) {
  std::string path = fmt::format("{}.{}.", file_word(name), mode);
  for (const std::int64_t size : tensor.shape()) path += fmt::format("{}.", size);
  files.emplace_back(path + type_word(tensor.dtype()) + ".raw", pack(tensor));
}

void add_debug_files(Files& files, const Tensors& marked, const Settings& settings) {
  settings.debug_files.require_matches(names_of(marked), "tensor marked with --markDebug");
  const auto wants = [&](const char* format) {
    return std::ranges::count(settings.debug_formats, format) > 0;
  };
  for (std::size_t i = 0; i < marked.size(); ++i) {
    const auto& [name, tensor] = marked[i];
    if (const auto file = settings.debug_files.find(name)) files.emplace_back(path_of(*file), pack(tensor));
    const std::string stem = fmt::format("{:04}_{}", i, file_word(name));
    if (wants("numpy")) files.emplace_back(stem + ".npy", tools::format_npy(tensor));
    if (wants("string")) files.emplace_back(stem + ".str", values_text(tensor) + "\n");
    if (wants("raw")) files.emplace_back(stem + ".raw", pack(tensor));
  }
  if (wants("summary"))
    files.emplace_back("tensor_summary.json", tools::json_text(tools::tensors_json(marked)));
}

}  // namespace

void report_tensors(Context& context, const Inputs& inputs, const Settings& settings) {
  const std::vector<std::string> marked_names = config_of(context.engine()).extra_outputs;
  Tensors outputs, marked;
  for (const PortInfo& port : context.engine().outputs()) {
    (std::ranges::count(marked_names, port.name) > 0 ? marked : outputs)
        .push_back({port.name, context.download(port.name)});
  }

  Files files;
  Json json = Json::array();
  if (settings.dump_output) info("Output Tensors:");
  for (const auto& [name, stored] : outputs) {
    if (settings.dump_raw) add_raw_file(files, name, "output", stored);
    if (!settings.dump_output && settings.output_file.empty()) continue;
    const Tensor tensor = in_model_order(stored, context.engine().format(name));
    const std::string dimensions = fmt::format("{}", fmt::join(tensor.shape(), "x"));
    if (settings.dump_output) info("{}: ({})\n{}", name, dimensions, values_text(tensor));
    if (settings.output_file.empty()) continue;
    json.push_back({{"name", name}, {"dimensions", dimensions}, {"values", values_json(tensor)}});
  }
  if (!settings.output_file.empty()) files.emplace_back(settings.output_file, tools::json_text(json));
  for (const auto& [name, tensor] : inputs) {
    if (settings.dump_raw) add_raw_file(files, name, "input", tensor);
  }
  add_debug_files(files, marked, settings);

  std::vector<std::filesystem::path> paths;
  for (const auto& [path, contents] : files) paths.push_back(path);
  tools::require_writable(paths, settings.files_read());
  for (const auto& [path, contents] : files) write_file(path, contents);
}

}  // namespace kiln::trtexec
