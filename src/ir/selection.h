// What back ends need to run the ops that pick the best elements.
#pragma once

#include "ir/graph.h"

namespace kiln {

namespace ops {
/// (x) {axis, descending, count}: the first `count` of argsort's positions. It is a part of top_k's
/// definition.
extern const OpDef kPartialArgsort;
}  // namespace ops

/// Whether an nms node has the types that lowering gives it: floats that are computed in f32, and scalar
/// settings.
bool is_usual_nms(const Node& node);

}  // namespace kiln
