#pragma once

#include "backends/cuda/families/call_builder.h"

namespace kiln::cuda {

/// The settings that a device::SortItem needs, for keys made from the result of `values`.
std::vector<Setting> sort_item_settings(const CallBuilder& builder, const Program& values, bool descending);

/// Adds calls that sort each line of a program over [line, position], and gives the place in the workspace
/// where they leave the items.
Address add_sort_calls(CallBuilder& builder, const Program& values, bool descending);

}  // namespace kiln::cuda
