// Conversions between a model's order of axes and the packed formats of inputs and outputs.
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Results pack(Builder& b, const Call& c) {
  const int axis = c.axis(c[0].rank());
  const i64 multiple = c.integer("multiple");
  require(multiple > 0, "the multiple must be positive");
  const Dim blocks = (c[0].dim(axis) + (multiple - 1)) / multiple;
  const Value x = b.pad_axis(c[0], axis, 0, blocks * multiple - c[0].dim(axis), b.scalar(0, c[0].dtype()));
  if (!c.flag("blocked")) return move_axis(b, x, axis, x.rank() - 1);
  return move_axis(b, b.unflatten(x, axis, {blocks, multiple}), axis + 1, x.rank());
}

Results unpack(Builder& b, const Call& c) {
  const int last = c[0].rank() - 1;
  const int axis = c.axis(c.flag("blocked") ? last : last + 1);
  const Value x = c.flag("blocked") ? b.flatten(move_axis(b, c[0], last, axis + 1), axis, axis + 2)
                                    : move_axis(b, c[0], last, axis);
  const i64 channels = c.integer("channels");
  require(channels >= 0, "the number of channels is negative");
  b.check(is_less_equal(channels, x.dim(axis)), "there are only {} channels", {x.dim(axis)});
  return b.slice_axis(x, axis, 0, channels);
}

const Family kFormats("Formats of inputs and outputs",
                      {
                          {"kiln.Pack", pack, 1, "axis blocked multiple",
                           "Pads an axis, and moves it or its blocks last"},
                          {"kiln.Unpack", unpack, 1, "axis blocked channels", "The inverse"},
                      });

}  // namespace
}  // namespace kiln::network
