// Shared memory by 32-bit address, in the layouts that tensor cores read.
#pragma once

#include "backends/cuda/kernels/swizzle.cuh"
#include "backends/cuda/kernels/vector.cuh"

namespace kiln::device {

/// The same in all lanes, and known to the compiler to be.
KILN_INLINE int warp_index() { return __shfl_sync(kAllLanes, int(threadIdx.x) / kWarpSize, 0); }

/// The start of the block's dynamic shared memory. Swizzled tiles need its alignment.
KILN_INLINE u32 dynamic_shared_address() {
  extern __shared__ __align__(1024) u8 tile_memory[];
  return u32(__cvta_generic_to_shared(tile_memory));
}

template <class T>
KILN_INLINE T load_shared(u32 address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

template <class T>
KILN_INLINE void store_shared(u32 address, const T& value) {
  *static_cast<T*>(__cvta_shared_to_generic(address)) = value;
}

/// Reads four 8x8 matrices of 16-bit elements. Lane i names row i % 8 of matrix i / 8.
KILN_INLINE void load_matrices(u32 (&matrices)[4], u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

/// Writes four such matrices, each transposed. sm_90 and later.
KILN_INLINE void store_matrices_transposed(u32 row_address, const u32 (&matrices)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
               "r"(matrices[0]), "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])
               : "memory");
}

/// Writes two.
KILN_INLINE void store_matrices_transposed(u32 row_address, const u32 (&matrices)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row_address),
               "r"(matrices[0]), "r"(matrices[1])
               : "memory");
}

/// One of a block's 16 hardware barriers, for some of its warps. Number 0 is __syncthreads().
struct NamedBarrier {
  int number, threads;

  KILN_INLINE void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory"); }
  KILN_INLINE void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
  }
};

}  // namespace kiln::device
