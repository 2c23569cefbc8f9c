#include "backends/cpu/simd/requantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

/// Choosing a stage and loading its factors is shared by so many rows.
constexpr int kRowsTogether = 8;
constexpr hn::Rebind<i32, FloatTag> kWords;

template <class T, class Lanes>
HWY_INLINE Floats load_as_floats(const T* from, Lanes lanes) {
  if constexpr (std::is_same_v<T, f32>) {
    return lanes.load(from);
  } else {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, lanes.load(hn::Rebind<T, FloatTag>(), from)));
  }
}

template <class T, class Lanes>
HWY_INLINE void store_floats(T* to, Floats x, Lanes lanes) {
  if constexpr (std::is_same_v<T, f32>) {
    lanes.store(to, x);
  } else {
    const hn::Rebind<T, FloatTag> bytes;
    lanes.store(bytes, to, hn::DemoteTo(bytes, hn::NearestInt(x)));
  }
}

/// Calls body(pointer) with the matrix's element at that place.
template <class Body>
HWY_INLINE void with_element(const TypedMatrix& matrix, i64 row, i64 column, const Body& body) {
  const i64 offset = row * matrix.pitch + column;
  if (matrix.dtype == DType::U8) return body(static_cast<u8*>(matrix.data) + offset);
  if (matrix.dtype == DType::I8) return body(static_cast<i8*>(matrix.data) + offset);
  body(static_cast<f32*>(matrix.data) + offset);
}

template <int kRows, class Lanes>
HWY_INLINE void requantize_block(const Requantization& work, i64 first_row, i64 row, i64 column,
                                 Lanes lanes) {
  Floats values[kRows];
  const auto for_each_row = [&](const auto& visit) HWY_ATTR KILN_ALWAYS_INLINE {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) visit(values[r], r);
  };
  const auto excess = work.excess ? lanes.load(kWords, work.excess + column) : hn::Zero(kWords);
  for_each_row([&, sums = work.sums + row * work.columns + column, pitch = work.columns](Floats& x, int r)
                   HWY_ATTR KILN_ALWAYS_INLINE {
                     x = hn::ConvertTo(kFloats, hn::Sub(lanes.load(kWords, sums + r * pitch), excess));
                   });

  for (const SumStage& stage : work.stages) {
    const Floats a = stage.factors ? lanes.load(stage.factors + column) : splat(stage.low);
    const Floats b = stage.shifts ? lanes.load(stage.shifts + column) : splat(stage.high);
    const auto apply = [&](const auto& function) HWY_ATTR KILN_ALWAYS_INLINE {
      for_each_row([&](Floats& x, int) HWY_ATTR KILN_ALWAYS_INLINE { x = function(x); });
    };
    switch (stage.kind) {
      case SumStage::Kind::Affine: apply([&](Floats x) HWY_ATTR { return hn::MulAdd(x, a, b); }); break;
      case SumStage::Kind::Round: apply([](Floats x) HWY_ATTR { return hn::Round(x); }); break;
      case SumStage::Kind::Slopes:
        apply([&](Floats x) HWY_ATTR { return hn::MaskedMulOr(x, hn::Lt(x, splat(0)), x, a); });
        break;
      case SumStage::Kind::Clamp: apply([&](Floats x) HWY_ATTR { return at_most(at_least(x, a), b); }); break;
      case SumStage::Kind::NanToZero:
        apply([&](Floats x) HWY_ATTR { return hn::IfThenZeroElse(hn::IsNaN(x), x); });
        break;
      case SumStage::Kind::AddArray:
        with_element(
            stage.array, first_row + row, column, [&](const auto* first) HWY_ATTR KILN_ALWAYS_INLINE {
              for_each_row([&, pitch = stage.array.pitch](Floats& x, int r) HWY_ATTR KILN_ALWAYS_INLINE {
                x = hn::MulAdd(load_as_floats(first + r * pitch, lanes), a, x);
              });
            });
        break;
    }
  }

  with_element(work.result, row, column, [&](auto* first) HWY_ATTR KILN_ALWAYS_INLINE {
    for_each_row([&, pitch = work.result.pitch](Floats& x, int r)
                     HWY_ATTR KILN_ALWAYS_INLINE { store_floats(first + r * pitch, x, lanes); });
  });
}

template <int kRows>
void requantize_rows(const Requantization& work, i64 first_row, i64 row) {
  for_each_vector(work.columns, [&](i64 column, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    requantize_block<kRows>(work, first_row, row, column, lanes);
  });
}

template <class T>
void greatest(T* out, std::span<const u8* const> sources, i64 count) {
  const hn::ScalableTag<T> tag;
  for_each_vector<T>(count, [&](i64 i, auto lanes) HWY_ATTR {
    auto best = hn::Set(tag, std::numeric_limits<T>::min());
    for (const u8* source : sources)
      best = hn::Max(best, lanes.load(tag, reinterpret_cast<const T*>(source) + i));
    lanes.store(tag, out + i, best);
  });
}

}  // namespace

void requantize(const Requantization& work, i64 first_row, i64 rows) {
  i64 row = 0;
  for (; row + kRowsTogether <= rows; row += kRowsTogether)
    requantize_rows<kRowsTogether>(work, first_row, row);
  for (; row < rows; ++row) requantize_rows<1>(work, first_row, row);
}

void greatest_codes(void* out, std::span<const u8* const> sources, i64 count, DType dtype) {
  if (dtype == DType::U8) return greatest(static_cast<u8*>(out), sources, count);
  greatest(static_cast<i8*>(out), sources, count);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(requantize);
HWY_EXPORT(greatest_codes);

void requantize(const Requantization& work, i64 first_row, i64 rows) {
  HWY_DYNAMIC_DISPATCH(requantize)(work, first_row, rows);
}
void greatest_codes(void* out, std::span<const u8* const> sources, i64 count, DType dtype) {
  HWY_DYNAMIC_DISPATCH(greatest_codes)(out, sources, count, dtype);
}

}  // namespace kiln::cpu::simd
#endif
