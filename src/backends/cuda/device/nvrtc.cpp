#include "backends/cuda/device/nvrtc.h"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "backends/cuda/codegen/embedded_headers.h"
#include "backends/cuda/device/driver.h"
#include "base/cancellation.h"
#include "base/log.h"

namespace kiln::cuda {
namespace {

constexpr const char* kRemedy =
    "install NVRTC with `pip install nvidia-cuda-nvrtc`, conda's cuda-nvrtc or a CUDA toolkit, and set "
    "CUDA_HOME if it is in an unusual place";
constexpr const char* kRemedyForOldDriver =
    "this driver needs NVRTC 12.6 to 12.9: `pip install nvidia-cuda-nvrtc-cu12`, or a CUDA 12 toolkit";

// Generated code has unused variables.
constexpr std::array kOptions = {"-std=c++20", "-default-device", "-minimal", "-diag-suppress=177,550"};

using Version = std::pair<int, int>;
constexpr Version kLeastVersion{12, 6};  // 12.4 lacks the "C" operands of inline PTX
constexpr Version kFirstWithCache{12, 9};

/// Such a driver loads nothing that NVRTC 13 has compiled.
bool driver_is_cuda_12() { return driver_version() / 1000 == 12; }

template <class Function>
std::filesystem::path file_of(Function* function) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(function), &library);
  return library.dli_fname;
}

Library find_nvrtc() {
  if (const char* file = std::getenv(kNvrtcVariable); file && *file != 0) {
    void* handle = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (!handle) fail("cannot load the NVRTC that {} names: {}", kNvrtcVariable, dlerror());
    return {handle, "NVRTC", kRemedy};
  }
  const char* remedy = driver_is_cuda_12() ? kRemedyForOldDriver : kRemedy;
  void* handle = driver_is_cuda_12() ? nullptr : open_nvidia_library("libnvrtc.so.13", "cu13");
  if (!handle) handle = open_nvidia_library("libnvrtc.so.12", "cuda_nvrtc");
  if (!handle) throw Error("kernels must be compiled for this GPU, but no NVRTC was found for it", remedy);
  return {handle, "NVRTC", remedy};
}

struct Nvrtc {
  Nvrtc() {
    auto& [major, minor] = version;
    nvrtcVersion(&major, &minor);
    std::filesystem::path file = file_of(nvrtcVersion);
    if (version < kLeastVersion) {
      throw Error(fmt::format("{} is NVRTC {}.{}, and kiln needs 12.6", file.string(), major, minor),
                  library.remedy);
    }
    // NVRTC opens its second half by name alone, which fails outside the loader's path unless it is loaded.
    file.replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  Library library = find_nvrtc();
  Version version;
  KILN_ENTRY_POINT(nvrtcAddNameExpression);
  KILN_ENTRY_POINT(nvrtcCompileProgram);
  KILN_ENTRY_POINT(nvrtcCreateProgram);
  KILN_ENTRY_POINT(nvrtcDestroyProgram);
  KILN_ENTRY_POINT(nvrtcGetCUBIN);
  KILN_ENTRY_POINT(nvrtcGetCUBINSize);
  KILN_ENTRY_POINT(nvrtcGetErrorString);
  KILN_ENTRY_POINT(nvrtcGetLoweredName);
  KILN_ENTRY_POINT(nvrtcGetPTX);
  KILN_ENTRY_POINT(nvrtcGetPTXSize);
  KILN_ENTRY_POINT(nvrtcGetProgramLog);
  KILN_ENTRY_POINT(nvrtcGetProgramLogSize);
  KILN_ENTRY_POINT(nvrtcVersion);
  // Null in NVRTC 12.6, where a cancelled build waits for the kernel that is being compiled.
  decltype(&::nvrtcSetFlowCallback) nvrtcSetFlowCallback =
      reinterpret_cast<decltype(&::nvrtcSetFlowCallback)>(dlsym(library.handle, "nvrtcSetFlowCallback"));
};

const Nvrtc& nvrtc() {
  static const Nvrtc kNvrtc;
  return kNvrtc;
}

void check(nvrtcResult result) {
  require(result == NVRTC_SUCCESS, "NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

int answer_nvrtc(void* query, void* /*reserved*/) {
  return (*static_cast<const CancellationQuery*>(query))() ? 1 : 0;
}

template <class GetSize, class GetBytes>
std::string read_output(nvrtcProgram program, GetSize get_size, GetBytes get_bytes) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, 0);
  check(get_bytes(program, bytes.data()));
  return bytes;
}

std::string read_text(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size,
                      decltype(&nvrtcGetPTX) get_text) {
  std::string text = read_output(program, get_size, get_text);
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

}  // namespace

std::string Unit::settings() const {
  return fmt::format("{} {}{}", architecture, fmt::join(kOptions, " "), driver_is_cuda_12() ? " cuda12" : "");
}

std::string nvrtc_path() { return file_of(nvrtc().nvrtcGetCUBIN); }

Binary Binary::of(const std::string& compiled) {
  return {compiled.c_str(), std::string_view(compiled).substr(compiled.find('\0') + 1)};
}

std::string compile(const Unit& unit) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, unit.text.c_str(), "generated.cu", static_cast<int>(names.size()),
                               texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program,
                                                                               api.nvrtcDestroyProgram);
  check(api.nvrtcAddNameExpression(program, unit.kernel.c_str()));
  if (const CancellationQuery* query = cancellation_query(); query && api.nvrtcSetFlowCallback)
    check(api.nvrtcSetFlowCallback(program, answer_nvrtc, const_cast<CancellationQuery*>(query)));

  const std::string architecture = "-arch=" + unit.architecture;
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(architecture.c_str());
  // NVRTC's own cache would start the driver, and only repeat kiln's.
  if (api.version >= kFirstWithCache) options.push_back("-no-cache");
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  stop_if_cancelled();
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    throw Error(
        fmt::format("NVRTC {}.{} does not know {}", api.version.first, api.version.second, unit.architecture),
        "install a newer one, with `pip install --upgrade nvidia-cuda-nvrtc` or nvidia-cuda-nvrtc-cu12");
  }
  const std::string messages = read_text(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  ensure(result == NVRTC_SUCCESS, "{} does not compile for {} ({}):\n{}", unit.kernel, unit.architecture,
         api.nvrtcGetErrorString(result), messages);
  if (!messages.empty()) log(LogLevel::Debug, "compiling {}:\n{}", unit.kernel, messages);

  const char* symbol = nullptr;
  check(api.nvrtcGetLoweredName(program, unit.kernel.c_str(), &symbol));
  return std::string(symbol) + '\0' +
         (unit.is_ptx() ? read_text(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                        : read_output(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN));
}

}  // namespace kiln::cuda
