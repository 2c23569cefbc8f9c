#include "backends/cpu/processor.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/elements.h"
#include "base/error.h"

namespace kiln::cpu {
namespace {

std::string name_of_target(i64 target) {
  std::string name = target == HWY_AVX3 ? "avx512" : hwy::TargetName(target);
  std::ranges::transform(name, name.begin(), [](char c) { return static_cast<char>(std::tolower(c)); });
  return name;
}

/// Turns off the instruction sets that are better than the one named.
i64 limit_to(std::string_view name) {
  std::vector<std::string> names;
  i64 better = 0;
  for (const i64 target : hwy::SupportedAndGeneratedTargets()) {
    if (names.emplace_back(name_of_target(target)) == name) {
      hwy::DisableTargets(better);
      if (better != 0) dnnl_set_max_cpu_isa(target == HWY_AVX2 ? dnnl_cpu_isa_avx2 : dnnl_cpu_isa_sse41);
      return target;
    }
    better |= target;
  }
  throw Error(fmt::format("KILN_CPU_ISA is '{}', which this processor lacks or kiln does not know", name),
              fmt::format("unset it, or use one of {}", fmt::join(names, ", ")));
}

Processor detect() {
  const char* wanted = std::getenv("KILN_CPU_ISA");
  const i64 target = wanted && *wanted ? limit_to(wanted) : hwy::SupportedAndGeneratedTargets().front();
  const auto has = [isa = dnnl_get_effective_cpu_isa()](dnnl_cpu_isa_t set) { return (isa & set) == set; };
  return {.vectors = name_of_target(target),
          .bf16_products = has(dnnl_cpu_isa_avx512_core_bf16),
          .byte_products = has(dnnl_cpu_isa_avx512_core_vnni) || has(dnnl_cpu_isa_avx2_vnni),
          .amx = has(dnnl_cpu_isa_avx512_core_amx),
          .separate_adders = target == HWY_AVX3 && __builtin_cpu_is("znver5")};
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
