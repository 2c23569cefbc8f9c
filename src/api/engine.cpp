#include "kiln/engine.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "api/access.h"
#include "api/index_limit.h"
#include "api/port_formats.h"
#include "api/size_inputs.h"
#include "base/error.h"
#include "kiln/suggest.h"

namespace kiln {
namespace {

const PortInfo& find_port(const std::vector<PortInfo>& ports, std::string_view name, std::string_view role) {
  auto found = std::ranges::find(ports, name, &PortInfo::name);
  if (found != ports.end()) return *found;
  found = std::ranges::find(ports, name.substr(0, name.rfind('[')), &PortInfo::name);
  if (found != ports.end() && found->sequence) return *found;
  throw Error(fmt::format("the model has no {} named '{}'", role, name), suggest(name, names_of(ports)));
}

// The first of the values that `converted` does not stand for: it has changed an integer, or overflowed.
std::optional<double> first_lost(const Tensor& original, const Tensor& converted) {
  if (is_float(original.dtype())) {
    const Tensor after = converted.converted(converted.dtype() == DType::F64 ? DType::F64 : DType::F32);
    const auto finite = [&](i64 i) {
      return after.dtype() == DType::F64 || std::isfinite(after.elements<float>()[i]);
    };
    std::vector<double> before;
    for (i64 i = 0; i < after.size(); ++i) {
      if (finite(i)) continue;
      if (before.empty()) before = original.to_doubles();
      if (std::isfinite(before[i])) return before[i];
    }
    return std::nullopt;
  }
  // Doubles show a changed sign, and integers a change in the low bits.
  const std::vector<double> before = original.to_doubles(), after = converted.to_doubles();
  const std::vector<i64> bits_before = original.to_integers(), bits_after = converted.to_integers();
  for (i64 i = 0; i < original.size(); ++i) {
    if (before[i] != after[i] || bits_before[i] != bits_after[i]) return before[i];
  }
  return std::nullopt;
}

}  // namespace

Engine::Engine(std::shared_ptr<EngineState> state, Device device)
    : state_(std::move(state)), device_(std::move(device)) {}

const std::string& Engine::name() const { return state_->description().name; }
const std::map<std::string, std::string>& Engine::settings() const { return state_->description().settings; }

std::map<std::string, std::string> Engine::metadata() const {
  std::map<std::string, std::string> entries;
  for (const auto& [key, value] : settings()) {
    if (key.starts_with(kMetadataPrefix)) entries[key.substr(kMetadataPrefix.size())] = value;
  }
  return entries;
}

std::vector<std::string> Engine::targets() const {
  std::vector<std::string> targets;
  const runtime::EnginePtr engine = state_->current();
  for (const auto& section : engine->contents().sections) targets.push_back(section.target);
  return targets;
}

const std::vector<PortInfo>& Engine::inputs() const { return state_->description().inputs; }
const std::vector<PortInfo>& Engine::outputs() const { return state_->description().outputs; }
const PortInfo& Engine::input(std::string_view name) const { return find_port(inputs(), name, "input"); }
const PortInfo& Engine::output(std::string_view name) const { return find_port(outputs(), name, "output"); }

PortFormat Engine::format(std::string_view name) const {
  std::vector<PortInfo> ports = inputs();
  ports.insert(ports.end(), outputs().begin(), outputs().end());
  return recorded_format(state_->current()->contents(), find_port(ports, name, "input or output").name);
}

std::vector<std::string> Engine::size_inputs() const {
  return is_deferred() ? std::vector<std::string>{} : kiln::size_inputs(state_->current()->graph());
}

const std::vector<Profile>& Engine::profiles() const { return state_->description().profiles; }

Extents Engine::typical_shape(std::string_view name, int profile) const {
  require(profile >= 0 && profile < std::max<int>(1, profiles().size()), "the engine has no profile {}",
          profile);
  const PortInfo& port = input(name);
  if (!is_deferred()) return state_->current()->typical_shape(state_->current()->input_index(name), profile);
  if (!profiles().empty() && profiles()[profile].shapes.contains(port.name)) {
    return profiles()[profile].shapes.at(port.name).opt;
  }
  Extents shape = port.shape;
  std::ranges::replace(shape, kUnknownExtent, 1);
  return shape;
}

std::optional<i64> Engine::index_limit(std::string_view name) const {
  const PortInfo& port = input(name);
  if (is_deferred()) return std::nullopt;
  const GraphPtr graph = state_->current()->contents().graph;
  return kiln::index_limit(*graph, std::ranges::find(graph->inputs(), port.name, &Port::name)->value);
}

Tensor Engine::convert_input(std::string_view name, const Tensor& value) const {
  const DType dtype = input(name).dtype;
  if (value.dtype() == dtype) return value;
  if (is_float(value.dtype()) != is_float(dtype)) {
    throw Error(fmt::format("input '{}' takes {}, not {}", name, dtype, value.dtype()),
                fmt::format("convert the values to {}, scaled as the model expects", dtype));
  }
  Tensor converted = value.converted(dtype);
  if (const std::optional<double> lost = first_lost(value, converted)) {
    fail("input '{}' takes {}, which cannot hold the value {}", name, dtype, *lost);
  }
  return converted;
}

std::vector<LayerInfo> Engine::layers() const {
  return is_deferred() ? std::vector<LayerInfo>{} : state_->current()->layers();
}

int Engine::stream_count() const { return is_deferred() ? 1 : state_->current()->stream_count(); }

std::size_t Engine::weight_bytes() const { return state_->current()->weight_bytes(); }
std::size_t Engine::arena_bytes(int profile) const {
  return is_deferred() ? 0 : state_->current()->arena_bytes(profile);
}

bool Engine::can_run() const {
  return !state_->description().lacks_weights && (is_deferred() || state_->current()->has_plan());
}

bool Engine::is_deferred() const { return state_->current()->specializer() != nullptr; }

Engine Engine::specialized_for(const Inputs& inputs) const {
  if (!is_deferred()) return *this;
  Inputs converted;
  for (const auto& [name, value] : inputs) converted.emplace(name, convert_input(name, value));
  return Access::wrap(state_->current()->specializer()->engine_for(converted), {.device = device_.name()});
}

void Engine::save(const std::filesystem::path& path) const {
  runtime::write_engine_file(state_->current()->contents(), path);
}

Tensor Engine::serialize() const { return runtime::serialize_engine(state_->current()->contents()); }

}  // namespace kiln
