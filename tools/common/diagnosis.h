// Whether an engine is accurate enough, and if it is not, why.
#pragma once

#include <string>
#include <vector>

#include "kiln/accuracy.h"
#include "kiln/build.h"

namespace kiln::tools {

struct AccuracyTest {
  Inputs inputs;
  /// Outputs without a reference are not compared.
  std::vector<NamedTensor> references;
  Comparison comparison;
  double max_loss = 0;
};

struct Outcome {
  struct Loss {
    std::string output;
    double value = 0;
    bool passed = false;
    std::string remark;  ///< why it is infinite, if it is
  };
  std::vector<Loss> losses;
  /// The error that ended the run, such as an overflow.
  std::string fault;

  bool passed() const;
};

Outcome run_test(const Engine& engine, const AccuracyTest& test);

/// The network in its own types, without TF32, on the device and in the ranges of `config`.
Engine strict_engine(const Network& network, const BuilderConfig& config);

struct Diagnosis {
  std::string layer;  ///< the first source layer that goes wrong, if one does
  std::string cause;
  /// The options that make the test pass; empty if none do.
  std::string remedy;
  /// The config with the remedy applied, unless that would change the engine's inputs and outputs.
  std::optional<BuilderConfig> repaired;

  /// The layer and the cause, as a sentence.
  std::string finding() const;
};

/// For a config whose engine fails the test. Builds and tests engines with fewer and fewer wide layers, so
/// that a remedy has been seen to work.
Diagnosis diagnose(const Network& network, const BuilderConfig& config, const AccuracyTest& test);

}  // namespace kiln::tools
