// Where stored values live.
#pragma once

#include <unordered_map>

#include "compiler/boundaries.h"
#include "compiler/layout.h"
#include "reference/copy.h"

namespace kiln {

struct Home {
  Strided array;
  /// False for inputs, weights, and values that are only another way to look at stored ones.
  bool computed;
};

/// Gives homes to values, from a graph's last node to its first, so that each value is stored the way in
/// which its consumers want it.
class Placement {
 public:
  Placement(const Boundaries& boundaries, const FusionPolicy& policy);

  const std::vector<Buffer>& buffers() const { return buffers_; }
  const Home* home(Value value) const;

  /// What lies behind the simple views, without homes of their own, that make `view`.
  Value base_of(Value view) const;
  /// Whether the users of `copy` can read it as a view of its base, if that lies in `base_array`.
  bool accepts(const Node& copy, Value base, const Strided& base_array) const;

  /// Gives `value` a home if it has none.
  void store(Value value);
  /// Meets the needs of a copy before an anchor: with a view of a stored value if one will do, else by
  /// storing it.
  void satisfy(const Node& copy);
  /// Puts each part of a concat inside the concat's own home.
  void place_parts(const Node& concat);
  /// Weights that an anchor wants in another layout are rearranged here, on the host, and not on every run.
  void fill_repacked_weights() const;

 private:
  struct Repack {
    Extents shape;
    reference::Strided from, to;
  };

  bool repack(Value view, Value weights, const Layout& layout);
  void place_ports();
  void allocate(Value value, const Layout& layout);
  /// Has the operand of `copy` computed straight into `array` if that is allowed; else the copy does the
  /// work.
  void place_copy(const Node& copy, const Strided& array, bool whole_buffer);
  /// Finds that the parts of a concat already lie side by side, as in a dense block.
  void find_in_place(Value value);
  /// Whether the kernel that makes `value` can write it only densely in its natural order.
  bool is_rigid(Value value) const;
  bool sizes_known_before(const Node& node, const Dim& size) const;

  const Boundaries& boundaries_;
  const FusionPolicy& policy_;
  NaturalOrders orders_;
  std::unordered_map<Dim, int> symbol_definers_;
  std::unordered_map<Value, Home> homes_;
  std::vector<Buffer> buffers_;
  std::vector<Repack> repacks_;
};

}  // namespace kiln
