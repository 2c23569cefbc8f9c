// Loop and Scan.
#include <algorithm>

#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

constexpr i64 kMostUnrolledTrips = 10000;

struct TripResults {
  Value condition;  ///< null for one that always holds
  std::vector<Item> carried;
  std::vector<Value> rows;
};

/// What Loop and Scan have in common.
struct Repetition {
  Value limit;
  Value condition;  ///< null for one that always holds
  std::vector<Item> initial;
  /// Lowers one trip into `frame`, which is the layer's own when unrolling.
  std::function<TripResults(Frame& frame, Value trip, std::vector<Item> carried)> lower_trip;
};

bool is_tensor(const Item& item) { return std::holds_alternative<Value>(item); }

/// The carried values, then the rows, of a body's outputs.
TripResults sort_outputs(std::span<const Item> outputs, std::size_t carried) {
  require(outputs.size() >= carried, "the body gives {} values, but {} are carried", outputs.size(), carried);
  TripResults results{.carried = {outputs.begin(), outputs.begin() + static_cast<i64>(carried)}};
  for (const Item& row : outputs.subspan(carried)) results.rows.push_back(tensor_in(row));
  return results;
}

/// The body as a graph of its own, for carried values of given types.
class Body {
 public:
  Body(Frame& outer, const Repetition& loop, const std::vector<Type>& types)
      : outer_(outer), loop_(loop), frame_(&outer) {
    const Value trip = frame_.add_trip();
    std::vector<Item> carried;
    for (const Type& type : types)
      carried.emplace_back(frame_.builder().input(fmt::format("carried{}", carried.size()), type));
    try {
      results_ = loop.lower_trip(frame_, trip, carried);
    } catch (const Problems& problems) {
      const auto depends_on_trip = [&](const Problem& problem) {
        return problem.needs.loops.contains(&frame_);
      };
      if (std::ranges::none_of(problems.list, depends_on_trip)) throw;
    }
  }

  /// Whether every trip has the same graph: nothing static depends on the trip, and no rank changes.
  bool is_uniform(const std::vector<Type>& types) const {
    return results_ && std::ranges::equal(results_->carried, types, [](const Item& item, const Type& type) {
             return is_tensor(item) && tensor_in(item).rank() == type.shape.size();
           });
  }

  /// Gives a symbol of its own to each size that the body changes. False if there was none without one.
  bool loosen(std::vector<Type>& types) const {
    bool changed = false;
    for (std::size_t i = 0; i < types.size(); ++i) {
      for (int axis = 0; axis < types[i].shape.size(); ++axis) {
        Dim& size = types[i].shape[axis];
        if (size != tensor_in(loop_.initial[i]).dim(axis) ||
            size == tensor_in(results_->carried[i]).dim(axis))
          continue;
        size = outer_.builder().new_symbol("carried");
        changed = true;
      }
    }
    return changed;
  }

  std::vector<Value> emit(const std::vector<Type>& types) {
    Builder& b = outer_.builder();
    Builder& inner = frame_.builder();
    const Value always = b.scalar(1, DType::Bool);
    const Value goes_on = results_->condition ? frame_.fold(inner.reshape(results_->condition, {}))
                                              : inner.scalar(1, DType::Bool);
    inner.output("condition", goes_on);

    std::vector<Value> operands{loop_.limit, loop_.condition ? loop_.condition : always};
    std::vector<Shape> shapes;
    for (std::size_t i = 0; i < types.size(); ++i) {
      operands.push_back(tensor_in(loop_.initial[i]));
      inner.output(fmt::format("carried{}", i), tensor_in(results_->carried[i]));
      for (int axis = 0; axis < types[i].shape.size(); ++axis) {
        if (types[i].shape[axis] != operands.back().dim(axis)) varying_.push_back(types[i].shape[axis]);
      }
      shapes.push_back(types[i].shape);
    }
    for (const auto& node : inner.graph().nodes()) {
      if (node->attrs.has("defines")) varying_ = joined(varying_, node->attrs.dims("defines"));
    }
    for (Shape& shape : shapes) shape = seen_from_outside(shape);
    const Dim trips = results_->rows.empty() ? 0 : trip_count(operands[1], goes_on);
    for (const Value row : results_->rows) {
      inner.output(fmt::format("row{}", shapes.size() - types.size()), row);
      shapes.push_back(joined({trips}, seen_from_outside(row.shape())));
    }

    operands.insert(operands.end(), frame_.arguments().begin(), frame_.arguments().end());
    Attrs attrs{{"body", GraphPtr(frame_.finish())}, {"carried", types.size()}, {"defines", defined_}};
    for (std::size_t i = 0; i < shapes.size(); ++i) attrs.set({fmt::format("shape{}", i), shapes[i]});
    return b.emit(ops::kLoop, operands, attrs).results();
  }

 private:
  Dim define_size() { return defined_.emplace_back(outer_.builder().new_symbol("size")); }

  Shape seen_from_outside(Shape shape) {
    for (Dim& size : shape) {
      if (std::ranges::any_of(varying_, [&](const Dim& symbol) { return size.uses(symbol); }))
        size = define_size();
    }
    return shape;
  }

  Dim trip_count(Value starts, Value goes_on) {
    const std::optional<Shape> limit = outer_.contents().integers(loop_.limit);
    const bool counted = limit && (*limit)[0].bounds().low < kMaxExtent &&
                         outer_.contents().integers(starts) == Shape{1} &&
                         frame_.contents().integers(goes_on) == Shape{1};
    if (!counted) return define_size();
    return outer_.contents().sizes().is_non_negative((*limit)[0]) ? (*limit)[0] : max((*limit)[0], 0);
  }

  Frame& outer_;
  const Repetition& loop_;
  Frame frame_;
  std::optional<TripResults> results_;
  Shape varying_;  ///< the symbols that have a value only inside a trip
  Shape defined_;
};

std::optional<Results> keep_rolled(Frame& frame, const Repetition& loop) {
  if (!std::ranges::all_of(loop.initial, is_tensor)) return std::nullopt;
  std::vector<Type> types;
  for (const Item& item : loop.initial) types.push_back(tensor_in(item).type());
  while (true) {
    Body body(frame, loop, types);
    if (!body.is_uniform(types)) return std::nullopt;
    if (!body.loosen(types)) return body.emit(types);
  }
}

/// Rows are stacked, and of no trips there are none of a known shape.
Results unroll(Frame& frame, const Repetition& loop, const std::vector<Declaration>& outputs,
               std::size_t first_row) {
  Builder& b = frame.builder();
  const auto decide = [&](Value value) {
    return frame.static_tensor(value, "the number of trips of a loop that must be unrolled")
        .to_integers()
        .at(0);
  };
  const i64 limit = decide(loop.limit);
  TripResults state{loop.condition, loop.initial};
  std::vector<std::vector<Value>> rows(outputs.size() - std::min(first_row, outputs.size()));
  for (i64 trip = 0; trip < limit && (!state.condition || decide(state.condition) != 0); ++trip) {
    if (trip == kMostUnrolledTrips) refuse("the loop must be unrolled, but has more than {} trips", trip);
    state = loop.lower_trip(frame, b.dim(trip), std::move(state.carried));
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(b.unsqueeze(state.rows[i], 0));
  }
  Results results = std::move(state.carried);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Declaration& declared = outputs[first_row + i];
    Shape none{0};
    for (const Size& size : declared.shape.value_or(std::vector<Size>()))
      none.emplace_back(std::max<i64>(size.extent, 0));
    results.emplace_back(rows[i].empty() ? b.full(none, 0, declared.dtype) : b.concat(rows[i], 0));
  }
  return results;
}

Results repeat(const Call& c, const Repetition& loop, std::size_t first_row) {
  std::optional<Results> rolled = keep_rolled(c.frame(), loop);
  return rolled ? *std::move(rolled) : unroll(c.frame(), loop, c.network("body").outputs, first_row);
}

Results loop(Builder& b, const Call& c) {
  Repetition loop{c.has(0) ? b.reshape(c[0], {}) : b.dim(std::numeric_limits<i64>::max())};
  if (c.has(1)) loop.condition = c.frame().fold(b.reshape(c[1], {}));
  if (c.items().size() > 2) loop.initial.assign(c.items().begin() + 2, c.items().end());
  require(c.has(0) || c.has(1), "the loop has neither a limit nor a condition");
  const Network& body = c.network("body");
  require(body.inputs.size() == loop.initial.size() + 2 && !body.outputs.empty(),
          "the body does not fit {} carried values", loop.initial.size());

  loop.lower_trip = [&](Frame& frame, Value trip, std::vector<Item> inputs) {
    // Some exporters make these two vectors of one element.
    const auto as_declared = [&](int input, Value value) {
      return frame.builder().reshape(
          value, Shape(body.inputs[input].shape ? body.inputs[input].shape->size() : 0, 1));
    };
    inputs.insert(inputs.begin(),
                  {as_declared(0, trip), as_declared(1, frame.builder().scalar(1, DType::Bool))});
    const std::vector<Item> outputs = c.scope().nested(frame).run(body, inputs);
    TripResults results = sort_outputs(std::span(outputs).subspan(1), inputs.size() - 2);
    if (c.has(1)) results.condition = tensor_in(outputs[0]);
    return results;
  };
  return repeat(c, loop, loop.initial.size() + 1);
}

/// Scans inputs that have no batch axis.
Results scan_values(Builder& b, const Call& c, const std::vector<Value>& inputs) {
  const i64 asked = c.integer("num_scan_inputs");
  const i64 outputs = std::ssize(c.network("body").outputs);
  require(asked > 0 && asked <= std::ssize(inputs) && std::ssize(inputs) - asked <= outputs,
          "{} of {} inputs cannot be scanned", asked, inputs.size());
  const int scanned = static_cast<int>(asked);
  const int states = static_cast<int>(inputs.size()) - scanned;
  const int stacked = static_cast<int>(outputs) - states;
  const Extents axes = c.integers("scan_input_axes", scanned, 0);
  const Extents reversed = c.integers(c.opset() < 9 ? "directions" : "scan_input_directions", scanned, 0);
  const Dim length = inputs[states].dim(axes[0]);
  for (int i = 1; i < scanned; ++i) {
    const Dim& other = inputs[states + i].dim(axes[i]);
    b.check(is_equal(length, other), "scanned inputs have lengths {} and {}", {length, other});
  }

  Repetition loop{.limit = b.dim(length), .initial = {inputs.begin(), inputs.begin() + states}};
  loop.lower_trip = [&](Frame& frame, Value trip, std::vector<Item> items) {
    Builder& inner = frame.builder();
    for (int i = 0; i < scanned; ++i) {
      const Value position = reversed[i] != 0 ? inner.sub(length - 1, trip) : trip;
      items.emplace_back(inner.take(frame.capture(c.frame(), inputs[states + i]), position, axes[i]));
    }
    return sort_outputs(c.scope().nested(frame).run(c.network("body"), items), states);
  };
  Results results = repeat(c, loop, states);
  const Extents output_axes = c.integers("scan_output_axes", stacked, 0);
  const Extents prepended = c.integers("scan_output_directions", stacked, 0);
  for (int i = 0; i < stacked; ++i) {
    const Value rows = tensor_in(results[states + i]);
    results[states + i] = move_axis(b, prepended[i] != 0 ? b.flip(rows, 0) : rows, 0,
                                    resolve_axis(output_axes[i], rows.rank()));
  }
  return results;
}

/// In opset 8 everything has a batch axis in front.
Results scan(Builder& b, const Call& c) {
  if (c.opset() >= 9) return scan_values(b, c, c.values());
  if (c.has(0)) refuse("input 'sequence_lens' is not supported");
  std::vector<std::vector<Value>> parts(c.network("body").outputs.size());
  const i64 batch =
      at_most(kMostParts, c.frame().static_size(c[1].dim(0), "the batch size"), "the batch size");
  for (i64 entry = 0; entry < batch; ++entry) {
    std::vector<Value> inputs = c.values(1);
    for (Value& input : inputs) input = pick(b, input, 0, entry);
    const Results results = scan_values(b, c, inputs);
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(b.unsqueeze(tensor_in(results[i]), 0));
  }
  Results results;
  for (const std::vector<Value>& entries : parts) results.emplace_back(b.concat(entries, 0));
  return results;
}

const Family kLoops("Control flow", {
                                        {"Loop", loop, kVariadic, "body",
                                         "Unrolled, with a static number of trips, if it carries sequences "
                                         "or optionals, changes a rank, or varies what "
                                         "must be static."},
                                        {"Scan", scan, kVariadic,
                                         "body directions num_scan_inputs scan_input_axes "
                                         "scan_input_directions scan_output_axes scan_output_directions",
                                         "In opset 8, a static batch size and no `sequence_lens`."},
                                    });

}  // namespace
}  // namespace kiln::network
