#pragma once

#include "backends/cuda/launch.h"
#include "backends/cuda/target.h"
#include "compiler/backend.h"

namespace kiln::cuda {

/// The translation unit that instantiates a call's kernel. Its key covers only the headers that it includes.
/// If the KILN_DUMP variable names a folder, compiling leaves the text and the binary there.
CodeSource source_of(const KernelCall& call, const Target& target, bool checks_overflow = true);

}  // namespace kiln::cuda
