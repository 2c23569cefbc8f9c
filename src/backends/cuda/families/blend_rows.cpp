// Resizes that enlarge a picture, as a horizontal half that fuses into kernels/blend_rows.cuh.
#include <algorithm>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/programs.h"
#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/ops/interpolation.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRowAxis = 2;

std::vector<Type> infer(const Node& node) {
  Shape shape = node.inputs[0].shape();
  shape[kRowAxis] = node.inputs[1].dim(0);
  return {{node.attrs.dtype("dtype"), shape}};
}

/// (x: f32[n, c, h, w], first: i64[rows], weights: f32[rows, 2 or 4]) {dtype}: each row is a weighted sum of
/// the rows of x from its first on. Those never go back, and x's edges repeat.
const OpDef kBlendRows{"blend_rows", OpClass::Named, infer};

bool takes_resize(const Node& node, const Target& /*target*/) {
  const Value x = node.inputs[0];
  if (node.inputs.size() != 1 || x.rank() != 4 || compute_type(x.dtype()) != DType::F32 ||
      node.attrs.text("mode") == "nearest" || node.attrs.flag("antialias")) {
    return false;
  }
  const Dim& numerator = node.attrs.dims("numerators")[kRowAxis];
  const Dim& denominator = node.attrs.dims("denominators")[kRowAxis];
  if (numerator == denominator || !proves_less_equal(denominator, numerator)) return false;
  if (node.attrs.text("mode") == "cubic") return true;
  // A map can fuse with what reads it, and keeps up where its loads are shared or are vectors of channels.
  const bool has_vectors = proves_multiple(x.dim(1), 8) && !reads_only_sources(x);
  return !ops::resizes_by_phase(node, kRowAxis) &&
         (!has_vectors || proves_less_equal(4 * denominator, numerator));
}

std::optional<Value> split_resize(passes::Rewriter& rw, const Node& node, const Target& /*target*/) {
  const Value x = node.inputs[0];
  const Dim& rows = node.result().dim(kRowAxis);
  Attrs across = node.attrs;
  for (const char* name : {"shape", "numerators", "denominators"}) {
    Shape sizes = across.dims(name);
    sizes[kRowAxis] = x.dim(kRowAxis);
    across.set({name, sizes});
  }
  const std::vector<ops::Tap> taps = ops::unclamped_resize_taps(rw, node, kRowAxis);
  std::vector<Value> weights;
  for (const ops::Tap& tap : taps) weights.push_back(rw.reshape(tap.weight, {rows, 1}));
  const Value widened = rw.emit(ops::kResize, {rw.cast(x, DType::F32)}, across).result();
  const Value first = rw.cast(rw.reshape(taps[0].index, {rows}), DType::I64);
  return rw.emit(kBlendRows, {widened, first, rw.concat(weights, 1)}, {{"dtype", x.dtype()}}).result();
}

std::vector<Proposal> blend_rows(const Problem& problem) {
  const Region& region = problem.region;
  Extents planes = region.epilogue.memory_order(problem.typical);
  std::erase(planes, kRowAxis);
  const auto fastest = planes.empty() ? planes.end() : planes.end() - 1;
  const std::vector<Extents> groups{{planes.begin(), fastest}, {kRowAxis}, {fastest, planes.end()}};
  const Program source = region.operands[0].regrouped(groups);
  const Program epilogue = region.epilogue.regrouped(groups);
  const Shape& shape = epilogue.shape;
  const i64 resident_threads = i64{problem.target.sm_count} * problem.target.threads_per_sm;

  std::vector<Proposal> proposals;
  const int widest = power_of_two_for(shape[2].bounds().high, 1, full_width(epilogue, 2));
  for (int width = widest; width >= std::max(widest / 4, 1); width /= 2) {
    const Dim across = ceil_div(shape[2], width);
    // Taller bands share fewer source rows, but the GPU must be full.
    const int tallest =
        power_of_two_for(problem.typical_value(shape[0] * shape[1] * across) / resident_threads, 4, 32);
    for (const int rows : {tallest, tallest / 2}) {
      append(proposals, propose_variants(problem, proposals.empty(), [&](CallBuilder& builder) {
               builder.proposal = {fmt::format("blend {}x{}", rows, width),
                                   problem.estimate(width == std::min(widest, 4) ? 0.8 : 0.75)};
               KernelCall& call = builder.add_call(
                   "blend_rows.cuh", "blend_rows",
                   {{"kThreads", kThreads}, {"kRows", rows}, {"kTaps", region.operands[2].shape[1].value()}},
                   {builder.print(source, 2, width), builder.print(region.operands[1], 0, 1),
                    builder.print(region.operands[2], 1, 1), builder.print(epilogue, 2, width)});
               const Dim band_blocks = ceil_div(shape[0] * across, kThreads);
               call.arguments.push_back(arg::structure(
                   {builder.index(shape[1]), builder.index(source.shape[1]), builder.index(shape[0] * across),
                    builder.divisor(across), builder.divisor(band_blocks)}));
               call.arguments.push_back(arg::fault_word());
               call.grid[0] = ceil_div(shape[1], rows) * band_blocks;
               call.threads = kThreads;
             }));
    }
  }
  return proposals;
}

const FamilyRegistration kEnlargements(
    {.op = &ops::kResize, .takes = takes_resize, .priority = -1, .rules = {split_resize}});
const FamilyRegistration kBlends({.op = &kBlendRows, .tactics = {blend_rows}});

}  // namespace
}  // namespace kiln::cuda
