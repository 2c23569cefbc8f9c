// The timed loop.
#pragma once

#include "kiln/context.h"
#include "settings.h"

namespace kiln::trtexec {

/// One run, in milliseconds.
struct Query {
  double start = 0, compute_start = 0, download_start = 0;
  double upload = 0, compute = 0, download = 0;
  /// The host's time to launch it.
  double enqueue = 0;

  double latency() const { return upload + compute + download; }
  double end() const { return download_start + download; }
};

struct Trace {
  std::size_t arena_bytes = 0;  ///< of each stream
  std::size_t warm_up_queries = 0;
  /// Those after the warm-up, of all streams, by their start.
  std::vector<Query> queries;
};

/// Whether the timed runs copy their inputs and outputs.
bool copies_data(const Engine& engine, const Settings& settings);

/// A context on the settings' profile, with the inputs on the device.
Context loaded_context(const Engine& engine, const Settings& settings, const Inputs& inputs);

Trace time_queries(const Engine& engine, const Settings& settings, const Inputs& inputs);

}  // namespace kiln::trtexec
