#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/dim.h"
#include "kiln/tensor.h"

namespace kiln {

class Graph;
using GraphPtr = std::shared_ptr<const Graph>;

/// Integers and flags are Dims, and element types are their names, so that each kind has one spelling as
/// text.
using Attr = std::variant<Dim, double, std::string, Shape, Tensor, GraphPtr>;

/// A node's settings, by name. Reading one that is missing or of another kind is an Error.
class Attrs {
 public:
  struct Entry {
    Entry(std::string name, Attr value) : name(std::move(name)), value(std::move(value)) {}
    template <std::integral T>
    Entry(std::string name, T value) : Entry(std::move(name), Attr(Dim(value))) {}
    Entry(std::string name, const std::same_as<Extents> auto& value)
        : Entry(std::move(name), Attr(to_shape(value))) {}
    Entry(std::string name, DType value) : Entry(std::move(name), Attr(std::string(name_of(value)))) {}

    std::string name;
    Attr value;
  };

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries);

  void set(Entry entry);
  Attrs with(Entry entry) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  /// Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }

  const Dim& dim(std::string_view name) const;
  const Shape& dims(std::string_view name) const;
  i64 integer(std::string_view name) const { return dim(name).value(); }
  Extents integers(std::string_view name) const { return evaluate(dims(name)); }
  /// False when missing.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const GraphPtr& graph(std::string_view name) const;

  /// Small tensors compare by contents; large ones, and graphs, by address.
  bool operator==(const Attrs& other) const;
  u64 hash() const;

 private:
  const Attr* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace kiln
