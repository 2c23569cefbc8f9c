#include "common/model.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::tools {
namespace {

bool fits(const Extents& shape, const Extents& declared) {
  return std::ranges::equal(shape, declared,
                            [](auto size, auto fixed) { return fixed < 0 || size == fixed; });
}

}  // namespace

Model::Model(std::filesystem::path path, BuilderConfig config)
    : path_(std::move(path)), config_(std::move(config)) {
  if (config_.name.empty()) config_.name = path_.stem().string();
  if (is_saved_engine(path_)) {
    engine_ = load(path_, config_);
  } else {
    network_ = Network::from_onnx(path_);
  }
}

bool Model::is_saved_engine(const std::filesystem::path& path) {
  // The name counts too, so that a damaged engine is reported as one.
  const std::filesystem::path extension = path.extension();
  return extension == ".kiln" || extension == ".engine" || extension == ".plan" || is_engine_file(path);
}

std::vector<std::filesystem::path> Model::files() const {
  return network_ ? network_->source_files() : std::vector{path_};
}

std::vector<PortInfo> Model::inputs() const {
  std::vector<PortInfo> ports = engine_ ? engine_->inputs() : network_->inputs();
  for (PortInfo& port : ports) {
    const bool is_retyped = port.dtype == DType::F32 || port.dtype == DType::F16 || port.dtype == DType::BF16;
    if (network_ && is_retyped) port.dtype = config_.io_type.value_or(port.dtype);
    if (config_.profiles.empty() || !config_.profiles[0].shapes.contains(port.name)) continue;
    const ExtentRange& range = config_.profiles[0].shapes.at(port.name);
    if (range.min == range.max && fits(range.opt, port.shape)) port.shape = range.opt;
  }
  return ports;
}

std::vector<PortInfo> Model::outputs() const {
  if (engine_) return engine_->outputs();
  std::vector<PortInfo> ports = network_->outputs();
  for (const std::string& name : config_.extra_outputs) ports.push_back({.name = name});
  return ports;
}

Engine Model::engine(const Inputs& inputs) const {
  if (engine_) return *engine_;
  BuilderConfig config = config_;
  for (const PortInfo& port : network_->inputs()) {
    if (!inputs.contains(port.name) || std::ranges::count(port.shape, kUnknownExtent) == 0) continue;
    const Extents& shape = inputs.at(port.name).shape();
    if (!fits(shape, port.shape)) continue;  // the run will say what is wrong with it
    if (config.profiles.empty()) config.profiles.emplace_back();
    config.profiles[0].shapes.try_emplace(port.name, ExtentRange{shape, shape, shape});
  }
  return concerning(path_.string(), [&] { return build(*network_, config); });
}

}  // namespace kiln::tools
