// TensorRT 10's ONNX parser, over kiln's.
#pragma once

#include "NvInfer.h"
#include "kiln/suggest.h"

namespace nvonnxparser {

class IParserError {
 public:
  explicit IParserError(std::string description) : description_(std::move(description)) {}
  /// It names the nodes at fault.
  const char* desc() const noexcept { return description_.c_str(); }

 private:
  std::string description_;
};

class IParser : nvinfer1::detail::Logged {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger)
      : Logged(logger), model_(network.model_) {}

  bool parseFromFile(const char* path, int /*verbosity*/) noexcept {
    return adopt([&] { return kiln::Network::from_onnx(nvinfer1::detail::text_of(path)); });
  }
  /// `path` is the model's, and locates its external weights.
  bool parse(const void* bytes, std::size_t size, const char* path = nullptr) noexcept {
    return adopt([&] {
      nvinfer1::detail::require(bytes != nullptr, "the model is null");
      const std::filesystem::path file = path == nullptr ? "" : path;
      return kiln::Network::from_onnx_bytes({static_cast<const char*>(bytes), size}, file.parent_path());
    });
  }

  std::int32_t getNbErrors() const noexcept { return static_cast<std::int32_t>(errors_.size()); }
  const IParserError* getError(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

 private:
  template <class Read>
  bool adopt(const Read& read) noexcept {
    return succeeds([&] {
      try {
        nvinfer1::detail::require(model_->outputs.empty(),
                                  "a model can be parsed only into an empty network");
        const kiln::Network parsed = read();
        parsed.describe(kiln::names_of(parsed.outputs()));  // throws for what kiln cannot run
        kiln::Network& network = model_->network = parsed;
        for (const kiln::PortInfo& port : network.inputs())
          model_->inputs.emplace_back(*logger_, network, port.name, true);
        for (const kiln::PortInfo& port : network.outputs())
          model_->outputs.emplace_back(*logger_, network, port.name, false);
      } catch (const kiln::Error& error) {
        errors_.emplace_back(error.what());
        throw;
      }
    });
  }

  std::shared_ptr<nvinfer1::INetworkDefinition::Model> model_;
  std::deque<IParserError> errors_;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
  return new IParser(network, logger);
}

}  // namespace nvonnxparser
