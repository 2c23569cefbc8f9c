#include "support/engines.h"

#include "reference/interpreter.h"

namespace kiln::test {

runtime::EnginePtr engine_of(Graph graph, compiler::BackendPtr backend, const compiler::TuneSettings& tuning,
                             std::vector<Profile> profiles) {
  runtime::EngineContents contents{.graph = std::make_shared<Graph>(std::move(graph)),
                                   .profiles = std::move(profiles)};
  return std::make_shared<runtime::Engine>(std::move(contents), std::move(backend), tuning,
                                           compiler::Phase(ProgressMonitor(), "test", 0));
}

std::vector<Tensor> run(runtime::Context& context, const std::vector<Tensor>& inputs) {
  runtime::NamedTensors named;
  for (std::size_t i = 0; i < inputs.size(); ++i) named[context.engine().inputs().at(i).name] = inputs[i];
  std::vector<Tensor> outputs;
  for (const NamedTensor& output : context.run(named)) outputs.push_back(output.tensor);
  return outputs;
}

testing::AssertionResult matches_interpreter(runtime::Context& context, const std::vector<Tensor>& inputs,
                                             Tolerance tolerance) {
  return tensors_match(run(context, inputs), reference::interpret(context.engine().graph(), inputs),
                       tolerance);
}

compiler::BackendPtr gpu() {
  return compiler::backend_name("auto") == "cuda" ? compiler::open_backend("cuda") : nullptr;
}

}  // namespace kiln::test
