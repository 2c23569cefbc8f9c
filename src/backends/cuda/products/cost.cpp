#include "backends/cuda/products/cost.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/scalar_code.h"

namespace kiln::cuda {
namespace {

// The figures are fitted to about 1,300 timings on an H100. Times are in cycles, and rates for one
// multiprocessor.
constexpr double kLaunchCycles = 2250;
constexpr double kLoadBytesPerCycle = 70;
constexpr double kStoreBytesPerCycle = 23;
/// A lane's store to a place of its own takes as long as so many bytes in a row.
constexpr double kScatteredStoreBytes = 26;
constexpr double kClusterBytesPerCycle = 16;
constexpr std::size_t kMostTilings = 16;
constexpr int kMostSparse = 3;

/// The time of two things that overlap, the better the greater `power` is.
double overlapped(double a, double b, double power = 4) {
  return std::pow(std::pow(a, power) + std::pow(b, power), 1 / power);
}

/// What the epilogue spends on one result.
struct EpilogueWork {
  double instructions = 3, bytes = 0;
  /// What it loads for each column.
  double column_bytes = 0;

  explicit EpilogueWork(const Product& product) {
    const Program& program = product.epilogue;
    if (const int run = scattered_run(product)) bytes += kScatteredStoreBytes / run;
    const std::vector<bool> by_row = program.varies_along(1);
    const std::vector<bool> by_column = program.varies_along(2);
    for (int i = 0; i < program.code.size(); ++i) {
      const Instruction& instruction = program.code[i];
      const ScalarOp op = instruction.op;
      if (instruction.buffer >= 0 && (by_row[i] || by_column[i]))
        (by_row[i] ? bytes : column_bytes) += static_cast<double>(bytes_of(instruction.dtype));
      if (op != ScalarOp::None) instructions += op >= ScalarOp::Sqrt && op <= ScalarOp::Gelu ? 7 : 1.3;
      // Rounding and clamping come free with the packing of codes, which needs no check for an overflow.
      if (saturated_source(program, i)) instructions -= 5;
    }
  }
};

double multiplying_cycles(const TiledProduct& tiled, const Tiling& t, MainLoop loop) {
  const Target& target = tiled.problem().target;
  const double flops_per_cycle = kProductRates.flops_per_second(target) / kCyclesPerSecond;
  // Every type takes as long for as many bytes.
  const double flops = (t.form == WeightForm::Sparse ? 0.5 : 1.0) * t.rows() * t.columns * t.row_bytes;
  // A multiprocessor unpacks about 64 codes a cycle.
  const double unpacking = t.form == WeightForm::Coded ? t.columns : 0;
  if (loop == MainLoop::Wgmma) {
    const double shared_bytes = t.is_swapped()
                                    ? t.columns / 64.0 * (t.rows() * t.row_bytes + 64 * t.column_bytes)
                                    : t.rows() / 64.0 * (64 + t.columns) * t.row_bytes;
    // Operands that pass through registers wait for the products before them.
    const bool waits = tiled.product().gate || (t.is_swapped() && t.warps() == 4);
    return overlapped(std::max(flops / flops_per_cycle, shared_bytes / kProductRates.shared_bytes_per_cycle),
                      unpacking, 1.5) +
           (waits ? 110 : 10);
  }
  const double rate = flops_per_cycle * (target.has_tma() && target.architecture < 120 ? 0.5 : 1) *
                      std::min(t.warps(), 4) / 4;
  const double shared_bytes =
      t.warps() * (16.0 * t.row_blocks * t.row_bytes + t.warp_columns() * t.column_bytes) + t.stage_bytes();
  return overlapped(overlapped(flops / rate, shared_bytes / kProductRates.shared_bytes_per_cycle), unpacking,
                    1.5) +
         40;
}

double estimate(const TiledProduct& tiled, const Tiling& t, MainLoop loop, const EpilogueWork& work,
                double memory_cycles) {
  const double sm_count = tiled.problem().target.sm_count;
  const auto blocks = static_cast<double>(tiled.typical_blocks(t));
  // A cluster lies within one group of multiprocessors, of which some are left over.
  const double usable = sm_count * (t.split <= 2 ? 1 : t.split <= 4 ? 0.92 : 0.85);
  const double turns = std::ceil(blocks / usable);
  const auto steps = static_cast<double>(tiled.typical_steps_per_block(t));
  const double together = std::min<double>(turns, t.blocks_per_sm);

  // The first weights arrive while the kernel before still runs.
  const double late_columns =
      1.0 * t.columns * t.column_bytes / t.row_bytes *
      (turns > 1 ? 1 : 1 - (t.blocks_per_sm > 1 ? 0.35 : 0.15) * std::min(t.stages / steps, 1.0));
  const double from_cache = (t.rows() + late_columns / (t.paired ? 2 : 1)) *
                            std::min(blocks / sm_count, 1.0) / kProductRates.cache_bytes_per_cycle;
  const double loading = std::max((t.rows() + late_columns) / kLoadBytesPerCycle, from_cache) * t.row_bytes;
  const double exposed = turns > 1 && t.teams > 0 ? 1 : std::max(1 - t.stages / steps, 0.0);
  const double waiting = exposed * kProductRates.load_latency / (together * std::max(t.stages - 1, 1));
  const double products =
      steps * overlapped(overlapped(multiplying_cycles(tiled, t, loop), loading), waiting);

  const double results = 1.0 * t.rows() * t.columns / t.split;
  const double finishing_warps = t.warps() * together * std::clamp<double>(turns, 1, std::max(t.teams, 1));
  // Beyond a bias, loads for columns count, and are shared only among a lane's rows.
  const double instructions =
      work.instructions + (t.is_swapped() ? 0 : std::max(work.column_bytes - 4, 0.0) / 4 / t.row_blocks);
  double epilogue = overlapped(results * instructions / 128 * (1.1 + 3.6 / finishing_warps),
                               results * work.bytes / kStoreBytesPerCycle);
  if (t.split > 1) epilogue += 900 + results * (t.split - 1) * sizeof(float) / kClusterBytesPerCycle;

  const bool hides = t.teams > 1 || together > 1;
  double cycles = products + epilogue +
                  (turns - 1) * (hides ? overlapped(products, epilogue, 1.35) : products + epilogue);
  if (t.teams == 0) cycles += (std::ceil(turns / together) - 1) * kProductRates.load_latency;
  // The next kernel cannot start beside a block that fills its multiprocessor.
  if (t.blocks_per_sm == 1) cycles += 0.4 * kProductRates.load_latency;
  if (t.paired) cycles += 150;
  return (kLaunchCycles + overlapped(cycles, 0.86 * memory_cycles)) / kCyclesPerSecond;
}

}  // namespace

int scattered_run(const Product& product) {
  constexpr int kLongestScattered = 2;
  const int run = vector_use(product.epilogue, {.width = 2 * kLongestScattered}).store_width;
  return run <= kLongestScattered && product.n.bounds().high > kLongestScattered ? run : 0;
}

std::vector<RatedTiling> best_tilings(const TiledProduct& tiled, const std::vector<Tiling>& tilings,
                                      MainLoop loop) {
  const Problem& problem = tiled.problem();
  const EpilogueWork work(tiled.product());
  const std::optional<Coding>& coding = tiled.product().coding;
  const double spared_bytes =  // a region counts a byte for each code
      coding
          ? static_cast<double>((tiled.product().n * tiled.product().depth).value()) * (8 - coding->bits) / 8
          : 0;
  const double memory_cycles = (problem.region.bytes(problem.typical) - spared_bytes) /
                               problem.target.bytes_per_second * kCyclesPerSecond;
  std::vector<RatedTiling> rated;
  for (const Tiling& tiling : tilings)
    rated.push_back({tiling, estimate(tiled, tiling, loop, work, memory_cycles)});
  std::ranges::stable_sort(rated, {}, &RatedTiling::seconds);
  // The tuner times the best four at least, and one of those should be dense.
  int sparse = 0;
  std::erase_if(rated, [&](const RatedTiling& r) {
    return r.tiling.form == WeightForm::Sparse && ++sparse > kMostSparse;
  });
  rated.resize(std::min(rated.size(), kMostTilings));
  return rated;
}

}  // namespace kiln::cuda
