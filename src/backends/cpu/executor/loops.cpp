#include "backends/cpu/executor/loops.h"

#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/rows.h"
#include "base/dispatch.h"
#include "ir/scalar_math.h"

namespace kiln::cpu {
namespace {

template <class T, auto kFunction>
void unary(void* out, const void* a, const void*, const void*, i64 count) {
  auto* results = static_cast<decltype(kFunction(T{}))*>(out);
  for (i64 i = 0; i < count; ++i) results[i] = kFunction(static_cast<const T*>(a)[i]);
}

template <class T, auto kFunction>
void binary(void* out, const void* a, const void* b, const void*, i64 count) {
  auto* results = static_cast<decltype(kFunction(T{}, T{}))*>(out);
  for (i64 i = 0; i < count; ++i) {
    results[i] = kFunction(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <class T>
void select(void* out, const void* condition, const void* yes, const void* no, i64 count) {
  for (i64 i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = math::select(static_cast<const bool*>(condition)[i],
                                           static_cast<const T*>(yes)[i], static_cast<const T*>(no)[i]);
  }
}

template <class T, auto kCombine>
void fold(void* out, const void* in, i64 rows, i64 length) {
  for (i64 r = 0; r < rows; ++r) {
    const T* row = static_cast<const T*>(in) + r * length;
    T total = row[0];
    for (i64 i = 1; i < length; ++i) total = kCombine(total, row[i]);
    static_cast<T*>(out)[r] = total;
  }
}

template <class T>
MapLoop plain_loop(ScalarOp op) {
#define KILN_CASE(loop, name, Name, domain)                                    \
  case ScalarOp::Name:                                                         \
    if constexpr (kInDomain<Domain::domain, T>) return loop<T, math::name<T>>; \
    break;
#define KILN_UNARY(name, Name, domain) KILN_CASE(unary, name, Name, domain)
#define KILN_BINARY(name, Name, domain) KILN_CASE(binary, name, Name, domain)
  switch (op) {
    KILN_UNARY_OPS(KILN_UNARY)
    KILN_BINARY_OPS(KILN_BINARY)
    case ScalarOp::Select: return select<T>;
    default: break;
  }
#undef KILN_BINARY
#undef KILN_UNARY
#undef KILN_CASE
  internal_error("scalar op {} has no loop for this type", static_cast<int>(op));
}

// An unsigned division needs no correction, and operands are seldom negative.
i64 floor_div(i64 a, i64 b) {
  return a >= 0 && b > 0 ? i64(u64(a) / u64(b)) : combine(Atom::Kind::Div, a, b);
}
i64 floor_mod(i64 a, i64 b) {
  return a >= 0 && b > 0 ? i64(u64(a) % u64(b)) : combine(Atom::Kind::Mod, a, b);
}
i64 broadcast_size(i64 a, i64 b) { return combine(Atom::Kind::Broadcast, a, b); }

}  // namespace

MapLoop scalar_loop(ScalarOp op, DType dtype) {
  if (const MapLoop fast = simd::scalar_loop(op, dtype)) return fast;
  return dispatch_native(dtype, [&]<class T>(T) { return plain_loop<T>(op); });
}

MapLoop convert_loop(DType from, DType to) {
  if (const MapLoop fast = simd::convert_loop(from, to)) return fast;
  if (from != compute_type(from)) {
    return dispatch(from, []<class Stored>(Stored) -> MapLoop { return unary<Stored, widen<Stored>>; });
  }
  if (to != compute_type(to)) {
    return dispatch(to, []<class Stored>(Stored) -> MapLoop {
      return unary<ComputeOf<Stored>, convert<Stored, ComputeOf<Stored>>>;
    });
  }
  return dispatch_native(from, [&]<class From>(From) {
    return dispatch_native(to, []<class To>(To) -> MapLoop { return unary<From, convert<To, From>>; });
  });
}

MapLoop atom_loop(Atom::Kind kind) {
  switch (kind) {
    case Atom::Kind::Div: return binary<i64, floor_div>;
    case Atom::Kind::Mod: return binary<i64, floor_mod>;
    case Atom::Kind::Min: return scalar_loop(ScalarOp::Min, DType::I64);
    case Atom::Kind::Max: return scalar_loop(ScalarOp::Max, DType::I64);
    case Atom::Kind::Broadcast: return binary<i64, broadcast_size>;
    default: internal_error("a symbol has no operands");
  }
}

FoldLoop fold_loop(ScalarOp combiner, DType dtype) {
  if (const FoldLoop fast = simd::fold_loop(combiner, dtype)) return fast;
  return dispatch_native(dtype, [&]<class T>(T) -> FoldLoop {
    switch (combiner) {
      case ScalarOp::Add: return fold<T, math::add<T>>;
      case ScalarOp::Mul: return fold<T, math::mul<T>>;
      case ScalarOp::Min: return fold<T, math::min<T>>;
      default: return fold<T, math::max<T>>;
    }
  });
}

}  // namespace kiln::cpu
