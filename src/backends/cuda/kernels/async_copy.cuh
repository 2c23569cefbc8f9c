// Transaction barriers, the tensor copy engine (TMA), and rings of buffers built on them. sm_90 and later.
#pragma once

#include "backends/cuda/kernels/shared_memory.cuh"

namespace kiln::device {

/// True in one lane of a warp. The compiler knows as much, and so issues that lane's copies without a loop.
KILN_INLINE bool is_elected_lane() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

inline constexpr char kWithinBlock[] = ".acquire.cta", kWithinCluster[] = ".acquire.cluster";

/// An mbarrier in shared memory. A phase ends when all its arrivals, and the bytes they announced, are in.
struct Barrier {
  u32 address;

  KILN_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  KILN_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  KILN_INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of the phase of that parity. On a new barrier, parity 1 has already ended. What other
  /// blocks have sent is seen only with the cluster's scope.
  template <const char* kScope = kWithinBlock>
  KILN_INLINE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity%2.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address),
        "r"(parity), "C"(kScope)
        : "memory");
  }
};

/// Comes between ordinary writes to shared memory (a barrier's init too) and their use by TMA or wgmma.
KILN_INLINE void publish_to_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A position in a ring of buffers that a producer fills and a consumer empties. Each side keeps its own.
template <int kStages>
struct Ring {
  static constexpr int kBarrierBytes = 16 * kStages;

  u32 barriers;
  int stage = 0;
  u32 lap = 0;

  KILN_INLINE Barrier filled() const { return {barriers + 16 * stage}; }
  KILN_INLINE Barrier emptied() const { return {barriers + 16 * stage + 8}; }

  /// By one thread, before the block's first synchronisation.
  KILN_INLINE void init(int filling_arrivals, int emptying_arrivals) const {
    for (Ring at{barriers}; at.lap == 0; at.advance()) {
      at.filled().init(filling_arrivals);
      at.emptied().init(emptying_arrivals);
    }
    publish_to_async();
  }
  KILN_INLINE void wait_until_filled() const { filled().wait(lap); }
  KILN_INLINE void wait_until_emptied() const { emptied().wait(lap ^ 1); }

  KILN_INLINE void advance() {
    if (++stage == kStages) {
      stage = 0;
      lap ^= 1;
    }
  }
  KILN_INLINE void skip(int stages) {
    const u32 position = stage + stages;
    lap ^= position / kStages & 1;
    stage = position % kStages;
  }
};

KILN_INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Copies contiguous bytes to shared memory. Addresses and size are multiples of 16.
KILN_INLINE void copy_bytes(u32 to, const void* from, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

/// Copies the box whose first element is at these coordinates, fastest axis first, to shared memory.
KILN_INLINE void copy_box(u32 to, const TensorMap& map, Barrier done, int c0, int c1, int c2, int c3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(c0), "r"(c1), "r"(c2), "r"(c3)
      : "memory");
}

/// Copies through an im2col map of [channel, x, y, image]: one tap's pixels for consecutive places of the
/// filter. `corner` is the first place's, and `tap` the tap's distance from it, both as {y, x}.
KILN_INLINE void copy_pixels(u32 to, const TensorMap& map, Barrier done, int channel, const int (&corner)[2],
                             int image, const int (&tap)[2]) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(channel), "r"(corner[1]), "r"(corner[0]), "r"(image),
      "h"(u16(tap[1])), "h"(u16(tap[0]))
      : "memory");
}

/// The same for a volume, with {z, y, x}.
KILN_INLINE void copy_pixels(u32 to, const TensorMap& map, Barrier done, int channel, const int (&corner)[3],
                             int image, const int (&tap)[3]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(channel), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]), "r"(image),
      "h"(u16(tap[2])), "h"(u16(tap[1])), "h"(u16(tap[0]))
      : "memory");
}

}  // namespace kiln::device
