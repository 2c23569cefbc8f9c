#pragma once

#include "context.h"

namespace nvinfer1 {

enum class LayerInformationFormat : std::int32_t { kONELINE, kJSON };

/// Shows the shapes that the engine is tuned for, or those that are set in a context. A text lasts until the
/// next call.
class IEngineInspector : public detail::Logged {
 public:
  explicit IEngineInspector(const ICudaEngine& engine)
      : Logged(engine), engine_(engine.engine_), verbosity_(engine.getProfilingVerbosity()) {}

  /// The context must outlive its use here.
  bool setExecutionContext(const IExecutionContext* context) noexcept {
    context_ = context;
    return true;
  }
  const IExecutionContext* getExecutionContext() const noexcept { return context_; }

  const char* getLayerInformation(std::int32_t index, LayerInformationFormat format) const noexcept {
    return attempt<const char*>(nullptr, [&] {
      const bool as_json = format == LayerInformationFormat::kJSON;
      const auto layers =
          (as_json ? kiln::layers_as_json : kiln::layers_as_lines)(engine_, depth(), context());
      detail::require(index >= 0 && index < std::ssize(layers),
                      "the engine has no layer " + std::to_string(index));
      return (text_ = layers[index]).c_str();
    });
  }

  const char* getEngineInformation(LayerInformationFormat format) const noexcept {
    return attempt<const char*>(nullptr, [&] {
      if (format == LayerInformationFormat::kJSON)
        return (text_ = kiln::engine_as_json(engine_, depth(), context())).c_str();
      text_.clear();
      for (const std::string& line : kiln::layers_as_lines(engine_, depth(), context())) text_ += line + "\n";
      return text_.c_str();
    });
  }

 private:
  kiln::Detail depth() const {
    using enum kiln::Detail;
    return std::array{Names, None, Full}.at(static_cast<std::size_t>(verbosity_));
  }
  kiln::Context* context() const {
    return context_ != nullptr && context_->allInputDimensionsSpecified() ? &context_->bind_inputs()
                                                                          : nullptr;
  }

  kiln::Engine engine_;
  ProfilingVerbosity verbosity_;
  const IExecutionContext* context_ = nullptr;
  mutable std::string text_;
};

inline IEngineInspector* ICudaEngine::createEngineInspector() const { return new IEngineInspector(*this); }

}  // namespace nvinfer1
