#include "kiln/refit.h"

#include <algorithm>

#include "api/access.h"
#include "base/error.h"
#include "builder/refit.h"
#include "kiln/suggest.h"

namespace kiln {

bool is_refittable(const Engine& engine) {
  return builder::is_refittable(Access::contents(engine)->contents());
}

std::vector<WeightInfo> refittable_weights(const Engine& engine) {
  return builder::refittable_weights(Access::contents(engine)->contents());
}

Engine refit(const Engine& engine, const std::map<std::string, Tensor>& weights) {
  const std::vector<std::string> names = names_of(refittable_weights(engine));
  for (const auto& [name, value] : weights) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(fmt::format("the engine has no refittable weight named '{}'", name), suggest(name, names));
  }
  return Access::wrap(builder::refit_engine(*Access::contents(engine), weights), engine.device().name());
}

Engine refit(const Engine& engine, const Network& model) {
  std::map<std::string, Tensor> offered, taken;
  for (const auto& [name, value] : model.weights()) offered[name] = value;
  for (const WeightInfo& weight : refittable_weights(engine)) {
    require(offered.contains(weight.name), "the model lacks the engine's weight '{}'", weight.name);
    taken.insert(offered.extract(weight.name));
  }
  return refit(engine, taken);
}

Tensor serialize_without_weights(const Engine& engine) {
  return runtime::serialize_engine(builder::without_weights(Access::contents(engine)->contents()));
}

}  // namespace kiln
