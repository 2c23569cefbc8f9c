#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "ir/builder.h"
#include "network/lowering/contents.h"
#include "network/lowering/problem.h"

namespace kiln::network {

/// A graph under construction: the model's, a branch or the body of a loop.
class Frame {
 public:
  explicit Frame(Frame* outer = nullptr);

  Builder& builder() { return builder_; }
  Contents& contents() { return contents_; }
  /// The number of nodes that have been added since the last call.
  i64 take_node_count();
  /// Ends the frame's use.
  std::shared_ptr<Graph> finish();

  /// A value of `owner`, which is this frame or one around it, as seen from this one.
  Value capture(const Frame& owner, Value value);
  /// The outer frame's values that have become inputs, in order.
  const std::vector<Value>& arguments() const { return arguments_; }

  /// Adds the first input of a loop's body.
  Value add_trip();
  /// The trip numbers of the loops around this point.
  std::vector<Value> trips();

  /// The value as a constant or a `dims` node, if it is small, holds integers and they are known.
  Value fold(Value value);

  // `what` names the value in messages. These throw Undecided, or Unsupported if nothing could decide it.

  Tensor static_tensor(Value value, std::string_view what);
  i64 static_size(const Dim& size, std::string_view what);

  /// The elements as Dims that are not negative. The host waits for those that only the device knows.
  Shape sizes(Value value, i64 most = kMaxExtent);
  /// The same for integers of any sign. Those that the device gives are clamped to the range of sizes.
  Shape offsets(Value value);

 private:
  friend class Tracer;
  using Place = std::pair<int, std::pair<int, i64>>;  ///< a node, its result and a position there

  Shape as_dims(Value value, Bounds bounds);

  Frame* outer_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Builder builder_;
  Contents contents_;
  i64 counted_nodes_ = 0;
  Value trip_;
  std::vector<Value> arguments_;
  std::unordered_map<Value, Value> captures_;  ///< from the outer frame's values to this one's
  std::map<Place, Dim> bound_;
};

}  // namespace kiln::network
