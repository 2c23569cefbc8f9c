// Sequences and optionals. They exist only during lowering, so their lengths and presence are static.
#include <algorithm>

#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// A position from either end, or the last one if it is left out. `count` is the number of valid positions.
i64 position_in(const Call& c, int input, i64 count) {
  const i64 given = c.has(input) ? c.static_integer(input, "position") : count - 1;
  const i64 position = given < 0 ? given + std::ssize(c.sequence(0)) : given;
  require(position >= 0 && position < count, "position {} is outside a sequence of {}", given,
          c.sequence(0).size());
  return position;
}

Value stacked(Builder& b, Sequence parts, i64 axis) {
  for (Value& part : parts) part = b.unsqueeze(part, axis);
  return b.concat(parts, axis);
}

Results empty(Builder& /*b*/, const Call& /*c*/) { return {Item(Sequence())}; }
Results construct(Builder& /*b*/, const Call& c) { return {Item(c.values())}; }
Results length(Builder& b, const Call& c) { return b.dim(c.sequence(0).size()); }

Results element_at(Builder& b, const Call& c) {
  const Sequence& sequence = c.sequence(0);
  const std::optional<Shape> known = c.frame().contents().integers(c[1]);
  const bool alike =
      !sequence.empty() && std::ranges::count(sequence, sequence[0].type(), &Value::type) == sequence.size();
  if (!alike || (known && is_static(*known))) return sequence[position_in(c, 1, std::ssize(sequence))];
  return b.take(stacked(b, sequence, 0), from_either_end(c, b.reshape(c[1], {}), sequence.size()), 0);
}

Results insert(Builder& /*b*/, const Call& c) {
  Sequence sequence = c.sequence(0);
  sequence.insert(sequence.begin() + position_in(c, 2, std::ssize(sequence) + 1), c[1]);
  return {Item(sequence)};
}

Results erase(Builder& /*b*/, const Call& c) {
  Sequence sequence = c.sequence(0);
  sequence.erase(sequence.begin() + position_in(c, 1, std::ssize(sequence)));
  return {Item(sequence)};
}

Results concatenate(Builder& b, const Call& c) {
  return c.flag("new_axis") ? stacked(b, c.sequence(0), c.integer("axis"))
                            : b.concat(c.sequence(0), c.integer("axis"));
}

Results split_to_sequence(Builder& b, const Call& c) {
  const Value x = c[0];
  const int axis = c.axis(x.rank(), 0);
  if (c.has(1) && c[1].rank() > 0) return {Item(split(b, x, axis, c.frame().sizes(c[1])))};
  const Dim part = c.has(1) ? c.size(1) : 1;
  const i64 length = c.frame().static_size(ceil_div(x.dim(axis), part), "the length of the sequence");
  Shape sizes(at_most(kMostParts, length, "the length of the sequence"), part);
  if (!sizes.empty() && part != 1) sizes.back() = x.dim(axis) - part * (sizes.size() - 1);
  Sequence parts = split(b, x, axis, sizes);
  for (Value& each : parts) each = c.has(1) || c.flag("keepdims", true) ? each : b.squeeze(each, axis);
  return {Item(parts)};
}

Results map_sequences(Builder& /*b*/, const Call& c) {
  const Network& body = c.network("body");
  const std::size_t count = c.sequence(0).size();
  Results outputs(body.outputs.size(), Item(Sequence()));
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<Item> inputs;
    for (const Item& item : c.items()) {
      const auto* sequence = std::get_if<Sequence>(&item);
      require(sequence == nullptr || sequence->size() == count, "the sequences differ in length");
      inputs.push_back(sequence == nullptr ? item : Item((*sequence)[i]));
    }
    const std::vector<Item> results = c.scope().nested(c.frame()).run(body, inputs);
    for (std::size_t j = 0; j < results.size(); ++j)
      std::get<Sequence>(outputs[j]).push_back(tensor_in(results[j]));
  }
  return outputs;
}

Results make_optional(Builder& /*b*/, const Call& c) { return {c.has(0) ? c.items()[0] : Item()}; }
Results has_element(Builder& b, const Call& c) { return b.scalar(c.has(0) ? 1 : 0, DType::Bool); }

Results get_element(Builder& /*b*/, const Call& c) {
  require(c.has(0), "the optional is empty");
  return c.items();
}

const Family kSequences(
    "Sequences and optionals",
    {
        {"ConcatFromSequence", concatenate, 1, "axis new_axis"},
        {"Optional", make_optional, 1, "type"},
        {"OptionalGetElement", get_element, 1},
        {"OptionalHasElement", has_element, 1},
        {"SequenceAt", element_at, 2, "", "Static position, unless all elements have one shape."},
        {"SequenceConstruct", construct, kVariadic},
        {"SequenceEmpty", empty, 0, "dtype"},
        {"SequenceErase", erase, 2, "", "Static position."},
        {"SequenceInsert", insert, 3, "", "Static position."},
        {"SequenceLength", length, 1},
        {"SequenceMap", map_sequences, kVariadic, "body"},
        {"SplitToSequence", split_to_sequence, 2, "axis keepdims", "Static number of parts."},
    });

}  // namespace
}  // namespace kiln::network
