// LogSoftmax, which the graph spells as two reductions, as one pass over each row.
#pragma once

#include "backends/cpu/tactics/tactic.h"
#include "passes/rewriter.h"

namespace kiln::cpu {

/// (x), with the attribute `axis`.
extern const OpDef kLogSoftmax;
extern const Tactic kLogSoftmaxTactic;

/// Whether it is the last subtraction of one, in f32, whose rows fill vectors.
bool ends_log_softmax(const Node& node);
passes::Replacement join_log_softmax(passes::Rewriter& rw, const Node& node);

}  // namespace kiln::cpu
