#pragma once

#include <functional>
#include <future>

namespace kiln {

/// Like std::async, but the thread then sleeps until it is needed again, and the future's destructor does not
/// wait. `work` must not throw. NVIDIA's driver keeps a little memory for ever for each new thread that loads
/// an engine's kernels.
std::future<void> run_on_lasting_thread(std::function<void()> work);

}  // namespace kiln
