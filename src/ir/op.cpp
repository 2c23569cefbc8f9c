#include "ir/op.h"

#include <map>

#include "base/error.h"

namespace kiln {
namespace {

std::map<std::string_view, const OpDef*>& registry() {
  static std::map<std::string_view, const OpDef*> ops;
  return ops;
}

}  // namespace

OpRegistration::OpRegistration(std::initializer_list<const OpDef*> ops) {
  for (const OpDef* op : ops) registry().emplace(op->name, op);
}

const OpDef* find_op(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : found->second;
}

int resolve_axis(i64 axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace kiln
