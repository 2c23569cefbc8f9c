#include "runtime/nvtx_range.h"

#include <nvtx3/nvToolsExt.h>

namespace kiln::runtime {

NvtxRange::NvtxRange(const std::string& name) { nvtxRangePushA(name.empty() ? "kiln" : name.c_str()); }
NvtxRange::~NvtxRange() { nvtxRangePop(); }

}  // namespace kiln::runtime
