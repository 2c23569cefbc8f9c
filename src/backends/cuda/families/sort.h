#pragma once

#include "backends/cuda/families/call_builder.h"

namespace kiln::cuda {

/// The settings that a device::SortItem needs, for keys made from the result of `values`.
std::vector<Setting> sort_item_settings(const CallBuilder& builder, const Program& values, bool descending);

/// Adds calls that sort each line of a program over [line, position], and gives the place in the workspace
/// where they leave the items. Only the first `wanted` of each line are then defined.
Address add_sort_calls(CallBuilder& builder, const Program& values, bool descending, const Dim& wanted);

}  // namespace kiln::cuda
