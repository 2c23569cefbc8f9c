// Clusters: blocks that run together and reach each other's shared memory. sm_90 and later.
#pragma once

#include "backends/cuda/kernels/async_copy.cuh"

namespace kiln::device {

/// Tells the cluster that this thread is there, and that the barriers it has initialised are ready.
KILN_INLINE void arrive_in_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}
/// Waits until every thread of the cluster has arrived.
KILN_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same place in the shared memory of the cluster's block of that rank.
KILN_INLINE u32 in_block(int rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// It publishes nothing: it only tells that a buffer has been read.
KILN_INLINE void arrive_in_block(int rank, Barrier barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(rank, barrier.address))
               : "memory");
}

/// Writes four numbers of 32 bits to another block, and counts their bytes at its barrier.
template <class T>
KILN_INLINE void send_to_block(int rank, u32 to, const T* values, Barrier done) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
          in_block(rank, to)),
      "r"(in_block(rank, done.address)), "r"(bit_cast<u32>(values[0])), "r"(bit_cast<u32>(values[1])),
      "r"(bit_cast<u32>(values[2])), "r"(bit_cast<u32>(values[3]))
      : "memory");
}

KILN_INLINE void send_to_block(int rank, u32 to, float value, Barrier done) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(
                   in_block(rank, to)),
               "r"(in_block(rank, done.address)), "f"(value)
               : "memory");
}

/// As copy_bytes, to the same place and barrier in both blocks of a cluster of two.
KILN_INLINE void copy_bytes_to_pair(u32 to, const void* from, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
      "[%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "h"(u16{0b11})
      : "memory");
}

}  // namespace kiln::device
