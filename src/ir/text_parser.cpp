#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/text_scanner.h"

namespace kiln {
namespace {

/// Counts how deep the parser has recursed, so that no text can overflow the stack.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    require(++depth_ <= kDeepest, "the text is nested too deeply");
  }
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  /// More than printing the deepest size in the deepest graph takes.
  static constexpr int kDeepest = 768;
  int& depth_;
};

/// A graph that is being read, with its values by label.
struct Block {
  Builder builder;
  std::unordered_map<std::string_view, Value> values;

  void define(std::string_view label, Value value) {
    require(values.emplace(label, value).second, "%{} is defined twice", label);
  }
};

Atom::Kind atom_kind(std::string_view function) {
  if (function == "div") return Atom::Kind::Div;
  if (function == "mod") return Atom::Kind::Mod;
  if (function == "min") return Atom::Kind::Min;
  if (function == "max") return Atom::Kind::Max;
  require(function == "broadcast", "'{}' is not a function of sizes", function);
  return Atom::Kind::Broadcast;
}

class Parser {
 public:
  Parser(std::string_view text, const std::vector<Tensor>& weights) : in_(text), weights_(weights) {}

  Graph parse() {
    try {
      Graph result = graph(nullptr);
      if (!in_.at_end()) in_.expected("a statement");
      return result;
    } catch (const Error& error) {
      fail("{}: {}", in_.location(), error.cause());
    }
  }

 private:
  /// Calls `item` for each entry of a comma-separated list.
  void list(std::string_view open, std::string_view close, const std::function<void()>& item) {
    const Nesting nesting(depth_);
    in_.expect(open);
    if (in_.accept(close)) return;
    do {
      item();
    } while (in_.accept(","));
    in_.expect(close);
  }

  // Statements.

  Graph graph(Builder* outer) {
    Graph result;
    Block block{Builder(result, outer)};
    while (!in_.at_end() && in_.peek() != '}') {
      if (in_.accept_word("symbol")) {
        symbol_statement();
      } else if (in_.accept_word("input")) {
        input_statement(block);
      } else if (in_.accept_word("output")) {
        output_statement(block);
      } else {
        node_statement(block);
      }
    }
    return result;
  }

  void symbol_statement() {
    if (!in_.at_identifier()) in_.expected("a symbol's name");
    const std::string_view name = in_.word();
    Bounds bounds{0, kMaxExtent};
    if (in_.accept(":")) {
      bounds.low = in_.number<i64>();
      in_.expect("..");
      bounds.high = in_.number<i64>();
      require(bounds.low <= bounds.high, "the bounds of {} allow no value", name);
    }
    require(symbols_.emplace(name, Dim::symbol(std::string(name), bounds)).second, "{} is declared twice",
            name);
  }

  void input_statement(Block& block) {
    in_.expect("%");
    const std::string_view label = in_.word();
    const std::string name = in_.peek() == '"' ? in_.quoted() : std::string(label);
    in_.expect(":");
    declaring_ = true;
    const Type declared = type();
    declaring_ = false;
    const Builder::Scope scope(block.builder, origin());
    const Attrs attrs{{"name", name}, {"dtype", declared.dtype}, {"shape", declared.shape}};
    block.define(label, block.builder.emit(ops::kInput, {}, attrs).result());
  }

  void output_statement(Block& block) {
    std::string name = fmt::format("output{}", block.builder.graph().outputs().size());
    if (in_.peek() == '"') {
      name = in_.quoted();
      in_.expect("=");
    }
    block.builder.output(std::move(name), value(block));
  }

  void node_statement(Block& block) {
    std::vector<std::pair<std::string_view, std::optional<Type>>> results;
    if (in_.peek() == '%') {
      do {
        in_.expect("%");
        const std::string_view label = in_.word();
        results.emplace_back(label, in_.accept(":") ? std::optional(type()) : std::nullopt);
      } while (in_.accept(","));
      in_.expect("=");
    }
    const std::vector<Value> values = results.size() == 1 ? std::vector{value(block)} : call(block).results();
    require(values.size() == results.size(), "{} results have {} names", values.size(), results.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto& [label, declared] = results[i];
      if (declared && *declared != values[i].type()) {
        fail("%{} is {}, not {}", label, values[i].type(), *declared);
      }
      block.define(label, values[i]);
    }
  }

  // Values.

  Value value(Block& block) {
    if (in_.accept("%")) {
      const auto found = block.values.find(in_.peek_word());
      require(found != block.values.end(), "%{} is not defined", in_.peek_word());
      in_.word();
      return found->second;
    }
    if (in_.peek_after_word() == '[') return block.builder.constant(tensor());
    const Node& node = call(block);
    require(node.types.size() == 1, "{} has {} results, not 1", node.op->name, node.types.size());
    return node.result();
  }

  const Node& call(Block& block) {
    const bool narrowed = in_.accept_word("narrowed");
    const OpDef* op = find_op(in_.peek_word());
    if (!op) in_.expected("an op");
    in_.word();
    std::vector<Operand> operands;
    Attrs attrs;
    list("(", ")", [&] {
      if (in_.at_digit() || in_.peek() == '-' || in_.peek_word() == "inf") {
        operands.emplace_back(in_.number<double>());
      } else if (in_.peek_after_word() == '=') {
        const std::string name(in_.word());
        in_.expect("=");
        attrs.set({name, attribute(block)});
      } else {
        operands.emplace_back(value(block));
      }
    });

    const Builder::Scope scope(block.builder, origin(), narrowed);
    std::vector<Value> values;
    for (const Operand& operand : operands) {
      if (const auto* held = std::get_if<Value>(&operand)) values.push_back(*held);
    }
    const bool typed = values.size() > (op == &ops::kSelect ? 1 : 0);
    if (op->op_class == OpClass::Elementwise && attrs.entries().empty() && typed) {
      return *block.builder.elementwise(*op, operands).node;
    }
    require(values.size() == operands.size(), "a number has no type in this {}", op->name);
    return block.builder.emit(*op, std::move(values), std::move(attrs));
  }

  Origin origin() {
    Origin names;
    if (in_.accept_word("from")) list("(", ")", [&] { names.push_back(in_.quoted()); });
    std::ranges::sort(names);
    return names;
  }

  // Attributes.

  Attr attribute(Block& block) {
    if (in_.peek() == '"') return in_.quoted();
    if (in_.peek() == '[') return dims();
    if (in_.at_real()) return in_.number<double>();
    if (in_.accept("{")) {
      GraphPtr nested = std::make_shared<Graph>(graph(&block.builder));
      in_.expect("}");
      return nested;
    }
    if (!in_.at_identifier()) return dim();
    const char next = in_.peek_after_word();
    if (next == '[') return tensor();
    if (next == '(' && in_.accept_word("real")) {
      in_.expect("(");
      const auto real = in_.number<double>();
      in_.expect(")");
      return real;
    }
    if (next == '(' || symbols_.contains(in_.peek_word())) return dim();
    return std::string(in_.word());
  }

  Type type() {
    const std::optional<DType> dtype = dtype_named(in_.peek_word());
    if (!dtype) in_.expected("an element type");
    in_.word();
    return {*dtype, dims()};
  }

  Tensor tensor() {
    const auto [dtype, shape] = type();
    if (in_.accept("#")) {
      const auto position = in_.number<std::size_t>();
      require(position < weights_.size(), "there is no weight {}", position);
      const Tensor& stored = weights_[position];
      Tensor weight(dtype, evaluate(shape), stored.storage());
      require(weight.bytes() == stored.bytes(), "weight {} has {} bytes, not {}", position, stored.bytes(),
              weight.bytes());
      return weight;
    }
    std::vector<u64> elements;
    list("{", "}", [&] { elements.push_back(element_bits(dtype)); });
    require(product(shape) == elements.size(), "{} elements do not fill shape {}", elements.size(), shape);
    Tensor result(dtype, evaluate(shape));
    const std::size_t width = bytes_of(dtype);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      std::memcpy(static_cast<char*>(result.data()) + i * width, &elements[i], width);
    }
    return result;
  }

  u64 element_bits(DType dtype) {
    if (is_float(dtype) && in_.accept("0x")) return in_.number<u64>(16);
    if (dtype == DType::U64) return in_.number<u64>();
    if (dtype == DType::I64) return in_.number<i64>();
    if (dtype == DType::F64) return bit_cast<u64>(in_.number<double>());
    if (dtype == DType::F32) return bit_cast<u32>(in_.number<float>());
    const Tensor element = Tensor::of(dtype, {}, {in_.number<double>()});
    u64 bits = 0;
    std::memcpy(&bits, element.data(), element.bytes());
    return bits;
  }

  // Sizes.

  Shape dims() {
    Shape result;
    list("[", "]", [&] { result.push_back(dim()); });
    return result;
  }

  Dim dim() {
    Dim sum = term();
    while (in_.accept("+") || in_.peek() == '-') sum += term();
    return sum;
  }

  Dim term() {
    Dim result = factor();
    while (in_.accept("*")) result *= factor();
    return result;
  }

  Dim factor() {
    const Nesting nesting(depth_);
    if (Scanner ahead = in_; ahead.accept("-")) {
      if (ahead.at_digit() && !in_.accept("- ")) return in_.number<i64>();
      in_ = ahead;
      return -factor();
    }
    if (!in_.at_identifier()) return in_.number<i64>();
    if (in_.peek_after_word() == '(') {
      const Atom::Kind kind = atom_kind(in_.word());
      Shape operands;
      list("(", ")", [&] { operands.push_back(dim()); });
      require(operands.size() == 2, "a function of sizes takes 2 operands, not {}", operands.size());
      return combine(kind, operands[0], operands[1]);
    }
    const std::string_view name = in_.peek_word();
    if (declaring_) symbols_.try_emplace(name, Dim::symbol(std::string(name)));
    require(symbols_.contains(name), "symbol {} is not declared", name);
    return symbols_.at(in_.word());
  }

  Scanner in_;
  const std::vector<Tensor>& weights_;
  std::unordered_map<std::string_view, Dim> symbols_;
  bool declaring_ = false;  ///< a new name is a new symbol
  int depth_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text, const std::vector<Tensor>& weights) {
  return Parser(text, weights).parse();
}

}  // namespace kiln
