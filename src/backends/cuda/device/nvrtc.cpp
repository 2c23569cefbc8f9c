#include "backends/cuda/device/nvrtc.h"

#include <nvrtc.h>

#include <filesystem>
#include <memory>

#include "backends/cuda/codegen/embedded_headers.h"
#include "backends/cuda/device/entry_point.h"
#include "base/cancellation.h"
#include "base/log.h"

namespace kiln::cuda {
namespace {

constexpr const char* kFileName = "libnvrtc.so.13";
constexpr const char* kRemedy =
    "install NVRTC 13 with `pip install nvidia-cuda-nvrtc`, conda's cuda-nvrtc or a CUDA 13 toolkit, and set "
    "CUDA_HOME if it is in an unusual place";

template <class Function>
std::filesystem::path file_of(Function* function) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(function), &library);
  return library.dli_fname;
}

Library open_nvrtc() {
  void* handle = open_nvidia_library(kFileName, "cu13");
  if (!handle)
    throw Error(fmt::format("kernels must be compiled for this GPU, but {} was not found", kFileName),
                kRemedy);
  const Library library{handle, "NVRTC", kRemedy};
  // NVRTC opens its second half by name alone, which fails outside the loader's path unless it is loaded.
  KILN_ENTRY_POINT(nvrtcVersion);
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  dlopen(
      file_of(nvrtcVersion).replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(),
      RTLD_NOW | RTLD_LOCAL);
  return library;
}

struct Nvrtc {
  Library library = open_nvrtc();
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
  KILN_ENTRY_POINT(nvrtcSetFlowCallback);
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

std::vector<std::string> Unit::options() const {
  // NVRTC's own cache would start the driver, and only repeat kiln's. Generated code has unused variables.
  return {"-arch=" + architecture, "-std=c++20", "-default-device", "-minimal", "-no-cache",
          "-diag-suppress=177,550"};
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
  if (const CancellationQuery* query = cancellation_query())
    check(api.nvrtcSetFlowCallback(program, answer_nvrtc, const_cast<CancellationQuery*>(query)));

  const std::vector<std::string> options = unit.options();
  std::vector<const char*> option_texts;
  for (const std::string& option : options) option_texts.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), option_texts.data());
  stop_if_cancelled();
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
