#pragma once

#include <string>
#include <unordered_map>

#include "backends/cuda/codegen/program_code.h"

namespace kiln::cuda {

/// Prints Dims as device expressions. What the host can evaluate becomes a member of `a`, the program's Args.
class ExpressionPrinter {
 public:
  ExpressionPrinter(const Region& region, const CodeOptions& options) : region_(region), options_(options) {}

  void name(const Dim& symbol, std::string variable);
  /// Says that `variable` holds factor * symbol.
  void name_multiple(const Dim& symbol, int factor, std::string variable);

  /// The address of an element of a buffer.
  std::string address(int buffer, const Dim& offset);
  /// Of the type Index.
  std::string index(const Dim& value);
  /// Of the type Index if it fits that at the typical sizes, else i64.
  std::string integer(const Dim& value);
  /// Whether none is negative.
  std::string conditions(const Shape& values);
  std::string fault_word();

  /// Makes the guard keep `size` within 32-bit indices.
  void must_fit(const Dim& size);
  Dim guard() const;

  std::string member_declarations() const;
  Argument arguments() const;

 private:
  struct Member {
    std::string type;
    Dim value;  ///< or the buffer's number
    Argument argument;
  };
  struct Multiple {
    Dim symbol;
    int factor = 1;
    std::string variable;
  };

  std::string member(std::string type, const Dim& value, Argument argument);
  bool is_literal(const Dim& size) const;
  std::string size(const Dim& value, bool wide);
  /// In 32 bits, a sum may wrap around on its way to a total that fits; the operands of atoms may not.
  std::string sum(const Dim& value, bool wide);
  std::string exact(const Dim& value, bool wide);
  std::string atom(const Atom& atom, bool wide);
  std::string division(const Atom& atom, bool wide);

  const Region& region_;
  const CodeOptions& options_;
  std::unordered_map<u64, std::string> variables_;
  Multiple multiple_;
  std::vector<Member> members_;
  Shape limited_;
};

}  // namespace kiln::cuda
