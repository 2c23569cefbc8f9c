#pragma once

#include <functional>

#include "passes/rewriter.h"
#include "passes/rules/readers.h"

namespace kiln::passes {

/// A matmul or convolution with weights, and what follows it without mixing its channels: additions of a
/// bias, and reshapes that keep a matmul's last axis. Nothing else reads the values on the way.
struct LayerWithBias {
  const Node* product;
  std::vector<const Node*> followers;

  static std::optional<LayerWithBias> starting_at(const Node& product, const Readers& readers);

  const Node& last() const { return followers.empty() ? *product : *followers.back(); }
  bool is_conv() const { return product->is(ops::kConv); }
  i64 groups() const { return is_conv() ? product->attrs.integer("groups") : 1; }
  int channel_axis(Value value) const { return is_conv() ? 1 : value.rank() - 1; }
  i64 channels() const { return product->result().dim(channel_axis(product->result())).value(); }

  /// Chooses, or reorders, along that axis of a value.
  using Selection = std::function<Value(Value value, int axis)>;
  /// Adds a layer that gives those of this one's channels. With groups, they must be whole groups, in order.
  Value select(Rewriter& rw, const Selection& selection) const;
};

}  // namespace kiln::passes
