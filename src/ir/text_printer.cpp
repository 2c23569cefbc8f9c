#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops.h"
#include "ir/text.h"

namespace kiln {
namespace {

constexpr i64 kMostInlineElements = 32;

bool is_identifier(std::string_view text) {
  const auto is_letter = [](unsigned char c) { return c < 128 && (std::isalnum(c) || c == '_'); };
  return !text.empty() && std::ranges::all_of(text, is_letter) && !std::isdigit(text.front());
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (static_cast<unsigned char>(c) < ' ') {
      result += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string format_real(double value) {
  if (!std::isfinite(value)) return fmt::format("real({})", value);
  const std::string text = fmt::to_string(value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string format_elements(const Tensor& tensor) {
  if (tensor.dtype() == DType::U64) return fmt::to_string(fmt::join(tensor.elements<u64>(), ", "));
  if (!is_float(tensor.dtype())) return fmt::to_string(fmt::join(tensor.to_integers(), ", "));
  const std::size_t width = bytes_of(tensor.dtype());
  std::vector<std::string> texts;
  for (const double value : tensor.to_doubles()) {
    if (std::isnan(value)) {  // only its bits tell one NaN from another
      u64 bits = 0;
      std::memcpy(&bits, static_cast<const char*>(tensor.data()) + texts.size() * width, width);
      texts.push_back(fmt::format("{:#x}", bits));
    } else {
      texts.push_back(width == 8 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value)));
    }
  }
  return fmt::to_string(fmt::join(texts, ", "));
}

std::string declare_symbols(const Graph& graph) {
  std::unordered_set<Dim> seen;
  std::map<std::string, Bounds> symbols;
  for (const auto& node : graph.nodes()) {
    for_each_dim(*node, [&](const Dim& dim) {
      if (dim.is_static() || !seen.insert(dim).second) return;
      for (const Dim& symbol : dim.symbols()) symbols.emplace(symbol.as_symbol()->name, symbol.bounds());
    });
  }
  std::string text;
  for (const auto& [name, bounds] : symbols) {
    ensure(is_identifier(name), "symbol '{}' is not an identifier", name);
    text += bounds == Bounds{0, kMaxExtent}
                ? fmt::format("symbol {}\n", name)
                : fmt::format("symbol {}: {}..{}\n", name, bounds.low, bounds.high);
  }
  return text;
}

std::string format_origin(const Node& node) {
  if (node.origin.empty()) return {};
  std::vector<std::string> names;
  std::ranges::transform(node.origin, std::back_inserter(names), quote);
  return fmt::format(" from({})", fmt::join(names, ", "));
}

class Printer {
 public:
  explicit Printer(std::vector<Tensor>* weights) : weights_(weights) {}

  std::string statements(const Graph& graph) {
    std::unordered_map<Value, std::string> names;
    std::unordered_set<std::string_view> input_names;
    int next_number = 0;
    std::string text;
    for (const auto& node : graph.nodes()) {
      text += indent_;
      if (node->is(ops::kInput)) {
        const std::string& name = node->attrs.text("name");
        const bool plain = is_identifier(name) && input_names.insert(name).second;
        const std::string& label = names[node->result()] =
            "%" + (plain ? name : fmt::to_string(next_number++));
        text += fmt::format("input {}{}: {}", label, plain ? "" : " " + quote(name), node->types[0]);
      } else {
        std::vector<std::string> results;
        for (const Value result : node->results()) {
          names[result] = fmt::format("%{}", next_number++);
          results.push_back(fmt::format("{}: {}", names[result], result.type()));
        }
        if (!results.empty()) text += fmt::format("{} = ", fmt::join(results, ", "));
        text += call(*node, [&](Value operand) { return names.at(operand); });
      }
      text += format_origin(*node) + "\n";
    }
    for (const auto& [name, value] : graph.outputs()) {
      text += fmt::format("{}output {} = {}\n", indent_, quote(name), names.at(value));
    }
    return text;
  }

  std::string expression(Value value) {
    const Node& node = *value.node;
    if (node.is(ops::kInput)) return "%" + node.attrs.text("name");
    if (node.is(ops::kConstant)) return format(node.attrs.tensor("value"));
    const std::string text = call(node, [&](Value operand) { return expression(operand); });
    return node.types.size() > 1 ? fmt::format("{}.{}", text, value.index) : text;
  }

 private:
  std::string call(const Node& node, const std::function<std::string(Value)>& format_operand) {
    std::vector<std::string> arguments;
    std::ranges::transform(node.inputs, std::back_inserter(arguments), std::cref(format_operand));
    for (const auto& [name, value] : node.attrs.entries()) {
      arguments.push_back(name + "=" + std::visit([&](const auto& held) { return format(held); }, value));
    }
    return fmt::format("{}{}({})", node.narrowed ? "narrowed " : "", node.op->name,
                       fmt::join(arguments, ", "));
  }

  static std::string format(const Dim& dim) { return format_as(dim); }
  static std::string format(double value) { return format_real(value); }
  static std::string format(const std::string& text) { return quote(text); }
  static std::string format(const Shape& dims) { return fmt::to_string(dims); }

  std::string format(const Tensor& tensor) {
    const std::string type = fmt::format("{}{}", tensor.dtype(), tensor.shape());
    if (tensor.size() <= kMostInlineElements) return fmt::format("{}{{{}}}", type, format_elements(tensor));
    if (!weights_) return type + "{...}";
    const auto [place, added] = positions_.try_emplace({tensor.data(), tensor.bytes()}, weights_->size());
    if (added) weights_->push_back(tensor);
    return fmt::format("{}#{}", type, place->second);
  }

  std::string format(const GraphPtr& graph) {
    indent_ += "  ";
    const std::string body = statements(*graph);
    indent_.resize(indent_.size() - 2);
    return "{\n" + body + indent_ + "}";
  }

  std::vector<Tensor>* weights_;
  std::map<std::pair<const void*, std::size_t>, std::size_t>
      positions_;  ///< reshaped weights are stored once
  std::string indent_;
};

}  // namespace

std::string print_graph(const Graph& graph, std::vector<Tensor>* weights) {
  return declare_symbols(graph) + Printer(weights).statements(graph);
}

std::string print_expression(Value value) { return Printer(nullptr).expression(value); }

}  // namespace kiln
