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

void refit(Engine& engine, const std::map<std::string, Tensor>& weights) {
  const std::vector<std::string> names = names_of(refittable_weights(engine));
  for (const auto& [name, value] : weights) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(fmt::format("the engine has no refittable weight named '{}'", name), suggest(name, names));
  }
  Access::state(engine).refit(weights);
}

void refit(Engine& engine, const Network& model) { refit(engine, weights_from(model, engine)); }

std::map<std::string, Tensor> weights_from(const Network& model, const Engine& engine) {
  return builder::weights_from(Access::contents(model), Access::contents(engine)->contents());
}

Tensor serialize_without_weights(const Engine& engine) {
  return runtime::serialize_engine(builder::without_weights(Access::contents(engine)->contents()));
}

}  // namespace kiln
