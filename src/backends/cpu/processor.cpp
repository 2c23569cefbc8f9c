#include "backends/cpu/processor.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "backends/cpu/simd/panel_product.h"
#include "base/error.h"

namespace kiln::cpu {
namespace {

std::string name_of_target(i64 target) {
  std::string name = target == HWY_AVX3 ? "avx512" : hwy::TargetName(target);
  std::ranges::transform(name, name.begin(), [](char c) { return static_cast<char>(std::tolower(c)); });
  return name;
}

/// Turns off the instruction sets that are better than the one named.
void limit_to(std::string_view name) {
  std::vector<std::string> names;
  i64 better = 0;
  for (const i64 target : hwy::SupportedAndGeneratedTargets()) {
    if (names.emplace_back(name_of_target(target)) == name) return hwy::DisableTargets(better);
    better |= target;
  }
  throw Error(fmt::format("KILN_CPU_ISA is '{}', which this processor lacks or kiln does not know", name),
              fmt::format("unset it, or use one of {}", fmt::join(names, ", ")));
}

Processor detect() {
  const i64 best = hwy::SupportedAndGeneratedTargets().front();
  if (const char* wanted = std::getenv("KILN_CPU_ISA"); wanted && *wanted) limit_to(wanted);
  const i64 target = simd::target_in_use();
  const bool avx512 = target == HWY_AVX3;
  return {.vectors = name_of_target(target),
          .bf16_products = avx512 && __builtin_cpu_supports("avx512bf16"),
          .byte_products = avx512 ? __builtin_cpu_supports("avx512vnni") != 0
                                  : target == best && __builtin_cpu_supports("avxvnni"),
          .amx = avx512 && __builtin_cpu_supports("amx-bf16"),
          .separate_adders = avx512 && __builtin_cpu_is("znver5")};
}

}  // namespace

const Processor& processor() {
  static const Processor kProcessor = detect();
  return kProcessor;
}

std::string format_as(const Processor& processor) {
  return processor.vectors + (processor.bf16_products ? "+bf16" : "") +
         (processor.byte_products ? "+vnni" : "") + (processor.amx ? "+amx" : "");
}

}  // namespace kiln::cpu
