#include "backends/cuda/families/call_builder.h"

#include <algorithm>
#include <bit>

namespace kiln::cuda {

CodeOptions CallBuilder::options(int axis, int width) const {
  return {.axis = axis,
          .width = width,
          .wide = wide(),
          .assume_aligned = variant_ == Variant::Aligned,
          .typical = &problem_.typical,
          .numbers_elements = numbers_elements_};
}

ProgramCode CallBuilder::print(const Program& program, int axis, int width) const {
  return print_program(program, problem_.region, options(axis, width));
}

int CallBuilder::useful_width(const Program& program, int axis, int width) const {
  constexpr i64 kLongCode = 400;
  if (width == 1) return 1;
  VectorUse use = vector_use(program, options(axis, width));
  const int widest = use.store_width > 0 ? use.store_width : use.load_width > 0 ? use.load_width : width;
  if (widest < width) use = vector_use(program, options(axis, width = widest));
  // Lanes that share little of a long program only multiply its registers and its time to compile.
  while (width > 1 && use.instructions > kLongCode) {
    const VectorUse half = vector_use(program, options(axis, width / 2));
    if (half.instructions > use.instructions * 5 / 8) break;
    use = half;
    width /= 2;
  }
  return width;
}

KernelCall& CallBuilder::add_call(std::string header, std::string function,
                                  const std::vector<Setting>& members,
                                  const std::vector<ProgramCode>& programs) {
  KernelCall call{std::move(header), std::move(function), {settings(members)}};
  for (const ProgramCode& program : programs) {
    call.types.push_back(program.text);
    call.arguments.push_back(program.arguments);
    assume(program.guard);
  }
  return std::get<KernelCall>(proposal.calls.emplace_back(std::move(call)));
}

// A guard is a product of conditions, and one that is there already need not be repeated.
void CallBuilder::assume(const Dim& condition) {
  if (condition.constant() != 0 || condition.terms().size() != 1) {
    if (proposal.guard != condition) proposal.guard *= condition;
    return;
  }
  for (const auto& atom : condition.terms()[0].factors) {
    if (!proves_multiple(proposal.guard, Dim::of(atom))) proposal.guard *= Dim::of(atom);
  }
}

std::vector<Proposal> propose_variants(const Problem& problem, bool plain,
                                       const std::function<void(CallBuilder&)>& build) {
  using enum CallBuilder::Variant;
  struct Form {
    CallBuilder::Variant variant;
    const char* suffix;
    double slowdown;
  };
  std::vector<Proposal> proposals;
  for (const auto& [variant, suffix, slowdown] :
       {Form{Aligned, "", 1.0}, Form{Narrow, " unaligned", 1.3}, Form{Wide, " wide", 1.6}}) {
    if (variant == Wide && !plain) break;
    CallBuilder builder(problem, variant);
    build(builder);
    Proposal& proposal = builder.proposal;
    // Where the aligned variant may run it is the better one, and elsewhere only one without a guard will.
    if (proposal.guard == 0 || (variant != Aligned && proposal.guard != 1)) continue;
    proposal.name += suffix;
    proposal.estimated_seconds *= slowdown;
    proposal.plain = plain && proposal.guard == 1;
    if (proposals.emplace_back(std::move(proposal)).guard == 1) break;
  }
  return proposals;
}

void append(std::vector<Proposal>& proposals, std::vector<Proposal> more) {
  for (Proposal& proposal : more) {
    if (std::ranges::count(proposals, proposal.name, &Proposal::name) == 0)
      proposals.push_back(std::move(proposal));
  }
}

int power_of_two_for(i64 count, int least, int most) {
  return static_cast<int>(std::bit_ceil<u64>(std::clamp<i64>(count, least, most)));
}

}  // namespace kiln::cuda
