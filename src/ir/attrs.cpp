#include "ir/attrs.h"

#include <algorithm>
#include <cstring>

#include "base/hash.h"

namespace kiln {
namespace {

bool compares_by_contents(const Tensor& tensor) { return tensor.bytes() <= 512; }

u64 hash_of(const Dim& dim) { return dim.hash(); }
u64 hash_of(double value) { return bit_cast<u64>(value); }
u64 hash_of(const std::string& text) { return hash_text(text); }
u64 hash_of(const GraphPtr& graph) { return std::hash<GraphPtr>()(graph); }
u64 hash_of(const Tensor& tensor) {
  return compares_by_contents(tensor) ? hash_bytes(tensor.data(), tensor.bytes())
                                      : std::hash<void*>()(tensor.data());
}
u64 hash_of(const Shape& dims) {
  u64 hash = 0;
  for (const Dim& dim : dims) hash = hash_combine(hash, dim.hash());
  return hash;
}

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(double a, double b) { return hash_of(a) == hash_of(b); }
bool same(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  return a.data() == b.data() || a.size() == 0 ||
         (compares_by_contents(a) && std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

}  // namespace

Attrs::Attrs(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) set(entry);
}

void Attrs::set(Entry entry) {
  const auto place = std::ranges::lower_bound(entries_, entry.name, {}, &Entry::name);
  if (place != entries_.end() && place->name == entry.name) {
    place->value = std::move(entry.value);
  } else {
    entries_.insert(place, std::move(entry));
  }
}

Attrs Attrs::with(Entry entry) const {
  Attrs result = *this;
  result.set(std::move(entry));
  return result;
}

const Attr* Attrs::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found == entries_.end() ? nullptr : &found->value;
}

template <class T>
const T& Attrs::get(std::string_view name) const {
  const T* value = std::get_if<T>(find(name));
  if (!value) fail("attribute '{}' is {}", name, has(name) ? "of the wrong kind" : "missing");
  return *value;
}

const Dim& Attrs::dim(std::string_view name) const { return get<Dim>(name); }
const Shape& Attrs::dims(std::string_view name) const { return get<Shape>(name); }
double Attrs::real(std::string_view name) const { return get<double>(name); }
const std::string& Attrs::text(std::string_view name) const { return get<std::string>(name); }
const Tensor& Attrs::tensor(std::string_view name) const { return get<Tensor>(name); }
const GraphPtr& Attrs::graph(std::string_view name) const { return get<GraphPtr>(name); }

DType Attrs::dtype(std::string_view name) const {
  const std::optional<DType> dtype = dtype_named(text(name));
  if (!dtype) fail("'{}' is not an element type", text(name));
  return *dtype;
}

bool Attrs::operator==(const Attrs& other) const {
  return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
    return a.name == b.name && a.value.index() == b.value.index() &&
           std::visit([&]<class T>(const T& value) { return same(value, std::get<T>(b.value)); }, a.value);
  });
}

u64 Attrs::hash() const {
  u64 hash = 0;
  for (const Entry& entry : entries_) {
    hash = hash_combine(hash, std::visit([](const auto& value) { return hash_of(value); }, entry.value));
  }
  return hash;
}

}  // namespace kiln
