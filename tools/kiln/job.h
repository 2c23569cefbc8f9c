#pragma once

#include "common/model.h"
#include "common/tensor_files.h"
#include "kiln/context.h"
#include "options.h"

namespace kiln::command {

/// What the commands that run a model start from. All that can be checked before a long build has been.
struct Job {
  tools::Model model;
  Engine engine;
  Inputs inputs;
  std::vector<tools::TensorFile> output_files;
  bool has_made_up_inputs = false;

  enum class MissingInputs : std::uint8_t { Refuse, MakeUp };
  /// `also_written` are other files that the command will write.
  static Job prepare(const Options& options, MissingInputs missing,
                     std::vector<std::filesystem::path> also_written = {});

  /// A context with the inputs on the device.
  Context loaded_context() const;
  /// The same after one run.
  Context warm_context() const;
};

}  // namespace kiln::command
