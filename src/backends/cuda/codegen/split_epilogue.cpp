#include "backends/cuda/codegen/split_epilogue.h"

#include <algorithm>

#include "backends/cuda/codegen/scalar_code.h"
#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

/// Of the instructions through which alone the anchor reaches the stores, and which vary only along `axis`,
/// the last of the narrowest. -1 if there is none.
int find_cut(const Program& epilogue, int axis) {
  const std::vector<Instruction>& code = epilogue.code;
  const std::vector<bool> dependent = epilogue.depends_on_anchor();
  std::vector<bool> varies(code.size());
  for (int other = 0; other < epilogue.shape.size(); ++other) {
    if (other == axis) continue;
    const std::vector<bool> along = epilogue.varies_along(other);
    for (int i = 0; i < code.size(); ++i) varies[i] = varies[i] || along[i];
  }
  std::vector<int> last_use(code.size());
  for (int i = 0; i < code.size(); ++i) {
    for (const int arg : code[i].args) last_use[arg] = i;
  }

  int cut = -1;
  int needed_until = -1;
  for (int i = 0; i < code.size(); ++i) {
    if (!dependent[i]) continue;
    if (varies[i] || (code[i].kind != Kind::Anchor && code[i].kind != Kind::Scalar)) break;
    const DType dtype = code[i].dtype;
    const bool fits = dtype == DType::F32 || is_half(dtype) || saturated_source(epilogue, i);
    if (needed_until <= i && fits && (cut < 0 || bits_of(dtype) <= bits_of(code[cut].dtype))) cut = i;
    needed_until = std::max(needed_until, last_use[i]);
  }
  return cut;
}

}  // namespace

std::optional<SplitEpilogue> split_epilogue(const Program& epilogue, int axis) {
  const int cut = find_cut(epilogue, axis);
  if (cut < 0) return std::nullopt;
  const Instruction& value = epilogue.code[cut];

  Program early = epilogue;
  early.code.resize(cut + 1);
  early.result = cut;
  if (const std::optional<int> source = saturated_source(epilogue, cut)) {
    // The kernel rounds to codes. This cast rounds nothing, and says how exact the value need be.
    early.code[cut] = {
        .kind = Kind::Scalar, .dtype = DType::F16, .op = ScalarOp::Cast, .args = {*source}, .narrowed = true};
  }
  early = early.pruned().reindexed({epilogue.shape[axis]}, [&](const Shape& index) {
    Shape whole(epilogue.shape.size());
    whole[axis] = index[0];
    return whole;
  });

  Program late = epilogue;
  late.code[cut] = {.kind = Kind::Anchor, .dtype = value.dtype};
  for (Instruction& store : late.code) {
    if (store.kind == Kind::Store && store.args[0] == cut)
      store.narrowed = false;  // it was checked when staged
  }
  return SplitEpilogue{std::move(early), late.pruned(), value.dtype, value.narrowed};
}

}  // namespace kiln::cuda
