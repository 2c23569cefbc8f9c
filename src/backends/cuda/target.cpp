#include "backends/cuda/target.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace kiln::cuda {
namespace {

constexpr i64 kKiB = 1024;
constexpr i64 kMiB = kKiB * kKiB;

// T4, A100, RTX 3090, RTX 4090, H100, B200 and RTX 5090. The rates only rank candidates.
constexpr Target kTypicalCards[] = {
    {75, false, 40, 1024, 64 * kKiB, 64 * kKiB, 4 * kMiB, 45e12, 7e12, 0.28e12},
    {80, false, 108, 2048, 163 * kKiB, 164 * kKiB, 40 * kMiB, 260e12, 19e12, 1.4e12},
    {86, false, 82, 1536, 99 * kKiB, 100 * kKiB, 6 * kMiB, 70e12, 32e12, 0.85e12},
    {89, false, 128, 1536, 99 * kKiB, 100 * kKiB, 72 * kMiB, 165e12, 75e12, 0.92e12},
    {90, false, 132, 2048, 227 * kKiB, 228 * kKiB, 50 * kMiB, 700e12, 60e12, 3.0e12},
    {100, false, 148, 2048, 227 * kKiB, 228 * kKiB, 126 * kMiB, 1500e12, 72e12, 7.0e12},
    {120, false, 170, 1536, 99 * kKiB, 100 * kKiB, 96 * kMiB, 210e12, 95e12, 1.6e12},
};

}  // namespace

Target Target::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Target& card : kTypicalCards) {
    names.push_back(card.compiler_name());
    const std::string number = fmt::to_string(card.architecture);
    if (name == names.back() || name == number || name == "sm_" + number) return card;
  }
  throw Error(fmt::format("'{}' is not a GPU architecture that kiln compiles for", name),
              fmt::format("choose one of {}", fmt::join(names, ", ")));
}

Target Target::nearest(int architecture) {
  const Target* newer = std::ranges::upper_bound(kTypicalCards, architecture, {}, &Target::architecture);
  if (newer == kTypicalCards) {
    throw Error(fmt::format("the GPU is of architecture sm_{}, and kiln needs sm_75 or newer", architecture),
                "run on the CPU with --device cpu");
  }
  return newer[-1];
}

std::string Target::compiler_name() const {
  return fmt::format("{}_{}{}", as_ptx ? "compute" : "sm", architecture, has_wgmma() ? "a" : "");
}

}  // namespace kiln::cuda
