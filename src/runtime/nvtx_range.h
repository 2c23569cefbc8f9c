#pragma once

#include <string>

namespace kiln::runtime {

/// While it lives, profilers such as Nsight Systems show a range of that name. Without one it costs a branch.
class NvtxRange {
 public:
  explicit NvtxRange(const std::string& name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace kiln::runtime
