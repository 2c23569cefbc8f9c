// The operators that kiln lowers. Each is declared once, in the table at the end of its family's file.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "network/lowering/call.h"

namespace kiln::network {

/// For an operator that takes any number of inputs.
inline constexpr int kVariadic = 1 << 30;

struct Operator {
  /// With its domain in front, if it has one: "com.microsoft.Gelu".
  std::string_view name;
  Results (*lower)(Builder& b, const Call& call);
  /// A layer with further inputs or other attributes is refused, since they might change its meaning.
  int most_inputs;
  std::string_view attributes;  ///< separated by spaces
  std::string_view note;        ///< for the documentation
};

/// A static one of these makes a family of operators known.
struct Family {
  Family(std::string_view title, std::initializer_list<Operator> operators);
};

/// Throws Unsupported.
const Operator& operator_for(const Layer& layer);

/// Every operator, and those refused, as Markdown.
std::string describe_operators();

}  // namespace kiln::network
