#include "compiler/slicing.h"

#include <algorithm>

#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// See FusionPolicy::batched_operands.
std::vector<int> batched_operands(const Node& anchor, const FusionPolicy& policy) {
  const auto first_if = [](bool condition) { return condition ? std::vector{0} : std::vector<int>(); };
  if (anchor.is(ops::kConv) || anchor.is(ops::kConvTranspose) || anchor.is(ops::kPool)) return {0};
  if (anchor.is(ops::kMatmul)) return anchor.result().rank() > 2 ? std::vector{0, 1} : std::vector{0};
  if (anchor.is(ops::kAttention))
    return anchor.inputs.size() > 3 ? std::vector{0, 1, 2, 3} : std::vector{0, 1, 2};
  if (anchor.is(ops::kSoftmax)) return first_if(anchor.attrs.integer("axis") != 0);
  if (anchor.is(ops::kNormalize) || anchor.is(ops::kReduce))
    return first_if(std::ranges::count(anchor.attrs.integers("axes"), 0) == 0);
  return policy.batched_operands(anchor);
}

class Slicer {
 public:
  Slicer(const Region& whole, i64 slices)
      : whole_(whole),
        slices_(slices),
        number_(Dim::index("#slice", slices)),
        slice_{whole},
        divided_(whole.buffers.size()) {}

  std::optional<RegionSlice> run(const std::vector<int>& batched) {
    Region& region = slice_.region;
    for (int operand = 0; operand < region.operands.size(); ++operand) {
      Program& program = region.operands[operand];
      if (!(std::ranges::count(batched, operand) > 0 ? cut(program) : record_shifts(program, program)))
        return std::nullopt;
    }
    if (!cut(region.epilogue)) return std::nullopt;
    for (std::size_t i = 0; i < region.buffers.size(); ++i) {
      slice_.divided.push_back(divided_[i].value_or(false));
      if (slice_.divided.back()) region.buffers[i].size = region.buffers[i].size / slices_;
    }
    if (region.anchor) cut_anchor(batched);
    return std::move(slice_);
  }

 private:
  /// Makes `program` that of the first slice. False if another slice would need another program.
  bool cut(Program& program) {
    Shape shape = program.shape;
    if (shape.empty() || shape[0] != whole_.epilogue.shape[0]) return false;
    shape[0] = shape[0] / slices_;
    const Program any = program.reindexed(shape, [&](Shape index) {
      index[0] += number_ * shape[0];
      return index;
    });
    program = program.reindexed(shape, [](const Shape& index) { return index; });
    return record_shifts(program, any);
  }

  /// If every slice's accesses lie one share of a buffer after those of the slice before, and the last stay
  /// inside the buffer, then each stays inside its share.
  bool record_shifts(const Program& first, const Program& any) {
    for (std::size_t i = 0; i < first.code.size(); ++i) {
      const Instruction& access = first.code[i];
      if (access.conditions != any.code[i].conditions) return false;
      const Dim shift = any.code[i].expression - access.expression;
      const bool moves = shift != 0;
      if (access.buffer < 0) {
        if (moves) return false;
        continue;
      }
      const RegionBuffer& buffer = whole_.buffers[access.buffer];
      if (moves ? !is_one_share(shift, buffer) : buffer.written) return false;
      if (divided_[access.buffer].value_or(moves) != moves) return false;
      divided_[access.buffer] = moves;
    }
    return true;
  }

  bool is_one_share(const Dim& shift, const RegionBuffer& buffer) const {
    return !buffer.is_constant() && shift * slices_ == number_ * buffer.size &&
           proves_multiple(buffer.size * bytes_of(buffer.dtype), kBufferAlignment * slices_);
  }

  void cut_anchor(const std::vector<int>& batched) {
    const auto with_fewer_rows = [&](Value value) {
      const auto node = std::make_shared<Node>(*value.node);
      node->types[value.index].shape[0] = value.dim(0) / slices_;
      slice_.nodes.push_back(node);
      return node.get();
    };
    Node* anchor = with_fewer_rows(whole_.anchor->result());
    for (const int operand : batched) anchor->inputs[operand].node = with_fewer_rows(anchor->inputs[operand]);
    slice_.region.anchor = anchor;
  }

  const Region& whole_;
  i64 slices_;
  Dim number_;  ///< of any slice
  RegionSlice slice_;
  std::vector<std::optional<bool>> divided_;  ///< by buffer, once an access to it has been seen
};

}  // namespace

std::optional<RegionSlice> slice_region(const Region& whole, i64 slices, const FusionPolicy& policy) {
  const Shape& shape = whole.epilogue.shape;
  if (whole.epilogue.code.empty() || shape.empty() || !proves_multiple(shape[0], slices)) return std::nullopt;
  const std::vector<int> batched =
      whole.anchor ? batched_operands(*whole.anchor, policy) : std::vector<int>();
  if (whole.anchor && batched.empty()) return std::nullopt;
  return Slicer(whole, slices).run(batched);
}

}  // namespace kiln::compiler
