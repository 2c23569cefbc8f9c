// TensorRT 10's basic types, for the headers beside this one. docs/tensorrt.md lists the differences.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "kiln/kiln.h"

#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_VERSION (NV_TENSORRT_MAJOR * 10000 + NV_TENSORRT_MINOR * 100 + NV_TENSORRT_PATCH)

// As CUDA's own headers declare it.
using cudaStream_t = struct CUstream_st*;

inline std::int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : std::int32_t {
  kFLOAT,
  kHALF,
  kINT8,
  kINT32,
  kBOOL,
  kUINT8,
  kFP8,
  kBF16,
  kINT64,
  kINT4,
  kFP4,
  kE8M0
};
enum class TensorFormat : std::int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC
};
enum class TensorIOMode : std::int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : std::int32_t { kDEVICE, kHOST };
enum class OptProfileSelector : std::int32_t { kMIN, kOPT, kMAX };
enum class ProfilingVerbosity : std::int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED };

/// A rank of -1 is the answer to a query that failed.
struct Dims {
  static constexpr std::int32_t MAX_DIMS = 8;
  std::int32_t nbDims;
  std::int64_t d[MAX_DIMS];
};
using Dims64 = Dims;

struct Dims2 : Dims {
  Dims2(std::int64_t a = 0, std::int64_t b = 0) : Dims{2, {a, b}} {}
};
struct Dims3 : Dims {
  Dims3(std::int64_t a = 0, std::int64_t b = 0, std::int64_t c = 0) : Dims{3, {a, b, c}} {}
};
struct Dims4 : Dims {
  Dims4(std::int64_t a = 0, std::int64_t b = 0, std::int64_t c = 0, std::int64_t e = 0)
      : Dims{4, {a, b, c, e}} {}
};

class ILogger {
 public:
  enum class Severity : std::int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual ~ILogger() = default;
  virtual void log(Severity severity, const AsciiChar* message) noexcept = 0;
};

class IHostMemory {
 public:
  explicit IHostMemory(kiln::Tensor bytes) : bytes_(std::move(bytes)) {}
  void* data() const noexcept { return bytes_.data(); }
  std::size_t size() const noexcept { return bytes_.bytes(); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  kiln::Tensor bytes_;
};

namespace detail {

inline constexpr Dims kInvalidDims{-1, {}};

// In the order of DataType and of TensorFormat.
inline constexpr std::array kTypes{kiln::DType::F32,    kiln::DType::F16,    kiln::DType::I8,
                                   kiln::DType::I32,    kiln::DType::Bool,   kiln::DType::U8,
                                   kiln::DType::F8E4M3, kiln::DType::BF16,   kiln::DType::I64,
                                   kiln::DType::I4,     kiln::DType::F4E2M1, kiln::DType::F8E8M0};
inline constexpr std::array<std::string_view, 13> kFormats{
    "linear", "chw2", "hwc8", "chw4", "chw16", "chw32", "dhwc8", "cdhw32", "hwc", "", "", "hwc16", "dhwc"};

inline void require(bool condition, const std::string& cause) {
  if (!condition) throw kiln::Error(cause);
}

inline std::string text_of(const char* text) {
  require(text != nullptr, "a name is null");
  return text;
}

inline DataType type_of(kiln::DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype);
  require(found != kTypes.end(), "TensorRT has no type for " + std::string(kiln::name_of(dtype)));
  return static_cast<DataType>(found - kTypes.begin());
}

inline Dims dims_of(const kiln::Extents& shape) {
  require(shape.size() <= Dims::MAX_DIMS, "shape " + kiln::shape_text(shape) + " has too many axes for Dims");
  Dims dims{static_cast<std::int32_t>(shape.size()), {}};
  std::ranges::copy(shape, dims.d);
  return dims;
}

inline kiln::Extents extents_of(const Dims& dims) {
  require(dims.nbDims >= 0 && dims.nbDims <= Dims::MAX_DIMS, "the dimensions are invalid");
  return {dims.d, dims.d + dims.nbDims};
}

/// Nothing throws through TensorRT's interface: a failure goes to the logger, and a value says so.
class Logged {
 protected:
  explicit Logged(ILogger& logger) : logger_(&logger) {}

  template <class Result, class Work>
  Result attempt(Result failure, const Work& work) const noexcept {
    try {
      return work();
    } catch (const std::exception& error) {
      logger_->log(ILogger::Severity::kERROR, error.what());
      return failure;
    }
  }

  template <class Work>
  bool succeeds(const Work& work) const noexcept {
    return attempt(false, [&] {
      work();
      return true;
    });
  }

  void hint(const std::string& what) const noexcept {
    logger_->log(ILogger::Severity::kWARNING, (what + " has no effect in kiln").c_str());
  }

  /// Only a machine with no GPU at all gets the CPU. A GPU that cannot be used throws, with the remedy.
  std::string device() const {
    try {
      return kiln::Device("cuda").name();
    } catch (const kiln::NoDevice&) {
      logger_->log(ILogger::Severity::kWARNING,
                   "there is no GPU: running on the CPU, with pointers taken as host memory");
      return "cpu";
    }
  }

  ILogger* logger_;
};

}  // namespace detail
}  // namespace nvinfer1
