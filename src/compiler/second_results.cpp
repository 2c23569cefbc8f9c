#include "compiler/second_results.h"

#include <algorithm>

#include "compiler/index_map.h"
#include "compiler/step_merger.h"
#include "ir/ops.h"

namespace kiln {
namespace {

using Kind = Instruction::Kind;

/// Epilogues that grow past this cost their kernels more than a pass over memory does.
constexpr std::size_t kMostInstructions = 64;

/// The position of its one load of what is not a weight, if the region is a map of floats with one result.
std::optional<int> only_source(const Region& region) {
  const std::vector<Instruction>& code = region.epilogue.code;
  if (region.anchor || std::ranges::count(code, Kind::Store, &Instruction::kind) != 1 ||
      code.back().dtype == DType::Bool)
    return std::nullopt;
  std::optional<int> source;
  for (int i = 0; i < code.size(); ++i) {
    if (code[i].kind == Kind::Lookup || !code[i].conditions.empty()) return std::nullopt;
    if (code[i].kind != Kind::Load || region.buffers[code[i].buffer].is_constant()) continue;
    if (source || !is_float(code[i].dtype) || bits_of(code[i].dtype) < 16) return std::nullopt;
    source = i;
  }
  return source;
}

/// The axes, slowest first, if the access reaches each element of its buffer once.
std::optional<Extents> dense_order(const Region& region, const Instruction& access) {
  const Program& program = region.epilogue;
  const std::optional<Strided> array = program.strided(access);
  if (!array || array->offset != 0) return std::nullopt;
  Extents order;
  for (Dim span = 1; span != region.buffers[access.buffer].size;) {
    const auto axis = std::ranges::find(array->strides, span) - array->strides.begin();
    if (axis == array->strides.size() || program.shape[axis] == 1) return std::nullopt;
    order.insert(order.begin(), axis);
    span *= program.shape[axis];
  }
  return product(program.shape) == region.buffers[access.buffer].size ? std::optional(order) : std::nullopt;
}

/// Otherwise the map transposes, which a kernel of its own does better.
bool stores_along(const Program& map, const Extents& order) {
  const std::optional<Strided> array = map.strided(map.code.back());
  return array && (order.empty() || array->strides[order.back()] == 1);
}

bool writes(const Step& step, int buffer) {
  const auto local = std::ranges::find(step.buffers, buffer) - step.buffers.begin();
  return local < step.buffers.size() && (step.control || step.region.buffers[local].written);
}

/// The step before `reader` whose epilogue alone stores all of the buffer, with no branch or new size since.
Step* only_writer(std::vector<Step>& steps, std::size_t reader, int buffer) {
  const auto is_writer = [&](const Step& step) { return writes(step, buffer); };
  const auto end = steps.begin() + static_cast<i64>(reader);
  const auto writer = std::find_if(steps.begin(), end, is_writer);
  const auto is_barrier = [](const Step& step) { return step.control && !step.control->is(ops::kCheck); };
  if (writer == end || std::any_of(writer, end, is_barrier) ||
      std::any_of(writer + 1, steps.end(), is_writer))
    return nullptr;
  const Region& region = writer->region;
  if (region.epilogue.code.empty() || (region.anchor && region.anchor->op->op_class == OpClass::Scatter))
    return nullptr;
  const Instruction& store = region.epilogue.code.back();
  const bool stores_all = writer->buffers[store.buffer] == buffer && store.conditions.empty() &&
                          product(region.epilogue.shape) == region.buffers[store.buffer].size;
  return stores_all ? &*writer : nullptr;
}

/// Appends the map to the writer's epilogue, with the value that this stores in place of load number
/// `source`.
void append_map(Step& writer, const Step& map, int source, const Extents& order) {
  Program& epilogue = writer.region.epilogue;
  const Instruction store = epilogue.code.back();
  const Program& original = map.region.epilogue;
  const Program moved = original.reindexed(epilogue.shape, [&](const Shape& /*index*/) {
    Shape extents;
    for (const i64 axis : order) extents.push_back(original.shape[axis]);
    const Shape digits = delinearize(store.expression, extents);
    Shape index(original.shape.size());
    for (std::size_t i = 0; i < order.size(); ++i) index[order[i]] = digits[i];
    return index;
  });

  const int start = static_cast<int>(epilogue.code.size());
  for (int i = 0; i < moved.code.size(); ++i) {
    Instruction instruction = moved.code[i];
    for (int& arg : instruction.args) arg += start;
    if (i == source) {
      instruction = {.kind = Kind::Scalar,
                     .dtype = store.dtype,
                     .op = ScalarOp::Cast,
                     .args = store.args,
                     .narrowed = store.narrowed};
    } else if (instruction.buffer >= 0) {
      // Where both lie alike, this spares the simplifier from cancelling the digits.
      if (original.code[i].expression == original.code[source].expression)
        instruction.expression = store.expression;
      instruction.buffer = share_buffer(writer, map, instruction.buffer);
    }
    epilogue.code.push_back(std::move(instruction));
  }
  merge_origin(writer.region.origin, map.region.origin);
}

}  // namespace

void merge_maps_into_their_sources(Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  for (std::size_t i = 0; i < steps.size();) {
    const Region& region = steps[i].region;
    const std::optional<int> source = steps[i].control ? std::nullopt : only_source(region);
    const std::optional<Extents> order =
        source ? dense_order(region, region.epilogue.code[*source]) : std::nullopt;
    Step* writer = order && stores_along(region.epilogue, *order)
                       ? only_writer(steps, i, steps[i].buffers[region.epilogue.code[*source].buffer])
                       : nullptr;
    if (writer && writer->region.epilogue.code.size() + region.epilogue.code.size() <= kMostInstructions) {
      append_map(*writer, steps[i], *source, *order);
      steps.erase(steps.begin() + static_cast<i64>(i));
    } else {
      ++i;
    }
  }
}

}  // namespace kiln
