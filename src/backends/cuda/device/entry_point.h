#pragma once

#include <dlfcn.h>

#include "base/error.h"

// CUDA's headers rename many functions by macros, so the name is expanded before it is quoted.
#define KILN_QUOTE(name) #name
#define KILN_SYMBOL_NAME(name) KILN_QUOTE(name)

/// A member that holds the function of that name in `library`, an earlier member.
#define KILN_ENTRY_POINT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(KILN_SYMBOL_NAME(name)))

namespace kiln::cuda {

/// A shared library that stays loaded.
struct Library {
  void* handle;
  const char* name;
  const char* remedy;  ///< for one that is too old

  void* find(const char* symbol) const {
    void* address = dlsym(handle, symbol);
    if (!address) throw Error(fmt::format("{} is too old: it lacks {}", name, symbol), remedy);
    return address;
  }
};

/// Looks beside kiln, in NVIDIA's Python wheel with that folder name, where the loader does, and in a
/// toolkit. Null if it is in none of them.
void* open_nvidia_library(const char* file, const char* wheel);

}  // namespace kiln::cuda
