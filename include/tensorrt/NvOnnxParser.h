// TensorRT 10's ONNX parser and its refitter, over kiln's.
#pragma once

#include "NvInfer.h"
#include "kiln/suggest.h"

namespace nvonnxparser {

enum class ErrorCode : std::int32_t {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kREFIT_FAILED = 14
};
enum class OnnxParserFlag : std::int32_t { kNATIVE_INSTANCENORM = 0, kENABLE_PLUGIN_OVERRIDE = 3 };
using OnnxParserFlags = std::uint32_t;

/// Of the whole model: its description names the nodes at fault. It has no place in kiln's source.
class IParserError {
 public:
  IParserError(ErrorCode code, std::string description) : code_(code), description_(std::move(description)) {}
  ErrorCode code() const noexcept { return code_; }
  const char* desc() const noexcept { return description_.c_str(); }
  int node() const noexcept { return -1; }
  const char* nodeName() const noexcept { return ""; }
  const char* nodeOperator() const noexcept { return ""; }
  const char* file() const noexcept { return ""; }
  int line() const noexcept { return -1; }
  const char* func() const noexcept { return ""; }

 private:
  ErrorCode code_;
  std::string description_;
};

namespace detail {

using namespace nvinfer1::detail;

/// What the parser and its refitter share: reading a model, and the errors.
class ModelReader : public Logged {
 public:
  using Logged::Logged;

  std::int32_t getNbErrors() const noexcept { return static_cast<std::int32_t>(errors_.size()); }
  const IParserError* getError(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

  /// `path` is the model's, and locates its external weights.
  bool loadModelProto(const void* bytes, std::size_t size, const char* path = nullptr) noexcept {
    return load([&] {
      require(bytes != nullptr, "the model is null");
      const std::filesystem::path file = path == nullptr ? "" : path;
      return kiln::Network::from_onnx_bytes({static_cast<const char*>(bytes), size}, file.parent_path());
    });
  }

 protected:
  bool load_file(const char* path) noexcept {
    return load([&] { return kiln::Network::from_onnx(text_of(path)); });
  }

  kiln::Network& loaded() {
    if (!model_) throw kiln::Error("no model is loaded", "call loadModelProto first");
    return *model_;
  }

  template <class Work>
  bool recording_errors(ErrorCode code, const Work& work) noexcept {
    return succeeds([&] {
      try {
        const LibraryLog log(*getLogger());
        work();
      } catch (const kiln::Error& error) {
        errors_.emplace_back(code, error.what());
        throw;
      }
    });
  }

 private:
  template <class Read>
  bool load(const Read& read) noexcept {
    model_.reset();
    return recording_errors(ErrorCode::kMODEL_DESERIALIZE_FAILED, [&] { model_ = read(); });
  }

  std::optional<kiln::Network> model_;
  std::deque<IParserError> errors_;
};

}  // namespace detail

class IParser : public detail::ModelReader, public detail::Flags<OnnxParserFlag> {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger)
      : ModelReader(logger),
        Flags(detail::mask_of(OnnxParserFlag::kNATIVE_INSTANCENORM)),
        target_(network.model_) {}

  bool parseFromFile(const char* path, int /*verbosity*/) noexcept {
    return load_file(path) && parseModelProto();
  }
  bool parse(const void* bytes, std::size_t size, const char* path = nullptr) noexcept {
    return loadModelProto(bytes, size, path) && parseModelProto();
  }
  bool supportsModelV2(const void* bytes, std::size_t size, const char* path = nullptr) noexcept {
    return parse(bytes, size, path);
  }
  bool supportsOperator(const char* name) const noexcept {
    return attempt(false, [&] { return kiln::supports_operator(detail::text_of(name)); });
  }

  bool parseModelProto() noexcept {
    if (!getFlag(OnnxParserFlag::kNATIVE_INSTANCENORM))
      hint("clearing kNATIVE_INSTANCENORM", "it has one way to read each operator");
    return recording_errors(ErrorCode::kINVALID_GRAPH, [&] {
      detail::require(target_->outputs.empty(), "a model can be parsed only into an empty network");
      if (getFlag(OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE)) loaded().override_with_plugins();
      loaded().describe(kiln::names_of(loaded().outputs()));  // throws for what kiln cannot run
      kiln::Network& network = target_->network = loaded();
      for (const kiln::PortInfo& port : network.inputs())
        target_->inputs.emplace_back(*this, network, port.name, true);
      for (const kiln::PortInfo& port : network.outputs())
        target_->outputs.emplace_back(*this, network, port.name, false);
    });
  }

 private:
  std::shared_ptr<nvinfer1::INetworkDefinition::Model> target_;
};

/// The refitter must outlive it.
class IParserRefitter : public detail::ModelReader {
 public:
  IParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger)
      : ModelReader(logger), refitter_(&refitter) {}

  bool refitFromFile(const char* path) noexcept { return load_file(path) && refitModelProto(); }
  bool refitFromBytes(const void* bytes, std::size_t size, const char* path = nullptr) noexcept {
    return loadModelProto(bytes, size, path) && refitModelProto();
  }
  bool refitModelProto() noexcept {
    return recording_errors(ErrorCode::kREFIT_FAILED, [&] { refitter_->take_weights_of(loaded()); });
  }

 private:
  nvinfer1::IRefitter* refitter_;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
  return new IParser(network, logger);
}

inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) {
  return new IParserRefitter(refitter, logger);
}

}  // namespace nvonnxparser
