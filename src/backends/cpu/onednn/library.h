// What kiln asks of oneDNN. It is a module of its own, since opening that library takes longer than loading a
// small engine, and most fp32 engines never use it.
#pragma once

#include <memory>

#include "backends/cpu/processor.h"
#include "kiln/tensor.h"

namespace kiln::cpu {

/// A convolution, or without `strides` a product of two matrices. The input and the sums are dense with their
/// second axis fastest, and the weights row-major. Sums are f32, or i32 for bytes.
struct OnednnProblem {
  DType input_type, weights_type;
  Extents input, weights, sums;  ///< shapes; with groups, those are one more axis in front of the weights'
  Extents strides, dilations, before, after;
};

/// Code for one problem, on the number of threads that was in force when it was made. One thread at a time
/// may run it.
class OnednnProduct {
 public:
  virtual ~OnednnProduct() = default;

  virtual std::size_t packed_bytes() const = 0;
  virtual std::size_t scratch_bytes() const = 0;
  /// Whether one's packed weights serve the other.
  virtual bool packs_like(const OnednnProduct& other) const = 0;
  virtual void pack(void* packed, void* weights) const = 0;
  virtual void run(void* sums, void* input, void* packed, void* scratch) const = 0;
};

/// The module's entry point, kiln_onednn_product. All calls must name the same processor.
using MakeOnednnProduct = void(const Processor& processor, const OnednnProblem& problem,
                               std::shared_ptr<const OnednnProduct>& result);

}  // namespace kiln::cpu
