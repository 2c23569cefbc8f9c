// The few calls of CUDA's driver that a layer over kiln needs to meet its callers' expectations.
#pragma once

namespace kiln {

/// The number of the GPU that is current on this thread; 0 if none is.
int current_gpu();

// These take a CUDA event and stream, and throw Error if the driver refuses. They do nothing in a process
// that has not loaded the driver.

void record_event(void* event, void* stream);
void wait_for_stream(void* stream);

}  // namespace kiln
