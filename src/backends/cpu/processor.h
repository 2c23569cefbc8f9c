#pragma once

#include <string>

namespace kiln::cpu {

/// The instructions in use: the best that the processor has, or those that KILN_CPU_ISA names. The choice
/// holds for the whole process, since packed weights depend on it.
struct Processor {
  std::string vectors;  ///< "avx512", "avx2" and so on
  bool bf16_products = false;
  /// Without these, oneDNN's sums of byte products saturate.
  bool byte_products = false;
  bool amx = false;
  /// Whole vectors are added at full speed while others are multiplied, as on Zen 5 with AVX-512.
  bool separate_adders = false;
};

const Processor& processor();

/// As in "avx512+bf16+vnni".
std::string format_as(const Processor& processor);

}  // namespace kiln::cpu
