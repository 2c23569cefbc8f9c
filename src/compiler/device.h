// Opening a back end by the name that users give it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "compiler/backend.h"

namespace kiln::compiler {

using BackendPtr = std::shared_ptr<const Backend>;
using Knobs = std::map<std::string, std::string>;

/// `device` is "cpu", "cuda", "cuda:N" or "auto", which takes a GPU if there is one and else the CPU. Equal
/// requests share one back end.
BackendPtr open_backend(const std::string& device, const Knobs& knobs = {});

/// A back end that only compiles, for a GPU that need not be there: "sm_89", "89" or "8.9".
BackendPtr open_offline_backend(const std::string& architecture, const Knobs& knobs = {});

}  // namespace kiln::compiler
