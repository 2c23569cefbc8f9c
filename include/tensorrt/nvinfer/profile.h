// The shapes that an engine is to accept.
#pragma once

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

/// The builder owns it.
class IOptimizationProfile : detail::Logged {
 public:
  explicit IOptimizationProfile(const Logged& parent) : Logged(parent) {}

  bool setDimensions(const char* input, OptProfileSelector selector, const Dims& dims) noexcept {
    return succeeds([&] { limit(profile_.shapes, input, selector) = detail::extents_of(dims); });
  }
  Dims getDimensions(const char* input, OptProfileSelector selector) const noexcept {
    if (input == nullptr || !profile_.shapes.contains(input)) return detail::kInvalidDims;
    return attempt(detail::kInvalidDims,
                   [&] { return detail::dims_of(detail::selected(profile_.shapes.at(input), selector)); });
  }
  bool setShapeValues(const char* input, OptProfileSelector selector, const std::int32_t* values,
                      std::int32_t count) noexcept {
    return set_values(input, selector, values, count);
  }
  bool setShapeValuesV2(const char* input, OptProfileSelector selector, const std::int64_t* values,
                        std::int32_t count) noexcept {
    return set_values(input, selector, values, count);
  }
  std::int32_t getNbShapeValues(const char* input) const noexcept {
    if (input == nullptr || !profile_.values.contains(input)) return -1;
    const auto& [min, opt, max] = profile_.values.at(input);
    return static_cast<std::int32_t>(std::max({min.size(), opt.size(), max.size()}));
  }
  const std::int64_t* getShapeValuesV2(const char* input, OptProfileSelector selector) const noexcept {
    return getNbShapeValues(input) < 0 ? nullptr
                                       : detail::selected(profile_.values.at(input), selector).data();
  }
  bool setExtraMemoryTarget(float /*share*/) const noexcept {
    return hint("setExtraMemoryTarget", "a profile needs no memory of its own");
  }
  float getExtraMemoryTarget() const noexcept { return 1; }
  bool isValid() const noexcept {
    const auto is_ordered = [](const auto& entry) { return entry.second.contains(entry.second.opt); };
    return std::ranges::all_of(profile_.shapes, is_ordered) &&
           std::ranges::all_of(profile_.values, is_ordered);
  }

 private:
  friend class IBuilderConfig;

  static kiln::Extents& limit(std::map<std::string, kiln::ExtentRange>& ranges, const char* input,
                              OptProfileSelector selector) {
    return detail::selected(ranges[detail::text_of(input)], selector);
  }

  template <class Integer>
  bool set_values(const char* input, OptProfileSelector selector, const Integer* values, std::int32_t count) {
    return succeeds([&] {
      detail::require(values != nullptr && count >= 0, "the values are null");
      limit(profile_.values, input, selector).assign(values, values + count);
    });
  }

  kiln::Profile profile_;
};

}  // namespace nvinfer1
