#include "backends/cpu/queue.h"

#include <chrono>
#include <cstring>

#include "backends/cpu/kernel.h"
#include "backends/cpu/threads.h"

namespace kiln::cpu {
namespace {

class HostBatch : public Batch {
 public:
  HostBatch(int threads, std::atomic<u32>& fault_word) : threads_(threads), fault_word_(fault_word) {}

  void bind(std::span<const Launch> launches, const Bindings& sizes) override {
    const ThreadLimit limit(threads_);
    if (sizes != sizes_) {
      for (Entry& entry : entries_) entry.kernel = nullptr;
      sizes_ = sizes;
    }
    entries_.resize(launches.size());
    for (std::size_t i = 0; i < launches.size(); ++i) {
      const Launch& launch = launches[i];
      Entry& entry = entries_[i];
      const auto* kernel = static_cast<const HostKernel*>(launch.kernel);
      if (kernel != entry.kernel.get()) {
        entry.task = kernel->bind(sizes);
        entry.kernel = kernel->shared_from_this();
      }
      entry.buffers = launch.buffers;
      entry.call = {entry.buffers, launch.workspace, &fault_word_, launch.id};
    }
  }

  void run() override {
    const ThreadLimit limit(threads_);
    for (const Entry& entry : entries_) entry.task(entry.call);
  }

 private:
  struct Entry {
    KernelPtr kernel;  ///< owned, so that no other can take its address and be mistaken for it
    Task task;
    std::vector<void*> buffers;
    Call call;
  };

  int threads_;
  std::atomic<u32>& fault_word_;
  Bindings sizes_;
  std::vector<Entry> entries_;
};

class HostQueue : public Queue {
 public:
  explicit HostQueue(int threads) : threads_(threads) {}

  std::unique_ptr<Batch> new_batch() override { return std::make_unique<HostBatch>(threads_, fault_word_); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void wait() override {}
  u32 take_fault() override { return fault_word_.exchange(0); }

  std::vector<double> time(int count, const std::function<void()>& enqueue) override {
    using Clock = std::chrono::steady_clock;
    std::vector<double> seconds(count);
    for (double& taken : seconds) {
      const Clock::time_point start = Clock::now();
      enqueue();
      taken = std::chrono::duration<double>(Clock::now() - start).count();
    }
    return seconds;
  }

 private:
  int threads_;
  std::atomic<u32> fault_word_ = 0;
};

}  // namespace

std::unique_ptr<Queue> new_host_queue(int threads) { return std::make_unique<HostQueue>(threads); }

}  // namespace kiln::cpu
