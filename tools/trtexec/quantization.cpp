#include "quantization.h"

#include "kiln/calibration.h"
#include "kiln/file.h"
#include "log.h"

namespace kiln::trtexec {

QuantizationConfig choose_quantization(const Settings& settings, const Network& network) {
  const bool has_cache = !settings.calibration_cache.empty();
  const bool eight_bits = settings.int8 || settings.fp8 || settings.best;
  if (!eight_bits && !settings.int4 && !has_cache) return {};
  if (settings.strongly_typed) {
    warn("--stronglyTyped cancels --int8, --fp8, --int4 and --calib");
    return {};
  }
  if (is_quantized(network)) {
    if (has_cache) warn("--calib has no effect: the model has its own scales");
    return {};
  }
  if (eight_bits && has_cache) {
    const std::string cache(as_text(read_file(settings.calibration_cache)));
    if (cache.empty()) tools::fail("{} is empty", settings.calibration_cache.string());
    return {.format = settings.fp8 ? Quantization::Fp8 : Quantization::Int8, .cache = cache};
  }
  if (has_cache) warn("--calib has no effect without --int8, --fp8 or --best");
  if (settings.int8 || settings.fp8) {
    warn(
        "No layer runs in 8 bits: the model has no scales, and kiln invents none. Give --calib a cache, as "
        "`kiln build --precision int8 --sample-inputs FOLDER --calibration-cache FILE` writes");
  }
  if (settings.int4)
    warn("--int4 rounds the weights, and their error is not measured; `kiln check` does that");
  return {.format = settings.int4 ? Quantization::Int4Weights : Quantization::None};
}

}  // namespace kiln::trtexec
