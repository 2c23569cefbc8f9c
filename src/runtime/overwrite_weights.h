#pragma once

#include "compiler/plan.h"

namespace kiln::runtime {

/// Copies the weights of `source` over those of `plan`, on a device with memory of its own, and waits. False,
/// with nothing written, unless the two differ only in the values of their weights.
bool overwrite_weights(const compiler::Plan& plan, const compiler::Plan& source, const Backend& backend);

}  // namespace kiln::runtime
