#include "ir/spread_blocks.h"

namespace kiln {

Value spread_blocks(Builder& b, Value x, int axis, i64 block, const Dim& size) {
  b.check(is_equal(x.dim(axis), ceil_div(size, block)), "{} blocks of {} do not fit a size of {}",
          {x.dim(axis), block, size});
  Shape repeated = x.shape();
  repeated.insert(repeated.begin() + axis + 1, block);
  return b.slice_axis(b.flatten(b.broadcast_to(b.unsqueeze(x, axis + 1), repeated), axis, axis + 2), axis, 0,
                      size);
}

}  // namespace kiln
