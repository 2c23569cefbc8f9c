#pragma once

#include <VapourSynth4.h>

#include <optional>
#include <string>

#include "frames/tiling.h"
#include "kiln/device.h"

namespace kiln::vapoursynth {

/// The arguments of one call from a script.
struct Arguments {
  const VSMap* map;
  const VSAPI* api;

  int count(const char* name) const;
  int integer(const char* name, int otherwise) const;
  /// Empty if it is absent.
  std::string text(const char* name, int index = 0) const;
  /// A width and a height, or one value for both.
  std::optional<frames::Size> size(const char* name) const;
  /// From `device`, or else `device_id`. Number 0 is the CPU on a machine without a GPU.
  Device device() const;
};

}  // namespace kiln::vapoursynth
