#include "runtime/nvtx_range.h"

#include <nvtx3/nvToolsExt.h>

namespace kiln::runtime {

NvtxRange::NvtxRange(const std::string& name) {
  // Left to its first use, NVTX would fill in its table of functions while other threads read it.
  [[maybe_unused]] static const bool kStarted = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(name.empty() ? "kiln" : name.c_str());
}
NvtxRange::~NvtxRange() { nvtxRangePop(); }

}  // namespace kiln::runtime
