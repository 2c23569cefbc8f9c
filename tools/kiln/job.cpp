#include "job.h"

#include <algorithm>

#include "common/messages.h"
#include "sample_inputs.h"

namespace kiln::command {
namespace {

void require_all_given(const Inputs& inputs, const std::vector<PortInfo>& ports) {
  for (const PortInfo& port : ports) {
    if (inputs.contains(port.name) || port.optional || port.sequence) continue;
    throw Error(
        fmt::format("no value is given for input '{}', which is {}", port.name, tools::type_text(port)),
        fmt::format("add --input {}=FILE", port.name));
  }
}

void warn_of_idle_options(const Options& options, const std::vector<tools::TensorFile>& input_files) {
  const bool normalises = !options.pictures.mean.empty() || !options.pictures.deviation.empty();
  if (normalises && options.samples.empty() &&
      std::ranges::none_of(input_files, tools::is_picture_file, &tools::TensorFile::path)) {
    tools::tell(LogLevel::Warning, "--mean and --std apply only to pictures; arrays enter as they are");
  }
}

}  // namespace

Job Job::prepare(const Options& options, MissingInputs missing,
                 std::vector<std::filesystem::path> also_written) {
  const tools::RandomOptions random = options.random_options();
  std::erase(also_written, std::filesystem::path());
  const tools::Model model = open_model(options, options.builder_config());
  const auto input_files = tools::parse_requests(options.inputs, model.inputs(), "input");
  const auto output_files = tools::parse_requests(options.outputs, model.outputs(), "output");

  std::vector<std::filesystem::path> read;
  for (const tools::TensorFile& file : input_files) read.push_back(file.path);
  for (const tools::TensorFile& file : output_files) also_written.push_back(file.path);
  require_harmless(options, model, also_written, read);
  tools::require_known_formats(output_files, model.outputs());
  warn_of_idle_options(options, input_files);

  Inputs inputs;
  for (auto& [name, tensor] : tools::read_tensors(input_files, model.inputs(), options.picture_options())) {
    inputs.emplace(name, tensor);
  }
  if (missing == MissingInputs::Refuse) require_all_given(inputs, model.inputs());
  // An engine that is kept must not be limited to the shapes of the samples.
  const bool kept = !options.trial.route.empty();
  const Engine engine = model.engine(kept ? Inputs{} : inputs);
  keep_calibration(options, engine);
  for (const auto& [name, shape] : random.shapes) engine.input(name);  // throws for an unknown name
  const std::size_t given = inputs.size();
  if (missing == MissingInputs::MakeUp) tools::add_random_inputs(inputs, engine, random);
  return {model, engine, inputs, output_files, inputs.size() > given};
}

Context Job::loaded_context() const {
  Context context(engine.specialized_for(inputs));
  for (const PortInfo& input : context.engine().inputs()) context.upload(input.name, inputs.at(input.name));
  return context;
}

Context Job::warm_context() const try {
  Context context = loaded_context();
  context.enqueue();
  context.wait();
  return context;
} catch (const Error& error) {
  if (!has_made_up_inputs || !error.remedy().empty()) throw;
  throw Error(error.cause(),
              "kiln made up inputs that may not suit the model; give --shape, --random or --input");
}

}  // namespace kiln::command
