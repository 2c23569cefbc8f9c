#include "data.h"

#include <algorithm>

#include "common/random_inputs.h"
#include "common/tensor_files.h"
#include "log.h"
#include "shapes.h"

namespace kiln::trtexec {
namespace {

std::string_view log_name(Measure measure) {
  constexpr std::string_view kNames[] = {"Relative", "L0", "L1", "L2", "LInf", "Cosine"};
  return kNames[static_cast<int>(measure)];
}

// Even for an engine that is already built, an input that --shapes leaves out runs at its --optShapes.
std::optional<std::string> shape_to_run(const Settings& settings, const std::string& input) {
  const std::optional<std::string> shape = settings.shapes.find(input);
  if (shape || settings.profile >= std::ssize(settings.profiles)) return shape;
  return settings.profiles[settings.profile].opt.find(input);
}

}  // namespace

Inputs make_inputs(const Engine& engine, const Settings& settings, const Pairs& files) {
  settings.shapes.require_matches(names_of(engine.inputs()), "input");
  files.require_matches(names_of(engine.inputs()), "input");
  Inputs inputs;
  tools::RandomOptions random{.floats = {-1, 1}, .profile = settings.profile};
  for (const PortInfo& input : engine.inputs()) {
    Extents& shape = random.shapes[input.name] = engine.typical_shape(input.name, settings.profile);
    if (const auto given = shape_to_run(settings, input.name)) {
      const Extents numbers = parse_dims(*given);
      if (are_values(input, numbers)) {
        inputs[input.name] = Tensor::of_integers(input.dtype, shape, numbers);
      } else {
        shape = engine.format(input.name).stored_shape(numbers);
      }
    }
    if (const auto file = files.find(input.name))
      inputs[input.name] = tools::read_raw(path_of(*file), input.name, input.dtype, shape);
  }
  tools::add_random_inputs(inputs, engine, random);
  return inputs;
}

void validate(const Engine& engine, const Settings& settings, tools::Measurement& measurement) {
  std::map<std::string, double>& worst = measurement.losses;
  Context context(engine);
  for (const Sample& sample : settings.samples) {
    sample.references.require_matches(names_of(engine.outputs()), "output");
    for (const auto& [name, got] : context.run(make_inputs(engine, settings, sample.inputs))) {
      const auto file = sample.references.find(name);
      if (!file) continue;
      const Tensor want = tools::read_raw(path_of(*file), name, got.dtype(), got.shape());
      worst[name] = std::max(worst[name], loss(got, want, settings.comparison));
    }
  }
  for (const auto& [name, value] : worst) {
    const bool fails = value >= settings.threshold;
    info("Accuracy loss for tensor {} ({}): {:.6f}{}", name, log_name(settings.comparison.measure), value,
         fails ? fmt::format(" [FAIL: >= threshold {:g}]", settings.threshold) : "");
    if (fails) measurement.accuracy_failed = true;
  }
}

}  // namespace kiln::trtexec
