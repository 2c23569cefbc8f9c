#include "backends/cuda/device/queue.h"

#include <atomic>

#include "backends/cuda/device/batch.h"

namespace kiln::cuda {
namespace {

enum class Memory : u8 { Pageable, Pinned, Device };

Memory memory_at(const void* address) {
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* result = &type;
  KILN_CUDA(cuPointerGetAttributes, 1, &name, &result, as_device_pointer(address));
  return type == 0 ? Memory::Pageable : type == CU_MEMORYTYPE_HOST ? Memory::Pinned : Memory::Device;
}

}  // namespace

StreamQueue::Resources::~Resources() {
  driver().cuEventSynchronize(progress.get());
  driver().cuStreamSynchronize(stream.get());
}

StreamQueue::StreamQueue(std::shared_ptr<const Gpu> gpu, LaunchSettings settings)
    : gpu_(std::move(gpu)), settings_(settings) {
  const Gpu::Scope scope(*gpu_);
  resources_ = gpu_->own(new Resources);
  stream_ = resources_->stream.get();
  *fault_word() = 0;
}

std::unique_ptr<Batch> StreamQueue::new_batch() { return new_graph_batch(*this); }

void StreamQueue::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const Gpu::Scope scope(*gpu_);
  const bool worth_staging = bytes >= Staging::kLeastBytes && !capturing();
  if (worth_staging && memory_at(from) == Memory::Pageable && memory_at(to) == Memory::Device) {
    resources_->staging.upload(stream_, to, from, bytes);
  } else if (worth_staging && memory_at(to) == Memory::Pageable && memory_at(from) == Memory::Device) {
    resources_->staging.download(stream_, to, from, bytes);
  } else {
    KILN_CUDA(cuMemcpyAsync, as_device_pointer(to), as_device_pointer(from), bytes, stream_);
  }
  mark_progress();
}

void StreamQueue::wait() {
  const Gpu::Scope scope(*gpu_);
  if (capturing()) {
    throw Error(
        "the engine has to wait for the GPU, which a stream that is being captured does not allow",
        "run it outside the capture, or give it device buffers and a model without data-dependent sizes");
  }
  if (settings_.spin_wait) {
    KILN_CUDA(cuStreamSynchronize, stream_);
  } else {
    KILN_CUDA(cuEventRecord, resources_->alarm.get(), stream_);
    KILN_CUDA(cuEventSynchronize, resources_->alarm.get());
  }
}

u32 StreamQueue::take_fault() {
  const std::atomic_ref word(*fault_word());
  return word.load() == 0 ? 0 : word.exchange(0);
}

std::vector<double> StreamQueue::time(int count, const std::function<void()>& enqueue) {
  const Gpu::Scope scope(*gpu_);
  std::vector<Owned<CUevent>> marks;
  for (int mark = 0; mark <= count; ++mark) marks.push_back(new_event(CU_EVENT_DEFAULT));
  KILN_CUDA(cuEventRecord, marks[0].get(), stream_);
  for (int call = 0; call < count; ++call) {
    enqueue();
    KILN_CUDA(cuEventRecord, marks[call + 1].get(), stream_);
  }
  wait();
  std::vector<double> seconds;
  for (int call = 0; call < count; ++call) {
    float milliseconds = 0;
    KILN_CUDA(cuEventElapsedTime, &milliseconds, marks[call].get(), marks[call + 1].get());
    seconds.push_back(milliseconds * 1e-3);
  }
  return seconds;
}

void StreamQueue::use_stream(void* stream) {
  CUstream next = stream ? static_cast<CUstream>(stream) : resources_->stream.get();
  if (next == stream_) return;
  const Gpu::Scope scope(*gpu_);
  if (on_own_stream()) KILN_CUDA(cuEventRecord, resources_->progress.get(), stream_);
  stream_ = next;
  if (!capturing()) KILN_CUDA(cuStreamWaitEvent, stream_, resources_->progress.get(), 0);
}

void StreamQueue::mark_progress() {
  if (!on_own_stream() && !capturing()) KILN_CUDA(cuEventRecord, resources_->progress.get(), stream_);
}

}  // namespace kiln::cuda
