// Short vectors of stored elements, and moving them to and from memory in one access.
#pragma once

#include "backends/cuda/kernels/prelude.cuh"

namespace kiln::device {

/// N elements as they lie in memory. They are held as whole words, so that loading costs nothing but the
/// load.
template <class T, int N>
struct alignas(least<int>(sizeof(T) * N, 16)) Vector {
  using Bits = Unsigned<sizeof(T)>;
  using Word = Unsigned<least<int>(sizeof(T) * N, greatest<int>(sizeof(T), 4))>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  static constexpr int kWords = N / kPerWord;
  Word words[kWords];

  KILN_INLINE T operator[](int i) const {
    return bit_cast<T>(Bits(words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(T))));
  }
  KILN_INLINE void clear(int i) {
    words[i / kPerWord] &= ~(Word(Bits(-1)) << (i % kPerWord * 8 * sizeof(T)));
  }
  /// The element must still be zero.
  KILN_INLINE void set(int i, T value) {
    words[i / kPerWord] |= Word(bit_cast<Bits>(value)) << (i % kPerWord * 8 * sizeof(T));
  }
};

/// Rounds two floats to f16 or bf16; `low` lands in the low half.
template <class T>
KILN_INLINE u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return T::from(low).bits | u32{T::from(high).bits} << 16;
#endif
}

template <class T>
inline constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;

/// Converts N values to T, unless they are of that type already.
template <class T, int N, class From>
KILN_INLINE Vector<T, N> pack(const From* values) {
  Vector<T, N> packed{};
  if constexpr (kIsHalf<T> && kSame<From, float> && N > 1) {
    KILN_UNROLL
    for (int i = 0; i < N / 2; ++i) packed.words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
  } else {
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      if constexpr (kSame<T, From>) {
        packed.set(i, values[i]);
      } else {
        packed.set(i, convert<T>(values[i]));
      }
    }
  }
  return packed;
}

/// Whether either half of a word is infinite or NaN.
template <class T>
KILN_INLINE bool has_infinity(u32 pair) {
  constexpr u32 kToSign = (0x8000 - T::kInfinity) * 0x10001;
  return (((pair & 0x7fff7fff) + kToSign) & 0x80008000) != 0;
}

/// False if no value rounds to infinity. It costs less than an instruction a value where pairs can be
/// compared.
template <class T, int N>
KILN_INLINE bool may_overflow(const float* values, float limit) {
#if __CUDA_ARCH__ >= 860
  if constexpr (N >= 8) {
    const Vector<T, N> pairs = pack<T, N>(values);
    u32 peaks = pairs.words[0];
    KILN_UNROLL
    for (int i = 1; i < N / 2; ++i) {
      if constexpr (kSame<T, f16>) {
        asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(peaks) : "r"(pairs.words[i]));
      } else {
        asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(peaks) : "r"(pairs.words[i]));
      }
    }
    return has_infinity<T>(peaks);
  }
#endif
  float largest = fabsf(values[0]);
  KILN_UNROLL
  for (int i = 1; i < N; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest >= limit;
}

/// Reports any of N finite values that T cannot hold.
template <class T, int N>
KILN_INLINE void check_overflow(const float* values, const FaultWord& fault) {
  static_assert(kIsHalf<T>);
  const float limit = kSame<T, f16> ? 65520.0f : bit_cast<float>(0x7f7f8000u);  // the least that rounds up
  if (__builtin_expect(may_overflow<T, N>(values, limit), false)) {
    float largest = 0;
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      largest = fmaxf(largest, fabsf(fmaf(values[i], 0.0f, values[i])));  // infinity turns NaN, and drops out
    }
    if (largest >= limit) fault.report_overflow();
  }
}

/// The built-in type that moves that many bytes in one instruction.
template <int kBytes>
using Access = Choose<kBytes == 16, uint4, Choose<kBytes == 8, uint2, Unsigned<kBytes>>>;

/// One aligned access to global memory, of at most 16 bytes. Weights may be read before the wait.
template <int N, bool kWeights = false, class T>
KILN_INLINE Vector<T, N> load(const T* from) {
  const auto* place = reinterpret_cast<const Access<sizeof(T) * N>*>(from);
  if constexpr (kWeights) return bit_cast<Vector<T, N>>(__ldg(place));
  __builtin_assume(__isGlobal(place));
  return bit_cast<Vector<T, N>>(*place);
}

/// Gives all bits 0 unless `wanted`. Under a branch, the compiler would work out each address from scratch.
template <int N, class T>
KILN_INLINE Vector<T, N> load_if(bool wanted, const T* from) {
  u32 words[4] = {};
#define KILN_LOAD_IF(bytes, form)                                                    \
  if constexpr (sizeof(T) * N == bytes)                                              \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" form ", [%4]; }" \
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])      \
               : "l"(from), "r"(int(wanted)))
  KILN_LOAD_IF(1, ".u8 %0");
  KILN_LOAD_IF(2, ".u16 %0");
  KILN_LOAD_IF(4, ".b32 %0");
  KILN_LOAD_IF(8, ".v2.b32 {%0, %1}");
  KILN_LOAD_IF(16, ".v4.b32 {%0, %1, %2, %3}");
#undef KILN_LOAD_IF
  Vector<T, N> vector;
  if constexpr (sizeof(vector) <= 4) {
    vector.words[0] = typename Vector<T, N>::Word(words[0]);
  } else {
    memcpy(&vector, words, sizeof(vector));
  }
  return vector;
}

template <class T, int N>
KILN_INLINE void store(T* to, const Vector<T, N>& vector) {
  __builtin_assume(__isGlobal(to));
  *reinterpret_cast<Access<sizeof(T) * N>*>(to) = bit_cast<Access<sizeof(T) * N>>(vector);
}

template <int N, class Predicate>
KILN_INLINE bool holds_for_all(Predicate wanted) {
  bool all = true;
  KILN_UNROLL
  for (int i = 0; i < N; ++i) all &= wanted(i);
  return all;
}

/// Reads only the elements for which wanted(i) holds; the others have all bits 0.
template <int N, bool kWeights, class T, class Predicate>
KILN_INLINE Vector<T, N> load_some(const T* from, Predicate wanted) {
  if (holds_for_all<N>(wanted)) return load<N, kWeights>(from);
  Vector<T, N> vector{};
  KILN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (wanted(i)) vector.set(i, load<1, kWeights>(from + i)[0]);
  }
  return vector;
}

/// The same in one access, where the wanted elements come first and the others may be read.
template <int N, class T, class Predicate>
KILN_INLINE Vector<T, N> load_masked(const T* from, Predicate wanted) {
  Vector<T, N> vector = load_if<N>(wanted(0), from);
  KILN_UNROLL
  for (int i = 1; i < N; ++i) {
    if (!wanted(i)) vector.clear(i);
  }
  return vector;
}

}  // namespace kiln::device
