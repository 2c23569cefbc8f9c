#include "backends/cuda/codegen/split_epilogue.h"

#include <algorithm>

#include "base/dispatch.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

bool has_16_bits(const Instruction& instruction) { return bits_of(instruction.dtype) == 16; }

/// The last instruction through which alone the anchor reaches the stores, and which varies only along
/// `axis`.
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
    const bool fits = has_16_bits(code[i]) ? is_float(code[i].dtype) : code[i].dtype == DType::F32;
    if (needed_until <= i && fits && (cut < 0 || has_16_bits(code[i]) || !has_16_bits(code[cut]))) cut = i;
    needed_until = std::max(needed_until, last_use[i]);
  }
  ensure(cut >= 0, "an epilogue does not start from a float");
  return cut;
}

}  // namespace

SplitEpilogue split_epilogue(const Program& epilogue, int axis) {
  const int cut = find_cut(epilogue, axis);
  const Instruction& value = epilogue.code[cut];

  Program early = epilogue;
  early.code.resize(cut + 1);
  early.result = cut;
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
  return {std::move(early), late.pruned(), value.dtype, value.narrowed};
}

}  // namespace kiln::cuda
