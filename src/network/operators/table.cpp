#include "network/operators/table.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "network/operators/plugins.h"

namespace kiln::network {
namespace {

struct Entry {
  std::string_view family;
  Operator op;
};

std::map<std::string_view, Entry>& table() {
  static std::map<std::string_view, Entry> table;
  return table;
}

struct Refusal {
  std::string_view names;  ///< operators and whole domains
  std::string_view reason;
};

constexpr Refusal kRefusals[] = {
    {"RegexFullMatch StringConcat StringNormalizer StringSplit", "strings are not supported"},
    {"ImageDecoder", "image decoding is not supported"},
    {"ai.onnx.ml", "classical machine learning is not supported"},
    {"ai.onnx.preview", "preview operators are not supported"},
    {"ai.onnx.preview.training ai.onnx.training", "training is not supported"},
};

auto words_of(std::string_view list) {
  return list | std::views::split(' ') |
         std::views::transform([](auto word) { return std::string_view(word.begin(), word.end()); });
}

bool lists(std::string_view list, std::string_view word) {
  return std::ranges::count(words_of(list), word) > 0;
}

std::string as_code(std::string_view list) {
  return list.empty() ? "" : fmt::format("`{}`", fmt::join(words_of(list), "`, `"));
}

/// Refuses the layer if there is none.
const Operator& built_in_plugin_for(const Layer& layer) {
  for (const Operator& op : built_in_plugins()) {
    if (op.name == layer.op_type) return op;
  }
  for (const auto& [names, reason] : kRefusals) {
    if (lists(names, layer.domain.empty() ? layer.op_type : layer.domain)) refuse("{}", reason);
  }
  refuse("unknown operator");
}

}  // namespace

Family::Family(std::string_view title, std::initializer_list<Operator> operators) {
  for (const Operator& op : operators) {
    ensure(table().emplace(op.name, Entry{title, op}).second, "operator {} is declared twice", op.name);
  }
}

const Operator& operator_for(const Layer& layer) {
  const auto found = table().find(layer.domain.empty() ? layer.op_type : layer.domain + "." + layer.op_type);
  const bool is_plugin = found == table().end();
  if (is_plugin && is_registered_plugin(layer)) return registered_plugin_operator();
  const Operator& op = is_plugin ? built_in_plugin_for(layer) : found->second.op;
  for (std::size_t i = op.most_inputs; i < layer.inputs.size(); ++i) {
    if (!layer.inputs[i].empty()) refuse("input {} ('{}') is not supported", i, layer.inputs[i]);
  }
  for (const auto& [name, value] : layer.attributes) {
    if (is_plugin && names_a_plugin(name)) continue;
    if (!name.starts_with('_') && !lists(op.attributes, name))
      refuse("attribute '{}' is not supported", name);
  }
  return op;
}

std::string describe_operators() {
  std::map<std::string_view, std::string> families;
  for (const auto& [name, entry] : table()) {
    families[entry.family] +=
        fmt::format("| {} | {} | {} |\n", name, as_code(entry.op.attributes), entry.op.note);
  }
  std::string text;
  for (const auto& [title, rows] : families) {
    text += fmt::format("## {}\n\n| Operator | Attributes | Notes |\n|---|---|---|\n{}\n", title, rows);
  }
  text += "## Refused\n\n| Operators and domains | Message |\n|---|---|\n";
  for (const auto& [names, reason] : kRefusals) text += fmt::format("| {} | {} |\n", as_code(names), reason);
  return text;
}

}  // namespace kiln::network
