#include "backends/cpu/executor/step_storage.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

using Kind = Step::Kind;

bool has_value(const Step& step) { return step.kind != Kind::Store && step.kind != Kind::Overflow; }

void remove_dead_steps(std::vector<Step>& steps) {
  std::vector<bool> needed(steps.size());
  for (auto position = std::ssize(steps) - 1; position >= 0; --position) {
    if (!has_value(steps[position]) || steps[position].kind == Kind::Clamp) needed[position] = true;
    for (const int* input : inputs_of(steps[position])) {
      if (needed[position] && *input >= 0) needed[*input] = true;
    }
  }
  std::vector<Step> kept;
  std::vector<int> moved_to;
  for (Step& step : steps) {
    moved_to.push_back(static_cast<int>(kept.size()));
    if (!needed[moved_to.size() - 1]) continue;
    for (int* input : inputs_of(step)) {
      if (*input >= 0) *input = moved_to[*input];
    }
    kept.push_back(std::move(step));
  }
  steps = std::move(kept);
}

/// Values that are computed anew for every block share slots, so that few are in cache. Gives their number.
int assign_slots(std::vector<Step>& steps) {
  std::vector<int> last_use(steps.size());
  for (int position = 0; position < steps.size(); ++position) {
    for (const int* input : inputs_of(steps[position])) {
      if (*input >= 0) last_use[*input] = position;
    }
  }
  int slots = 0;
  std::vector<int> free;
  for (int position = 0; position < steps.size(); ++position) {
    Step& step = steps[position];
    if (has_value(step) && (step.triggers & kOnEveryBlock) && !free.empty()) {
      step.slot = free.back();
      free.pop_back();
    } else if (has_value(step)) {
      step.slot = slots++;
    }
    for (const int* input : inputs_of(step)) {
      if (*input < 0 || !(steps[*input].triggers & kOnEveryBlock)) continue;
      if (last_use[*input] == position) {
        free.push_back(steps[*input].slot);
        last_use[*input] = -1;
      }
    }
  }
  return slots;
}

void link_direct_stores(std::vector<Step>& steps) {
  for (int position = 0; position < steps.size(); ++position) {
    const Step& store = steps[position];
    if (store.kind != Kind::Store || !store.is_regular() || !store.ranges.empty()) {
      continue;
    }
    Step& source = steps[store.args[0]];
    if (source.triggers & kOnEveryBlock) source.store = position;
  }
}

}  // namespace

std::array<int*, 6> inputs_of(Step& step) {
  return {&step.args[0], &step.args[1], &step.args[2], &step.line_offsets, &step.offsets, &step.mask};
}

Steps with_storage(Steps result) {
  remove_dead_steps(result.steps);
  result.slots = assign_slots(result.steps);
  link_direct_stores(result.steps);
  int balance = 0;
  for (const Step& step : result.steps) {
    if (step.kind == Kind::Map && step.varies_along && !step.varies_across) ++balance;
    if (step.varies_across && !step.varies_along) --balance;
  }
  result.holds_place_along = balance > 0;
  const auto fills_block = [](const Step& step) {
    return has_value(step) && (step.triggers & kOnEveryBlock);
  };
  const auto first = std::ranges::find_if(result.steps, fills_block);
  result.only_moves = std::ranges::count_if(result.steps, fills_block) == 1 && first->kind == Kind::Load;
  return result;
}

}  // namespace kiln::cpu
