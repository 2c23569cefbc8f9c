#pragma once

#include <NvInferRuntimeBase.h>

namespace kiln::test {

/// Keeps errors and warnings, but for the one that there is no GPU.
class NvInferLog : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING && !std::string_view(message).starts_with("there is no GPU"))
      text_ += message;
  }
  std::string take() { return std::exchange(text_, ""); }

 private:
  std::string text_;
};

}  // namespace kiln::test
