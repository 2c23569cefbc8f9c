#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace kiln::tools {

/// For every option that takes a fraction. By itself CLI11 takes NaN, and reads 0,01 as 1.
inline CLI::Validator number_within(double low, double high) {
  const auto problem = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (end != text.c_str() && *end == '\0' && value >= low && value <= high) return std::string();
    return fmt::format("'{}' is not a number from {:g} to {:g}{}", text, low, high,
                       *end == ',' ? "; write a point, not a comma" : "");
  };
  return {problem, ""};
}

}  // namespace kiln::tools
