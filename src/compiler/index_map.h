// Views as index arithmetic.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// The identity. The scheduler puts one wherever a value may have to be stored a second time, in another
/// place.
extern const OpDef kCopy;

/// (x) {axis, shift}: element i along that axis is element (i + shift) % size of x. Graphs spell it as a
/// concat of two slices, but unlike that it can be run forward, and so be part of an epilogue.
extern const OpDef kRoll;
/// Those attributes, if the node is such a concat. The rolled value is its first operand's operand.
std::optional<Attrs> as_roll(const Node& node);

/// The row-major position of `index` in `shape`, and back.
Dim linearize(std::span<const Dim> index, std::span<const Dim> shape);
Shape delinearize(Dim position, std::span<const Dim> shape);

/// Runs of axes that hold the same elements before and after a reshape.
struct ReshapeGroup {
  int from_first, from_end, to_first, to_end;
};
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to);

/// A view that reads its one operand everywhere: any but pad and concat.
bool is_simple_view(const Node& node);
/// Where a simple view reads its operand, for the element at `index`.
Shape operand_index(const Node& view, const Shape& index);

/// A simple view that uses each element of its operand at most once, and whose mapping can be run forward.
bool is_invertible_view(const Node& node);
/// Where such a view puts the operand's element at `index`. Adds the conditions under which it keeps it.
Shape result_index(const Node& view, const Shape& index, Shape& conditions);

/// Whether two views find their operands' elements in the same way.
bool map_alike(const Node& a, const Node& b);

/// Adds `position` >= 0 and `position` < `extent`, unless they are sure to hold.
void require_inside(Shape& conditions, const Dim& position, const Dim& extent);

}  // namespace kiln
