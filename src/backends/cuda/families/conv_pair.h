// Two convolutions and the elementwise work between them, as one op. Only this back end knows it.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// (x, first filter, second filter, terms...), where the terms are what the work between the two reads beside
/// the first's result. ConvPair reads its attributes.
extern const OpDef kPairedConv;

/// The most channels that the two may give: one block computes all of them.
inline constexpr i64 kMostPairedChannels = 64;

/// Pairs narrow convolutions where the device's rates promise a gain. The tuner may still run them apart.
passes::Rule pair_convs(const Target& target);

/// The parts of a paired_conv.
struct ConvPair {
  explicit ConvPair(const Node& pair);
  /// `second` points to `middle`.
  ConvPair(const ConvPair&) = delete;
  ConvPair& operator=(const ConvPair&) = delete;

  Node first;
  /// Stands for the second's input, whose type the work between them may have changed.
  Node middle{.op = &ops::kInput};
  Node second;
};

/// The program that makes the second convolution's input, with the first as its anchor.
Program between_convs(const Region& pair);

}  // namespace kiln::cuda
