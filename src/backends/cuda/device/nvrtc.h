// NVIDIA's run-time compiler. It is opened when the first kernel has to be compiled.
#pragma once

#include <string>
#include <string_view>

namespace kiln::cuda {

/// A translation unit, which may include the embedded headers.
struct Unit {
  std::string text;
  std::string kernel;        ///< the instance to compile, as C++ names it
  std::string architecture;  ///< Target::compiler_name()

  bool is_ptx() const { return architecture.starts_with("compute"); }
  /// What decides the binary, besides the text.
  std::string settings() const;
};

/// The parts of what compile() gives.
struct Binary {
  const char* symbol;
  std::string_view image;  ///< a cubin or PTX, with a zero byte after it

  static Binary of(const std::string& compiled);
};

/// The environment variable that names the NVRTC to use, in place of a search.
inline constexpr const char* kNvrtcVariable = "KILN_NVRTC";

/// The file that NVRTC is loaded from. Throws an Error with the remedy if there is none.
std::string nvrtc_path();

/// Thread-safe.
std::string compile(const Unit& unit);

}  // namespace kiln::cuda
