// Reading the sample inputs on which a model is calibrated.
#pragma once

#include "common/tensor_files.h"
#include "kiln/quantization.h"

namespace kiln::tools {

/// A request may name a folder, whose arrays and pictures, those in folders within it too, are one sample
/// each. Folders for several inputs are read side by side, in the order of their files' names; a single file
/// serves every sample. For a model of one input, every file is a sample.
std::vector<std::vector<TensorFile>> list_samples(const std::vector<std::string>& requests,
                                                  const std::vector<PortInfo>& ports);

std::vector<Sample> read_samples(const std::vector<std::vector<TensorFile>>& samples,
                                 const std::vector<PortInfo>& ports, const PictureOptions& pictures);

}  // namespace kiln::tools
