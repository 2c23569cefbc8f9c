// A parsed network, of which the inputs and outputs can be edited.
#pragma once

#include <deque>
#include <memory>

#include "../NvInferRuntimeBase.h"

namespace nvonnxparser {
class IParser;
}

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : std::int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
using NetworkDefinitionCreationFlags = std::uint32_t;
using TensorFormats = std::uint32_t;

/// An input or output. The network owns it.
class ITensor : detail::Logged {
 public:
  ITensor(const Logged& parent, kiln::Network& network, std::string name, bool is_input)
      : Logged(parent), network_(&network), name_(std::move(name)), is_input_(is_input) {}

  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    if (succeeds([&] { network_->rename_value(name_, detail::text_of(name)); })) name_ = name;
  }
  bool isNetworkInput() const noexcept { return is_input_; }
  bool isNetworkOutput() const noexcept { return !is_input_; }
  bool isShapeTensor() const noexcept {
    return attempt(false, [&] { return std::ranges::count(network_->size_inputs(), name_) > 0; });
  }
  bool isExecutionTensor() const noexcept { return !isShapeTensor(); }
  TensorLocation getLocation() const noexcept {
    return isShapeTensor() ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }

  Dims getDimensions() const noexcept {
    return attempt(detail::kInvalidDims,
                   [&] { return detail::dims_of(network_->describe({name_})[0].shape); });
  }
  void setDimensions(const Dims& dims) noexcept {
    succeeds([&] { network_->set_input_shape(name_, detail::extents_of(dims)); });
  }
  DataType getType() const noexcept {
    return attempt(DataType::kFLOAT, [&] { return detail::type_of(network_->describe({name_})[0].dtype); });
  }
  void setType(DataType type) noexcept {
    succeeds([&] {
      const kiln::DType dtype = detail::kTypes.at(static_cast<std::size_t>(type));
      const bool needs_scale =
          kiln::bits_of(dtype) <= 8 && type != DataType::kUINT8 && type != DataType::kBOOL;
      detail::require(!needs_scale || type == getType(),
                      "'" + name_ + "' cannot take a type that needs a scale");
      is_input_ ? network_->set_input_type(name_, dtype) : network_->set_output_type(name_, dtype);
    });
  }
  TensorFormats getAllowedFormats() const noexcept { return formats_; }
  void setAllowedFormats(TensorFormats formats) noexcept { formats_ = formats; }

 private:
  kiln::Network* network_;
  std::string name_;
  bool is_input_;
  TensorFormats formats_ = 1;
};

class INetworkDefinition : public detail::Logged {
 public:
  INetworkDefinition(const Logged& parent, NetworkDefinitionCreationFlags flags)
      : Logged(parent), flags_(flags) {}

  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    succeeds([&] { name_ = detail::text_of(name); });
  }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (flags_ & detail::mask_of(flag)) != 0;
  }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return flags_; }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  std::int32_t getNbLayers() const noexcept {
    return static_cast<std::int32_t>(model_->network.layers().size());
  }
  std::int32_t getNbInputs() const noexcept { return static_cast<std::int32_t>(model_->inputs.size()); }
  std::int32_t getNbOutputs() const noexcept { return static_cast<std::int32_t>(model_->outputs.size()); }
  ITensor* getInput(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbInputs() ? &model_->inputs[index] : nullptr;
  }
  ITensor* getOutput(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbOutputs() ? &model_->outputs[index] : nullptr;
  }

 private:
  friend class IBuilder;
  friend class nvonnxparser::IParser;

  /// Shared with the parser, so that either may be deleted first.
  struct Model {
    kiln::Network network;
    std::deque<ITensor> inputs, outputs;
  };

  std::shared_ptr<Model> model_ = std::make_shared<Model>();
  NetworkDefinitionCreationFlags flags_;
  std::string name_ = "Unnamed Network 0";
};

}  // namespace nvinfer1
