#include "options.h"

#include <algorithm>
#include <cctype>

#include "common/messages.h"
#include "common/model.h"
#include "common/routes.h"
#include "kiln/calibration.h"
#include "sample_inputs.h"

namespace kiln::command {
namespace {

// What was probably meant. trtexec puts a colon after the name.
std::string with_a_name(std::string text) {
  const std::size_t colon = text.find(':');
  const bool has_name = colon != std::string::npos && std::isalpha(static_cast<unsigned char>(text[0])) != 0;
  return has_name ? text.replace(colon, 1, "=") : "NAME=" + text;
}

// Reads the NAME=VALUE arguments of one option.
template <class Parse>
auto parse_pairs(std::string_view option, const std::vector<std::string>& pairs, const Parse& parse) {
  std::map<std::string, decltype(parse(std::string()))> result;
  for (const std::string& pair : pairs) {
    tools::concerning(fmt::format("{} {}", option, pair), [&] {
      const std::size_t sign = pair.rfind('=');
      if (sign == std::string::npos) throw Error("it is not NAME=VALUE", "write " + with_a_name(pair));
      const std::string name = pair.substr(0, sign);
      if (!result.emplace(name, parse(pair.substr(sign + 1))).second)
        tools::fail("'{}' is given twice", name);
    });
  }
  return result;
}

}  // namespace

std::filesystem::path Options::engine_destination() const {
  return engine_file.empty() ? model.filename().replace_extension(".kiln") : engine_file;
}

BuilderConfig Options::builder_config() const {
  if (!build_only.empty() && tools::Model::is_saved_engine(model)) {
    throw Error(fmt::format("{} cannot change {}, which is already built", build_only[0], model.string()),
                "build again from the ONNX file");
  }
  BuilderConfig result = config;
  set_precision(result, precision);
  result.quantization.method = parse_range_method(range_method);
  if (std::ranges::count(build_only, "--percentile") > 0 &&
      result.quantization.method != RangeMethod::Percentile)
    throw Error("--percentile has no use in this build", "add --calibration percentile");
  if (repair && calibrates(result)) result.quantization.max_error = max_error;
  if (!io_type.empty()) result.io_type = parse_precision(io_type);
  result.knobs = parse_pairs("--knob", knobs, [](std::string value) { return value; });
  if (!shapes.empty() || !values.empty()) {
    result.profiles = {{parse_pairs("--shape", shapes, ExtentRange::parse),
                        parse_pairs("--values", values, ExtentRange::parse)}};
  }
  tools::apply_route(trial.route, result);
  result.progress = tools::progress_bar();
  return result;
}

Comparison Options::accuracy() const {
  Comparison result = comparison;
  result.measure = parse_measure(measure);
  return result;
}

tools::PictureOptions Options::picture_options() const {
  tools::PictureOptions result = pictures;
  if (picture_range.empty()) return result;
  result.range = tools::parse_value_range(picture_range);
  if (result.range->first == result.range->second)
    tools::fail("--range needs two different values, as in 0:255");
  return result;
}

tools::RandomOptions Options::random_options() const {
  return {.shapes = parse_pairs("--shape", shapes, [](auto text) { return ExtentRange::parse(text).opt; }),
          .ranges = parse_pairs("--random", random, tools::parse_value_range)};
}

}  // namespace kiln::command
