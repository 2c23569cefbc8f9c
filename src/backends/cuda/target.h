#pragma once

#include <string>
#include <string_view>

#include "base/elements.h"

namespace kiln::cuda {

/// The GPU that tactics propose for: a real one, or a typical card of an architecture.
struct Target {
  /// The compute capability whose instructions kernels may use, as in 89 for sm_89.
  int architecture = 0;
  /// Kernels stay PTX, which the driver translates for a newer device.
  bool as_ptx = false;
  int sm_count = 0;
  int threads_per_sm = 0;
  i64 shared_bytes_per_block = 0;
  i64 shared_bytes_per_sm = 0;
  i64 l2_bytes = 0;
  /// Sustained rates: tensor cores on 16-bit floats, f32 multiply-adds, and device memory.
  double narrow_flops = 0, f32_flops = 0, bytes_per_second = 0;
  /// Lets mma.sync add f16 products in f16, which consumer cards do twice as fast.
  bool half_sums = false;
  /// Whether these libraries compete, if they are installed.
  bool uses_cudnn = false, uses_cublas = false;
  bool has_cooperative_launch = true;

  /// A typical card for a name such as "sm_89". Throws an Error that lists the names.
  static Target named(std::string_view name);
  /// The typical card of the newest known architecture that `architecture` includes.
  static Target nearest(int architecture);

  /// cp.async, and mma.sync on bf16 and TF32, with k = 16, and on sparse operands.
  bool has_async_copy() const { return architecture >= 80; }
  /// Tensor cores for 8-bit floats.
  bool has_fp8() const { return architecture >= 89; }
  bool has_tma() const { return architecture >= 90; }
  bool has_clusters() const { return architecture >= 90; }
  bool has_dependent_launch() const { return architecture >= 90; }
  bool has_wgmma() const { return architecture == 90; }

  /// As NVRTC spells it: "sm_90a", or "compute_89" for PTX.
  std::string compiler_name() const;
};

}  // namespace kiln::cuda
