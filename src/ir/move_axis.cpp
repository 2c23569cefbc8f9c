#include "ir/move_axis.h"

namespace kiln {

Value move_axis(Builder& b, Value x, int from, int to) {
  from = resolve_axis(from, x.rank());
  Extents perm = axis_range(0, x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + resolve_axis(to, x.rank()), from);
  return b.transpose(x, perm);
}

}  // namespace kiln
