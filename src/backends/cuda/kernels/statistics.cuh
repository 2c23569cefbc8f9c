// What reductions, softmax and normalisation need to know of a line. Each statistic has:
//   none()                          that of no values
//   of(values, valid, count, all)   that of `count` values, spread over the threads that all(x, merge) merges
//   merge(a, b)                     that of two parts together
#pragma once

#include "backends/cuda/kernels/program.cuh"

namespace kiln::device {

/// The host passes these by number.
enum class Combiner { Add, Mul, Min, Max };
enum class Rescaling { Softmax, Normalize, CenterAndNormalize };

template <class T>
KILN_INLINE T extreme(bool highest) {
  const double infinity = bit_cast<double>(0x7ff0000000000000ul);
  return convert<T>(highest ? infinity : kIsBool<T> ? 0.0 : -infinity);
}

template <class T, int kNumber>
struct Fold {
  static constexpr Combiner kCombiner = Combiner(kNumber);
  T value;

  static KILN_INLINE T combine(T a, T b) {
    if constexpr (kCombiner == Combiner::Add) return math::add(a, b);
    if constexpr (kCombiner == Combiner::Mul) return math::mul(a, b);
    return kCombiner == Combiner::Min ? minimum(a, b) : maximum(a, b);
  }

  static KILN_INLINE Fold none() {
    return {kCombiner == Combiner::Add   ? T(0)
            : kCombiner == Combiner::Mul ? T(1)
                                         : extreme<T>(kCombiner == Combiner::Min)};
  }
  static KILN_INLINE Fold merge(Fold a, Fold b) { return {combine(a.value, b.value)}; }

  template <int N, class All>
  static KILN_INLINE Fold of(const T (&values)[N], const bool (&valid)[N], i64 /*count*/, All all) {
    T result = valid[0] ? values[0] : none().value;
    KILN_UNROLL
    for (int i = 1; i < N; ++i) result = valid[i] ? combine(result, values[i]) : result;
    return {all(result, [](T a, T b) { return combine(a, b); })};
  }
};

template <class T>
using Sum = Fold<T, int(Combiner::Add)>;

/// For softmax. `kLoose` allows approximations.
template <class T, bool kLoose>
struct Exponentials {
  T largest, sum;  ///< of exp(x - largest)

  static KILN_INLINE T exp(T x) {
    if constexpr (kLoose) return fast::exp(x);
    return math::exp(x);
  }
  /// A part that is all masked must add 0 to the others, not NaN.
  static KILN_INLINE T shift_for(T largest) { return largest == extreme<T>(false) ? T(0) : largest; }

  static KILN_INLINE Exponentials none() { return {extreme<T>(false), 0}; }
  static KILN_INLINE Exponentials merge(Exponentials a, Exponentials b) {
    const T largest = maximum(a.largest, b.largest);
    return {largest,
            a.sum * exp(a.largest - shift_for(largest)) + b.sum * exp(b.largest - shift_for(largest))};
  }

  template <int N, class All>
  static KILN_INLINE Exponentials of(const T (&values)[N], const bool (&valid)[N], i64 count, All all) {
    const T largest = Fold<T, int(Combiner::Max)>::of(values, valid, count, all).value;
    T powers[N];
    KILN_UNROLL
    for (int i = 0; i < N; ++i) powers[i] = exp(values[i] - shift_for(largest));
    return {largest, Sum<T>::of(powers, valid, count, all).value};
  }

  KILN_INLINE T factor(T /*epsilon*/) const { return T(1) / sum; }
  KILN_INLINE T unscaled(T x) const { return exp(x - shift_for(largest)); }
};

/// For normalisation. Squares are taken about the mean, so that a large mean costs no precision.
template <class T, bool kCentered>
struct Moments {
  T count, mean, squares;

  static KILN_INLINE Moments none() { return {0, 0, 0}; }
  static KILN_INLINE Moments merge(Moments a, Moments b) {
    const T count = a.count + b.count;
    if constexpr (!kCentered) return {count, 0, a.squares + b.squares};
    const T step = (b.mean - a.mean) * share(b.count, count);
    return {count, a.mean + step, a.squares + b.squares + step * a.count * (b.mean - a.mean)};
  }

  template <int N, class All>
  static KILN_INLINE Moments of(const T (&values)[N], const bool (&valid)[N], i64 count, All all) {
    const T mean = kCentered ? Sum<T>::of(values, valid, count, all).value * share(1, T(count)) : T(0);
    T squares[N];
    KILN_UNROLL
    for (int i = 0; i < N; ++i) squares[i] = (values[i] - mean) * (values[i] - mean);
    return {T(count), mean, Sum<T>::of(squares, valid, count, all).value};
  }

  KILN_INLINE T factor(T epsilon) const { return ::rsqrt(squares * share(1, count) + epsilon); }
  KILN_INLINE T unscaled(T x) const { return kCentered ? x - mean : x; }

 private:
  /// Counts are far from the ends of the range, where the quick division is right to its last two bits.
  static KILN_INLINE T share(T part, T whole) {
    if constexpr (kSame<T, float>) return __fdividef(part, greatest(whole, 1.0f));
    return part / greatest(whole, T(1));
  }
};

/// The statistic that settings name: a combiner if S::kFolds, or else a rescaling.
template <class S, class T = typename S::Value>
using StatisticOf = Choose<S::kFolds, Fold<T, S::kKind>,
                           Choose<Rescaling(S::kKind) == Rescaling::Softmax, Exponentials<T, S::kLoose>,
                                  Moments<T, Rescaling(S::kKind) == Rescaling::CenterAndNormalize>>>;

}  // namespace kiln::device
