// Einsum, as transposes around one matrix product for each operand after the first.
#include <algorithm>
#include <cctype>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// One character for each axis. Those of an ellipsis are control characters, numbered from the last.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";
constexpr int kMostEllipsisAxes = 31;

struct Labelled {
  Value value;
  Labels labels;
};

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Predicate>
Labels those_of(Labels labels, Predicate wanted) {
  std::erase_if(labels, [&](char label) { return !wanted(label); });
  return labels;
}

Labels ellipsis_labels(i64 count) {
  require(count >= 0 && count <= kMostEllipsisAxes, "an ellipsis cannot stand for {} axes", count);
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Labels parse_term(std::string term, i64 ellipsis_axes) {
  const std::size_t dots = term.find(kEllipsis);
  if (dots != std::string::npos) term.erase(dots, kEllipsis.size());
  require(std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c); }),
          "'{}' is not a list of labels", term);
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_axes));
}

Labelled diagonals_of(Builder& b, const Labelled& x) {
  Labels distinct;
  Shape shape;
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    if (holds(distinct, x.labels[axis])) continue;
    distinct += x.labels[axis];
    shape.push_back(x.value.dim(axis));
  }
  if (distinct == x.labels) return x;
  std::vector<Value> indices;
  for (const char label : x.labels) indices.push_back(b.iota(shape, static_cast<i64>(distinct.find(label))));
  return {b.gather(x.value, indices), distinct};
}

/// Sums over the labels that `order` lacks, and puts the others in that order.
Value arranged(Builder& b, const Labelled& x, const Labels& order) {
  Extents summed;
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    if (!holds(order, x.labels[axis])) summed.push_back(axis);
  }
  const Labels kept = those_of(x.labels, [&](char label) { return holds(order, label); });
  Extents perm;
  for (const char label : order) perm.push_back(static_cast<i64>(kept.find(label)));
  return b.transpose(without_axes(b, b.sum(x.value, summed), summed), perm);
}

Labelled contract(Builder& b, const Labelled& x, const Labelled& y, const Labels& needed) {
  const Labels batch = those_of(x.labels, [&](char l) { return holds(y.labels, l) && holds(needed, l); });
  const Labels depth = those_of(x.labels, [&](char l) { return holds(y.labels, l) && !holds(needed, l); });
  const Labels rows = those_of(x.labels, [&](char l) { return !holds(y.labels, l) && holds(needed, l); });
  const Labels columns = those_of(y.labels, [&](char l) { return !holds(x.labels, l) && holds(needed, l); });
  const Value left = arranged(b, x, batch + rows + depth);
  const Value right = arranged(b, y, batch + depth + columns);

  const int front = static_cast<int>(batch.size());
  const int left_end = front + static_cast<int>(rows.size());
  const int right_end = front + static_cast<int>(depth.size());
  const Shape shared = b.broadcast_shape(part_of(left.shape(), left_end, left.rank()),
                                         part_of(right.shape(), front, right_end));
  const Shape column_shape = part_of(right.shape(), right_end, right.rank());
  const Value full_left = b.broadcast_to(left, joined(part_of(left.shape(), 0, left_end), shared));
  const Value full_right =
      b.broadcast_to(right, joined(joined(part_of(right.shape(), 0, front), shared), column_shape));
  const Value left_matrix = b.flatten(b.flatten(full_left, left_end, left.rank()), front, left_end);
  const Value right_matrix = b.flatten(b.flatten(full_right, right_end, right.rank()), front, right_end);
  const Value result = depth.empty() ? b.mul(left_matrix, right_matrix) : b.matmul(left_matrix, right_matrix);
  const Shape shape =
      joined(joined(part_of(result.shape(), 0, front), part_of(left.shape(), front, left_end)), column_shape);
  return {b.reshape(result, shape), batch + rows + columns};
}

Results einsum(Builder& b, const Call& c) {
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  require(std::ranges::count(terms, ',') == c.items().size(), "'{}' does not take {} operands", equation,
          c.items().size());

  std::vector<Labelled> operands;
  Labels all;
  i64 ellipsis_axes = 0;
  for (const Value value : c.values()) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const i64 unnamed = value.rank() - std::ssize(parse_term(term, 0));
    const Labels labels = parse_term(term, unnamed);
    require(labels.size() == value.rank(), "'{}' does not fit shape {}", term, value.shape());
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += labels;
    operands.push_back(diagonals_of(b, {value, labels}));
  }

  Labels output = those_of(
      all, [&](char label) { return label > kMostEllipsisAxes && std::ranges::count(all, label) == 1; });
  std::ranges::sort(output);
  output =
      parse_term(arrow == std::string::npos ? std::string(kEllipsis) + output : equation.substr(arrow + 2),
                 ellipsis_axes);
  require(
      std::ranges::all_of(
          output, [&](char label) { return holds(all, label) && std::ranges::count(output, label) == 1; }),
      "the result of '{}' has a label that is new or repeated", equation);

  Labelled result = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    Labels needed = output;
    for (const Labelled& later : std::span(operands).subspan(i + 1)) needed += later.labels;
    result = contract(b, result, operands[i], needed);
  }
  return arranged(b, result, output);
}

const Family kEinsum("Matrix products",
                     {{"Einsum", einsum, kVariadic, "equation", "Contracts from left to right."}});

}  // namespace
}  // namespace kiln::network
