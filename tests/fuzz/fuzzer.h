// The entry point of a fuzzer, which defines only read_input().
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "kiln/error.h"
#include "kiln/log.h"

namespace kiln::fuzz {

/// It may throw Error. Any other exception, and an InternalError, is a finding.
void read_input(std::string_view bytes);

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it is not true that %s\n", what);
  std::abort();
}

}  // namespace kiln::fuzz

extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::set_log_level(kiln::LogLevel::Off);
  try {
    kiln::fuzz::read_input({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::InternalError&) {
    throw;
  } catch (const kiln::Error&) {  // a refusal, which is what bad input should get
  }
  return 0;
}
