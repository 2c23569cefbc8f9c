#include "common/random_inputs.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

#include "common/messages.h"

namespace kiln::tools {
namespace {

ValueRange default_range(const Engine& engine, const PortInfo& input, const ValueRange& floats) {
  if (const auto limit = engine.index_limit(input.name)) {
    const double largest = std::exp2(bits_of(input.dtype) - (is_signed_integer(input.dtype) ? 1 : 0));
    return {0, std::clamp(static_cast<double>(*limit), 1.0, largest) - 1};
  }
  if (input.name.find("mask") != std::string::npos) return {1, 1};
  if (is_float(input.dtype)) return floats;
  if (input.dtype == DType::U8) return {0, 255};
  if (input.dtype == DType::I8) return {0, 127};
  return {1, 1};
}

Tensor random_tensor(bool floats, const Extents& shape, const ValueRange& range, std::mt19937_64 random) {
  Tensor tensor(floats ? DType::F32 : DType::I64, shape);
  if (floats) {
    std::uniform_real_distribution<double> draw(range.first, range.second);
    for (float& value : tensor.elements<float>()) value = static_cast<float>(draw(random));
    return tensor;
  }
  const double low = std::ceil(range.first), high = std::floor(range.second);
  if (low > high || std::max(-low, high) >= 0x1p63) fail("no integers fit {}:{}", range.first, range.second);
  std::uniform_int_distribution draw(static_cast<std::int64_t>(low), static_cast<std::int64_t>(high));
  for (std::int64_t& value : tensor.elements<std::int64_t>()) value = draw(random);
  return tensor;
}

}  // namespace

ValueRange parse_value_range(std::string_view text) {
  const auto number = [&](std::string_view word) {
    double value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value)) {
      throw Error(fmt::format("'{}' is not a range of values", text), "write LOW:HIGH, as in -1:1");
    }
    return value;
  };
  const std::size_t colon = text.find(':');
  const double low = number(text.substr(0, colon));
  const double high = colon == std::string_view::npos ? low : number(text.substr(colon + 1));
  if (low > high) fail("the range {} ends before it starts", text);
  return {low, high};
}

void add_random_inputs(Inputs& inputs, const Engine& engine, const RandomOptions& options) {
  for (const auto& [name, shape] : options.shapes) engine.input(name);  // throws for an unknown name
  for (const auto& [name, range] : options.ranges) engine.input(name);
  const Profile profile = engine.profiles().empty() ? Profile{} : engine.profiles().at(options.profile);

  std::uint64_t seed = 0;
  for (const PortInfo& input : engine.inputs()) {
    ++seed;
    const std::string name = input.sequence ? input.name + "[0]" : input.name;
    if (inputs.contains(name) || inputs.contains(input.name + "[]") || input.optional) continue;
    const Extents shape = options.shapes.contains(input.name)
                              ? options.shapes.at(input.name)
                              : engine.typical_shape(input.name, options.profile);
    if (profile.values.contains(name) && !options.ranges.contains(name)) {
      inputs[name] = Tensor::of_integers(input.dtype, shape, profile.values.at(name).opt);
      continue;
    }
    const ValueRange range = options.ranges.contains(input.name)
                                 ? options.ranges.at(input.name)
                                 : default_range(engine, input, options.floats);
    const Tensor values = random_tensor(is_float(input.dtype), shape, range, std::mt19937_64(seed));
    inputs[name] = engine.convert_input(name, values);
  }
}

}  // namespace kiln::tools
