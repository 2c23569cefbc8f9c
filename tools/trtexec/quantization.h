// What --int8, --fp8, --int4, --best and --calib come to.
#pragma once

#include "settings.h"

namespace kiln::trtexec {

/// Those flags only permit a type. A quantised model has its own scales; a float model takes them from the
/// calibration cache, and without one stays as it is.
QuantizationConfig choose_quantization(const Settings& settings, const Network& network);

}  // namespace kiln::trtexec
