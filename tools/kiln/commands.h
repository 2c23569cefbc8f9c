// The commands. Each prints its results on standard output and returns the exit status.
#pragma once

#include "options.h"

namespace kiln::command {

int build(const Options& options);
int run(const Options& options);
int bench(const Options& options);
int inspect(const Options& options);
int check(const Options& options);
int tune(const Options& options);
int cache(const Options& options);
int doctor(const Options& options);

/// For --json: a failure, in the form that programs read.
void print_error_json(const Error& error);

}  // namespace kiln::command
