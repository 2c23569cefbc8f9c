// Opening a back end by the name that users give it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "compiler/backend.h"

namespace kiln::compiler {

using BackendPtr = std::shared_ptr<const Backend>;
using Knobs = std::map<std::string, std::string>;

/// `device` is "cpu", "cuda", "cuda:N" or "auto", which takes a GPU if there is one and else the CPU. Equal
/// requests share one back end.
BackendPtr open_backend(std::string_view device, const Knobs& knobs = {});

/// One that shares no memory with any other, so that its weights can be overwritten.
BackendPtr open_private_backend(std::string_view device, const Knobs& knobs = {});

/// The back end that `device` stands for: "cpu" or "cuda".
std::string backend_name(std::string_view device);

/// A back end that only compiles, for a GPU that need not be there: "sm_89", "89" or "8.9".
BackendPtr open_offline_backend(std::string architecture, const Knobs& knobs = {});

}  // namespace kiln::compiler
