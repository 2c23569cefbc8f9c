// TensorRT 10's runtime, engine, context, inspector and refitter, over kiln's. Objects may be deleted in any
// order, but the logger must outlive them.
#pragma once

#include "nvinfer/inspector.h"
#include "nvinfer/refitter.h"

namespace nvinfer1 {

enum class SeekPosition : std::int32_t { kSET, kCUR, kEND };

class IStreamReader {
 public:
  virtual ~IStreamReader() = default;
  virtual std::int64_t read(void* destination, std::int64_t size) = 0;
};

/// It is read from start to end, into host memory.
class IStreamReaderV2 {
 public:
  virtual ~IStreamReaderV2() = default;
  virtual std::int64_t read(void* destination, std::int64_t size, cudaStream_t stream) noexcept = 0;
  virtual bool seek(std::int64_t offset, SeekPosition where) noexcept = 0;
};

class IRuntime : public detail::Logged {
 public:
  using Logged::Logged;

  std::int32_t getNbDLACores() const noexcept { return 0; }
  std::int32_t getDLACore() const noexcept { return -1; }
  void setDLACore(std::int32_t core) const noexcept {
    if (core >= 0) report("kiln does not run on DLA");
  }
  std::int32_t getMaxThreads() const noexcept { return threads_; }
  bool setMaxThreads(std::int32_t count) noexcept { return set_thread_count(threads_, count); }
  /// It only permits, and kiln's engines never hold host code.
  void setEngineHostCodeAllowed(bool allowed) noexcept { allows_host_code_ = allowed; }
  bool getEngineHostCodeAllowed() const noexcept { return allows_host_code_; }

  ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size) noexcept {
    return attempt<ICudaEngine*>(nullptr, [&] {
      detail::require(blob != nullptr, "the serialised engine is null");
      kiln::DeviceConfig config;
      config.device = device();
      const detail::LibraryLog log(*getLogger());
      return new ICudaEngine(*this, kiln::load_bytes({static_cast<const char*>(blob), size}, config));
    });
  }
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept {
    return from_pieces([&](void* to, std::int64_t size) { return reader.read(to, size); });
  }
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept {
    return from_pieces([&](void* to, std::int64_t size) { return reader.read(to, size, nullptr); });
  }

 private:
  template <class Read>
  ICudaEngine* from_pieces(const Read& read) noexcept {
    return attempt<ICudaEngine*>(nullptr, [&] {
      std::string plan, piece(1 << 20, 0);
      for (std::int64_t size = 0; (size = read(piece.data(), std::ssize(piece))) > 0;)
        plan.append(piece, 0, size);
      return deserializeCudaEngine(plan.data(), plan.size());
    });
  }

  std::int32_t threads_ = 1;
  bool allows_host_code_ = false;
};

inline IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime(logger); }

}  // namespace nvinfer1
