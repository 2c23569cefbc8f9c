#pragma once

#include <filesystem>
#include <string_view>

namespace kiln {

/// The folder of the core library and the modules.
const std::filesystem::path& module_folder();

/// The address of `symbol` in the module libkiln_<name>.so, which lies beside the core library and stays
/// loaded.
void* module_symbol(std::string_view name, const char* symbol);

}  // namespace kiln
