// A route is a way to build a model, as in "-precision=fp16 -level=4". An expression stands for many routes,
// as in "-precision=[fp16|bf16] -level=4".
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/build.h"

namespace kiln::tools {

struct Knob {
  std::string name;  ///< with its dash
  /// Empty for a knob that takes any text, which can be fixed but not searched.
  std::vector<std::string> allowed;
  std::string default_value;
  std::string help;
};

const std::vector<Knob>& all_knobs();
/// Throws Error, with a suggestion, for an unknown name.
Knob knob_named(const std::string& name);

/// The route wins over what the config held. Throws Error unless it gives known knobs one allowed value each.
void apply_route(const std::string& route, BuilderConfig& config);

class RouteSpace {
 public:
  /// Throws Error for a malformed expression.
  explicit RouteSpace(const std::string& expression);

  /// Every searched knob at its default.
  std::string baseline() const;

  struct Variation {
    std::string knob, route;
  };
  /// The routes that differ from the baseline in one knob, last knob first.
  std::vector<Variation> variations() const;

  /// The same space with the other searched knobs fixed at their defaults.
  RouteSpace restricted_to(const std::vector<std::string>& knobs) const;

  /// Returns whether to go on.
  using Visit = std::function<bool(const std::string& route)>;
  /// Visits every combination, the last knob changing fastest, or else the baseline and its variations.
  void for_each(bool every_combination, const Visit& visit) const;

  struct Term {
    std::string knob;
    std::vector<std::string> values;
    bool searched = false;
    std::string baseline;
  };

 private:
  std::vector<std::string> baseline_values() const;
  std::string route_of(const std::vector<std::string>& values) const;

  std::vector<Term> terms_;
};

}  // namespace kiln::tools
