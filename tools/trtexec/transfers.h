// The copies of a timed run on a GPU, from and to page-locked memory as a tuned application's are.
#pragma once

#include "frames/gpu.h"
#include "kiln/context.h"

namespace kiln::trtexec {

class Transfers {
 public:
  /// For a context that has run on these inputs. It moves to a stream that this object owns.
  Transfers(Context& context, const Inputs& inputs);

  /// Both wait until the copies are complete.
  void upload(Context& context) const;
  void download(Context& context);

 private:
  Tensor pinned(DType dtype, const Extents& shape) const;

  frames::GpuStream stream_;
  Inputs inputs_;
  std::map<std::string, Tensor> outputs_;
};

}  // namespace kiln::trtexec
