#include "api/engine_state.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "builder/refit.h"

namespace kiln {
namespace {

EngineState::Description describe(const runtime::Engine& engine) {
  const runtime::EngineContents& contents = engine.contents();
  return {contents.name,   contents.settings, contents.profiles,
          engine.inputs(), engine.outputs(),  builder::is_stripped(contents)};
}

void require_same_outputs(const std::vector<PortInfo>& before, const std::vector<PortInfo>& after) {
  const auto [old, fresh] =
      std::ranges::mismatch(before, after, {}, &PortInfo::size_names, &PortInfo::size_names);
  if (old == before.end()) return;
  throw Error(fmt::format("the new weights would change the shape of output '{}'", old->name),
              "build a new engine for them");
}

}  // namespace

EngineState::EngineState(runtime::EnginePtr engine, builder::DeviceSettings settings)
    : current_(std::move(engine)), description_(describe(*current())), settings_(std::move(settings)) {
  settings_.progress = nullptr;
}

void EngineState::refit(const std::map<std::string, Tensor>& weights) {
  const std::scoped_lock lock(refitting_);
  const runtime::EnginePtr old = current();
  runtime::EnginePtr next = builder::refit_engine(*old, weights, settings_);
  if (description_.lacks_weights) {
    description_ = describe(*next);
  } else {
    require_same_outputs(description_.outputs, next->outputs());
  }
  if (runtime::EnginePtr overwritten = old->overwritten_by(*next)) {
    next = std::move(overwritten);
  } else if (old->has_plan() && !old->device().shares_host_memory) {
    log(LogLevel::Warning,
        "the new weights of '{}' cannot take the place of the old ones, so a CUDA graph that has captured "
        "one "
        "of its contexts must be captured again",
        description_.name);
  }
  current_ = std::move(next);
  ++version_;
}

}  // namespace kiln
