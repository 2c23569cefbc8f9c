// Copies from global to shared memory in pieces of 16 bytes, one to a thread: cp.async where there is such.
#pragma once

#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

inline constexpr int kPieceBytes = 16;

/// A piece on its way. sm_75 carries it in registers, so do other work between start() and land().
class PieceCopy {
 public:
  /// Reads only the first `bytes` bytes, from 0 to 16, which hold whole Elements; zeros take the place of
  /// the others.
  template <class Element = u16>
  KILN_INLINE void start(u32 to, const void* from, int bytes = kPieceBytes) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
#else
    to_ = to;
    using Unit = Choose<sizeof(Element) == 1, u8, u16>;
    piece_ = bit_cast<uint4>(load_some<kPieceBytes / sizeof(Unit), false>(
        static_cast<const Unit*>(from), [&](int i) { return i * int(sizeof(Unit)) < bytes; }));
#endif
  }

  KILN_INLINE void land() const {
#if __CUDA_ARCH__ < 800
    store_shared(to_, piece_);
#endif
  }

#if __CUDA_ARCH__ < 800
 private:
  u32 to_;
  uint4 piece_;
#endif
};

/// Closes a group of this thread's pieces.
KILN_INLINE void commit_pieces() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most that many of this thread's groups are unfinished.
template <int kPending>
KILN_INLINE void wait_for_pieces() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace kiln::device
