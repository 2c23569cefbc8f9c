#include "backends/cuda/products/product_chain.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/products/product.h"
#include "compiler/step_merger.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// Fewer rows leave multiprocessors idle, where two kernels could share out their columns.
constexpr i64 kLeastRowsPerSm = 64;
/// A dynamic size that may grow beyond this is taken to be large.
constexpr i64 kManyRows = i64{1} << 20;

std::vector<Type> infer(const Node& node) { return {node.inputs[2].type()}; }

/// A matmul or pointwise convolution of one matrix and dense weights of 16 bits or fewer.
std::optional<Product> chainable_product(const Step& step, const Target& target) {
  const Node* node = step.region.anchor;
  if (!node || (!node->is(ops::kMatmul) && !node->is(ops::kConv)) || !runs_on_tensor_cores(*node, target))
    return std::nullopt;
  std::optional<Product> product = Product::of({step.region, {}, target});
  const bool fits = product && product->a && product->weights && !product->sliding && !product->sparse &&
                    product->batch() == 1 && product->a->pitch != 0 && product->element_bytes() <= 2 &&
                    product->depth != 0;
  return fits ? product : std::nullopt;
}

bool pays(const Product& first, const Product& second, const Target& target) {
  const auto [low, high] = first.m.bounds();
  const i64 wide = first.n.value();
  return first.m == second.m && first.n == second.depth && wide % 16 == 0 && wide > second.n.value() &&
         second.n.value() <= kMostChainedColumns &&
         first.depth.value() * first.element_bytes() <= kMostChainedDepthBytes &&
         (low >= kLeastRowsPerSm * target.sm_count || high > kManyRows);
}

/// Whether the first stores nothing but the second's left operand, which the second reads in no other way.
bool feeds(const Step& first_step, const Product& first, const Step& second_step, const Product& second) {
  const std::vector<Instruction>& code = first.epilogue.code;
  const std::optional<Strided> stored = first.epilogue.strided(code.back());
  if (!stored || std::ranges::count(code, Kind::Store, &Instruction::kind) != 1) return false;
  const Address& read = second.a->address;
  const auto touches_middle = [&](const Instruction& access) { return access.buffer == read.index; };
  return first_step.buffers[stored->buffer] == second_step.buffers[read.index] &&
         stored->offset * second.element_bytes() == read.byte_offset &&
         stored->strides == Shape{0, second.a->pitch, 1} &&
         std::ranges::none_of(second.epilogue.code, touches_middle);
}

/// `first` becomes both.
void join(Step& first, Step second, Builder& b, const std::optional<Dim>& scratch) {
  Region& region = first.region;
  const auto moved = [&](Program program) {
    for (Instruction& access : program.code) {
      if (access.buffer >= 0) access.buffer = share_buffer(first, second, access.buffer);
    }
    return program;
  };
  for (Program& operand : second.region.operands) region.operands.push_back(moved(std::move(operand)));
  region.operands.push_back(std::exchange(region.epilogue, moved(std::move(second.region.epilogue))));
  merge_origin(region.origin, second.region.origin);

  const Builder::Scope scope(b, region.anchor->origin);
  region.anchor = &b.emit(kProductChain,
                          {region.anchor->inputs[0], region.anchor->result(), second.region.anchor->result()},
                          scratch ? Attrs{{"scratch", *scratch}} : Attrs());
}

}  // namespace

const OpDef kProductChain{"product_chain", OpClass::Named, infer};

void chain_products(Schedule& schedule, Graph& graph, const Target& target) {
  if (!target.has_wgmma()) return;
  Builder b(graph);
  std::vector<Step>& steps = schedule.steps;
  std::vector<int> users(schedule.buffers.size());
  for (const Step& step : steps) {
    for (const int buffer : step.buffers) ++users[buffer];
  }

  for (std::size_t i = 0; i + 1 < steps.size(); ++i) {
    const std::optional<Product> first = chainable_product(steps[i], target);
    const std::optional<Product> second = first ? chainable_product(steps[i + 1], target) : std::nullopt;
    if (!second || !pays(*first, *second, target) || !feeds(steps[i], *first, steps[i + 1], *second))
      continue;

    const int local = first->epilogue.code.back().buffer;
    Buffer& middle = schedule.buffers[steps[i].buffers[local]];
    std::optional<Dim> scratch;
    if (middle.role == Buffer::Role::Temporary && users[steps[i].buffers[local]] == 2 &&
        !steps[i].region.buffers[local].read) {
      scratch = std::exchange(middle.size, 0);
      steps[i].region.buffers[local].size = 0;
    }
    join(steps[i], std::move(steps[i + 1]), b, scratch);
    steps.erase(steps.begin() + static_cast<i64>(i) + 1);
  }
}

ChainHalves::ChainHalves(const Region& chain)
    : first{.anchor = chain.anchor->inputs[1].node,
            .buffers = chain.buffers,
            .operands = {chain.operands[0], chain.operands[1]},
            .epilogue = chain.operands[4]},
      second{.anchor = chain.anchor->inputs[2].node,
             .operands = {chain.operands[2], chain.operands[3]},
             .epilogue = chain.epilogue},
      middle(first.epilogue.code.back().buffer),
      is_scratch(chain.anchor->attrs.has("scratch")) {
  if (is_scratch) first.buffers[middle].size = chain.anchor->attrs.dim("scratch");
  second.buffers = first.buffers;
}

}  // namespace kiln::cuda
