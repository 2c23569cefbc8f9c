// TensorRT 10's basic types, for the headers beside this one. docs/tensorrt.md lists the differences.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "NvInferVersion.h"
#include "kiln/cuda_interop.h"
#include "kiln/kiln.h"

// Programs count on TensorRT's headers for this one.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif

// As CUDA's own headers declare them.
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

inline std::int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline std::int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline std::int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline std::int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline std::int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }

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
enum class EngineCapability : std::int32_t { kSTANDARD, kSAFETY, kDLA_STANDALONE };
enum class HardwareCompatibilityLevel : std::int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
enum class TacticSource : std::int32_t {
  kCUBLAS,
  kCUBLAS_LT,
  kCUDNN,
  kEDGE_MASK_CONVOLUTIONS,
  kJIT_CONVOLUTIONS
};
enum class ErrorCode : std::int32_t {
  kSUCCESS,
  kUNSPECIFIED_ERROR,
  kINTERNAL_ERROR,
  kINVALID_ARGUMENT,
  kINVALID_CONFIG,
  kFAILED_ALLOCATION,
  kFAILED_INITIALIZATION,
  kFAILED_EXECUTION,
  kFAILED_COMPUTATION,
  kINVALID_STATE,
  kUNSUPPORTED_STATE
};
using TacticSources = std::uint32_t;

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

/// Takes the errors instead of the logger. It must outlive the objects that have it: nothing is counted.
class IErrorRecorder {
 public:
  using ErrorDesc = const char*;
  using RefCount = std::int32_t;
  virtual ~IErrorRecorder() = default;
  virtual std::int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(std::int32_t index) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(std::int32_t index) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) noexcept = 0;
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
};

/// The memory is not copied until it is used.
struct Weights {
  DataType type;
  const void* values;
  std::int64_t count;
};

class IHostMemory {
 public:
  explicit IHostMemory(kiln::Tensor bytes) : bytes_(std::move(bytes)) {}
  explicit IHostMemory(const std::shared_ptr<std::string>& text)
      : bytes_(kiln::DType::U8, {std::ssize(*text)}, {text, text->data()}) {}
  void* data() const noexcept { return bytes_.data(); }
  std::size_t size() const noexcept { return bytes_.bytes(); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  kiln::Tensor bytes_;
};

namespace detail {

inline constexpr Dims kInvalidDims{-1, {}};
/// Of the keys in an engine's metadata that hold what only TensorRT's interface knows.
inline constexpr const char* kRecordPrefix = "tensorrt.";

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

template <class Range>
auto& selected(Range& range, OptProfileSelector selector) {
  return *std::array{&range.min, &range.opt, &range.max}.at(static_cast<std::size_t>(selector));
}

template <class Flag>
constexpr std::uint32_t mask_of(Flag flag) {
  return 1U << static_cast<int>(flag);
}

/// A mask, with the accessors that TensorRT gives each.
template <class Flag>
class Flags {
 public:
  explicit Flags(std::uint32_t flags = 0) : flags_(flags) {}
  std::uint32_t getFlags() const noexcept { return flags_; }
  bool getFlag(Flag flag) const noexcept { return (flags_ & mask_of(flag)) != 0; }
  bool setFlags(std::uint32_t flags) noexcept {
    flags_ = flags;
    return true;
  }
  bool setFlag(Flag flag) noexcept { return setFlags(flags_ | mask_of(flag)); }
  bool clearFlag(Flag flag) noexcept { return setFlags(flags_ & ~mask_of(flag)); }

 private:
  std::uint32_t flags_;
};

/// Gives a logger what the library says while this lives. Of several at once, the newest gets it.
class LibraryLog {
 public:
  explicit LibraryLog(ILogger& logger) {
    const std::scoped_lock lock(mutex_);
    place_ = loggers_.insert(loggers_.end(), &logger);
    install();
  }
  ~LibraryLog() {
    const std::scoped_lock lock(mutex_);
    loggers_.erase(place_);
    install();
  }
  LibraryLog(const LibraryLog&) = delete;
  LibraryLog& operator=(const LibraryLog&) = delete;

 private:
  static void install() {
    if (loggers_.empty()) return kiln::set_log_sink({});
    kiln::set_log_sink([logger = loggers_.back()](kiln::LogLevel level, std::string_view message) {
      using enum ILogger::Severity;
      constexpr std::array kSeverities{kVERBOSE, kINFO, kWARNING, kERROR};
      logger->log(kSeverities.at(static_cast<std::size_t>(level)), std::string(message).c_str());
    });
  }

  static inline std::mutex mutex_;
  static inline std::list<ILogger*> loggers_;
  std::list<ILogger*>::iterator place_;
};

/// Nothing throws through TensorRT's interface: a failure goes to the logger, and a value says so.
/// An object starts with the logger and the error recorder of the one that made it.
class Logged {
 public:
  explicit Logged(ILogger& logger) : logger_(&logger) {}
  ILogger* getLogger() const noexcept { return logger_; }
  IErrorRecorder* getErrorRecorder() const noexcept { return recorder_; }
  void setErrorRecorder(IErrorRecorder* recorder) noexcept { recorder_ = recorder; }

 protected:
  template <class Result, class Work>
  Result attempt(Result failure, const Work& work) const noexcept {
    try {
      return work();
    } catch (const std::exception& error) {
      report(error.what());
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

  void report(const char* error) const noexcept {
    if (recorder_ == nullptr) return logger_->log(ILogger::Severity::kERROR, error);
    recorder_->reportError(ErrorCode::kUNSPECIFIED_ERROR, error);
  }

  /// Always true, since the setting is accepted.
  bool hint(const std::string& what, const std::string& why) const noexcept {
    logger_->log(ILogger::Severity::kWARNING, (what + " has no effect in kiln: " + why).c_str());
    return true;
  }

  bool set_thread_count(std::int32_t& setting, std::int32_t count) const noexcept {
    return succeeds([&] {
      require(count >= 1, "the number of threads must be at least 1");
      if (count != setting) hint("the number of threads", "it uses every core");
      setting = count;
    });
  }

  /// The thread's current GPU. Only a machine with no GPU at all gets the CPU. A GPU that cannot be used
  /// throws, with the remedy.
  std::string device() const {
    try {
      return kiln::Device("cuda:" + std::to_string(kiln::current_gpu())).name();
    } catch (const kiln::NoDevice&) {
      logger_->log(ILogger::Severity::kWARNING,
                   "there is no GPU: running on the CPU, with pointers taken as host memory");
      return "cpu";
    }
  }

 private:
  ILogger* logger_;
  IErrorRecorder* recorder_ = nullptr;
};

}  // namespace detail
}  // namespace nvinfer1
