// The interpreter's loops, one function for each class of op.
#pragma once

#include <vector>

#include "ir/ops.h"

namespace kiln::reference {

using Tensors = std::vector<Tensor>;

Tensor run_source(const Node& node, const Bindings& bindings);
Tensor run_view(const Node& node, const Tensors& operands, const Bindings& bindings);
Tensor run_elementwise(const Node& node, const Tensors& operands);
Tensor run_gather(const Node& node, const Tensors& operands);
Tensor run_scatter(const Node& node, const Tensors& operands);
Tensor run_reduce(const Node& node, const Tensor& x);
Tensor run_scan(const Node& node, const Tensor& x);
Tensor run_argsort(const Node& node, const Tensor& x);
Tensor run_matmul(const Node& node, const Tensors& operands);

}  // namespace kiln::reference
