// The family of product chains: kernels/product_chain.cuh, or else a kernel for each product.
#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/families/halves.h"
#include "backends/cuda/products/product_chain.h"
#include "backends/cuda/products/tiling.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

constexpr int kChunkColumns = 64;
constexpr int kBarrierBytes = 256;
constexpr i64 kMostChunkStages = 8;

std::vector<Proposal> products_apart(const Problem& problem) {
  const ChainHalves halves(problem.region);
  std::vector<Proposal> proposals = one_after_the_other(problem, halves);
  for (Proposal& proposal : proposals) {
    if (halves.is_scratch) move_to_workspace(proposal, halves.first, {.buffer = halves.middle});
  }
  return proposals;
}

/// The first epilogue, which also gives what it stores as a float. None if codes are made in another way than
/// by rounding one.
std::optional<Program> program_between(Program epilogue, bool is_scratch) {
  Instruction& store = epilogue.code.back();
  const std::optional<int> value =
      is_half(store.dtype) ? store.args[0] : saturated_source(epilogue, store.args[0]);
  if (!value) return std::nullopt;
  epilogue.result = *value;
  if (is_scratch) store.conditions = {-1};
  return epilogue;
}

class Chain {
 public:
  explicit Chain(const Problem& problem)
      : problem_(problem),
        halves_(problem.region),
        first_problem_{halves_.first, problem.typical, problem.target},
        second_problem_{halves_.second, problem.typical, problem.target},
        first_(first_problem_, Product::of(first_problem_).value()),
        second_(second_problem_, Product::of(second_problem_).value()) {}

  std::vector<Proposal> propose() {
    const std::optional<Program> between = program_between(first_.product().epilogue, halves_.is_scratch);
    if (!between) return {};
    between_ = print_epilogue(*between, first_problem_,
                              static_cast<int>(kPieceBytes / second_.product().element_bytes()));
    std::vector<Proposal> proposals;
    for (const int warpgroups : {2, 3, 4}) {
      Tiling wide =
          first_.with_steps({.warps_down = 4 * warpgroups, .columns = kChunkColumns}, WeightForm::Dense);
      Tiling narrow = wide;
      narrow.columns = static_cast<int>(round_up(second_.product().n.value(), i64{16}));
      narrow.row_bytes = narrow.column_bytes =
          kChunkColumns * static_cast<int>(second_.product().element_bytes());
      if (fit(wide, narrow)) proposals.push_back(proposal_for(wide, narrow));
    }
    return proposals;
  }

 private:
  i64 tile_bytes(const Tiling& wide) const {
    return first_.steps(wide).value() * wide.rows() * wide.row_bytes;
  }
  i64 chunk_bytes(const Tiling& wide, const Tiling& narrow) const {
    return first_.steps(wide).value() * kChunkColumns * wide.row_bytes +
           i64{narrow.columns} * narrow.row_bytes;
  }
  static int team_registers(const Tiling& t) { return t.warps() == 8 ? 240 : t.warps() == 12 ? 160 : 112; }

  /// Chooses the stages of both rings, and says whether they and the registers are enough.
  bool fit(Tiling& wide, Tiling& narrow) const {
    // The wide sums, the operand that they become, and addresses.
    constexpr int kChunkRegisters = 32 + 16 + 12;
    narrow.registers = team_registers(narrow) - first_.loaded_registers(wide);
    wide.registers = team_registers(narrow) - narrow.sums_per_thread();
    const i64 room = shared_bytes_for(1, problem_.target) - kBarrierBytes;
    const bool has_many_tiles = second_.typical_blocks(narrow) > problem_.target.sm_count;
    wide.stages = has_many_tiles && 2 * tile_bytes(wide) + 3 * chunk_bytes(wide, narrow) <= room ? 2 : 1;
    narrow.stages = static_cast<int>(
        std::min((room - wide.stages * tile_bytes(wide)) / chunk_bytes(wide, narrow), kMostChunkStages));
    return narrow.stages >= 2 && narrow.sums_per_thread() + kChunkRegisters <= narrow.registers;
  }

  double estimate(const Tiling& wide, const Tiling& narrow) const {
    const Target& target = problem_.target;
    const auto turns = static_cast<double>(ceil_div(second_.typical_blocks(narrow), i64{target.sm_count}));
    // For each 32 bytes of k, a product takes half a cycle for each column, and one of 64 columns half as
    // much again. The warpgroups hide one another's epilogues.
    const auto first_bytes = static_cast<double>(first_.steps(wide).value() * wide.row_bytes);
    const double multiplying = (48 * first_bytes + 0.5 * narrow.columns * narrow.row_bytes) / 32;
    const double runs = 32.0 / first_.run_width(wide);
    const double finishing = runs * static_cast<double>(between_.instructions);
    const double chunk =
        std::max(wide.warps() / 4.0 * std::max(multiplying, finishing), multiplying + 2 * finishing + 200);
    const double cycles = turns * chunk * static_cast<double>(second_.steps(narrow).value());
    return 1.5e-6 + std::max(cycles / kCyclesPerSecond,
                             problem_.region.bytes(problem_.typical) / target.bytes_per_second);
  }

  Proposal proposal_for(const Tiling& wide, const Tiling& narrow) {
    const Product& first = first_.product();
    const Product& second = second_.product();
    const int threads = 32 * (narrow.warps() + 4);
    const ProgramCode& epilogue = second_.epilogue(second_.run_width(narrow));
    std::vector<Setting> first_settings = first_.settings(wide, threads);
    first_settings.insert(first_settings.end(),
                          {{"kSteps", first_.steps(wide).value()},
                           {"kChecksResult", halves_.is_scratch && first.epilogue.code.back().narrowed}});
    std::vector<Setting> second_settings = second_.settings(narrow, threads);
    second_settings.emplace_back("kTeamRegisters", team_registers(narrow));
    TileLayout second_layout = second_.layout(narrow);
    second_layout.by_pieces = true;

    return {.name = fmt::format("chain-{}-s{}-s{}", narrow.rows(), wide.stages, narrow.stages),
            .estimated_seconds = estimate(wide, narrow),
            .guard = first.guard * second.guard * between_.guard * epilogue.guard,
            .packed = {first_.packer(first_.layout(wide)), second_.packer(second_layout)},
            .calls = {KernelCall{
                .header = "product_chain.cuh",
                .function = "product_chain",
                .types = {settings(first_settings), settings(second_settings), between_.text, epilogue.text},
                .arguments = {arg::tensor_map(matrix_map(first, *first.a, first.depth, first.m,
                                                         wide.row_bytes, wide.rows())),
                              arg::pointer(Address::packed(0)), arg::pointer(Address::packed(1)),
                              first_.shape_argument(wide), second_.shape_argument(narrow), between_.arguments,
                              epilogue.arguments, arg::fault_word()},
                .grid = {min(second_.tiles(narrow), problem_.target.sm_count), 1, 1},
                .threads = threads,
                .shared_bytes = wide.stages * tile_bytes(wide) + narrow.stages * chunk_bytes(wide, narrow) +
                                kBarrierBytes}}};
  }

  const Problem& problem_;
  ChainHalves halves_;
  Problem first_problem_, second_problem_;
  TiledProduct first_, second_;
  ProgramCode between_;
};

std::vector<Proposal> products_together(const Problem& problem) { return Chain(problem).propose(); }

const FamilyRegistration kChains({.op = &kProductChain, .tactics = {products_apart, products_together}});

}  // namespace
}  // namespace kiln::cuda
