#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/program_code.h"
#include "backends/cuda/multiprocessor.h"
#include "backends/cuda/products/packing.h"
#include "backends/cuda/products/tactics.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 128;
constexpr i64 kMostRows = 64;
constexpr i64 kMostPieces = 12;

}  // namespace

std::vector<Proposal> few_rows_product(const Problem& problem) {
  const DType dtype = problem.anchor().inputs[0].dtype();
  if (!is_half(dtype) && dtype != DType::F32) return {};
  const std::optional<Product> product = Product::of(problem);
  if (!product || !product->weights || product->sliding || product->batch() != 1 || product->depth == 0)
    return {};
  const i64 m = problem.typical_value(product->m);
  if (m > kMostRows) return {};

  const int width = static_cast<int>(kPieceBytes / product->element_bytes());
  const ProgramCode rows_code = print_program(product->rows, problem.region, {.width = width});
  const ProgramCode epilogue = print_program(product->epilogue, problem.region, {});
  const i64 column_pieces = ceil_div(product->depth.value(), i64{width});
  const i64 most_lanes = std::min<i64>(static_cast<i64>(std::bit_ceil<u64>(column_pieces)), 32);

  std::vector<Proposal> proposals;
  for (i64 rows = 1; rows <= 4 && rows < 2 * std::max<i64>(m, 1); rows *= 2) {
    for (i64 lanes = most_lanes; lanes >= std::max<i64>(most_lanes / 4, 1); lanes /= 4) {
      const i64 passes = ceil_div(column_pieces, lanes * kMostPieces);
      const i64 pieces = ceil_div(column_pieces, lanes * passes);
      const i64 blocks = ceil_div(product->n.value() * lanes, i64{kThreads});
      const i64 turns = ceil_div(blocks * ceil_div(m, rows), i64{problem.target.sm_count});
      // Each element costs two conversions and a multiply-add.
      const i64 instructions = turns * (rows * (passes * pieces * width * 3 + 30) + 40);
      // With fewer than three warps, a scheduler waits for each result.
      const double cycles =
          static_cast<double>(instructions) * std::max(3.0 / static_cast<double>(turns), 1.0) +
          1200.0 * static_cast<double>(passes - 1);
      const double seconds =
          1.2e-6 + std::max(cycles / kCyclesPerSecond,
                            problem.region.bytes(problem.typical) / problem.target.bytes_per_second);
      Proposal& proposal = proposals.emplace_back(fmt::format("few-rows-{}x{}", rows, lanes), seconds,
                                                  product->guard * rows_code.guard * epilogue.guard);
      proposal.packed.push_back([matrices = WeightMatrices::of(*product),
                                 pass_depth = lanes * pieces * width](const Region& region) {
        return pack_columns(region, matrices, pass_depth);
      });
      const std::string config = settings({{"Element", product->dtype},
                                           {"kThreads", kThreads},
                                           {"kRows", rows},
                                           {"kLanes", lanes},
                                           {"kPieces", pieces},
                                           {"kNormalized", product->normalized},
                                           {"kCentered", product->centered}});
      const Argument shape =
          arg::structure({arg::int32(product->m), arg::int32(product->n), arg::int32(product->depth),
                          arg::int32(ceil_div(column_pieces, lanes * pieces)), arg::float32(product->epsilon),
                          arg::upcoming_weights()});
      proposal.calls.emplace_back(KernelCall{
          .header = "product_few_rows.cuh",
          .function = "product_few_rows",
          .types = {config, rows_code.text, epilogue.text},
          .arguments = {arg::pointer(Address::packed(0)), shape, rows_code.arguments, epilogue.arguments},
          .grid = {blocks, ceil_div(product->m, Dim(rows)), 1},
          .threads = kThreads});
    }
  }
  return proposals;
}

}  // namespace kiln::cuda
