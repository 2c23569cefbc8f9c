#include "lazy_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kiln::test {
namespace {

constexpr int kGarbage = 0x7b;

/// Always takes the last launch that is ready.
std::vector<Launch> most_reordered(std::span<const Launch> launches) {
  std::vector<Launch> order;
  std::vector<bool> done(launches.size());
  while (order.size() < launches.size()) {
    std::size_t next = launches.size() - 1;
    while (done[next] ||
           !std::ranges::all_of(launches[next].after, [&](int earlier) { return done[earlier]; }))
      --next;
    done[next] = true;
    order.emplace_back(launches[next]).after.clear();
    if (order.size() > 1) order.back().after = {static_cast<int>(order.size()) - 2};
  }
  return order;
}

class LazyQueue : public Queue {
 public:
  LazyQueue(std::unique_ptr<Queue> cpu, LazyDevice::Counts& counts) : cpu_(std::move(cpu)), counts_(counts) {}

  std::unique_ptr<Batch> new_batch() override { return std::make_unique<LazyBatch>(*this); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    pending_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void wait() override {
    ++counts_.waits;
    for (const std::function<void()>& work : std::exchange(pending_, {})) work();
  }
  u32 take_fault() override { return cpu_->take_fault(); }
  std::vector<double> time(int count, const std::function<void()>& enqueue) override {
    return cpu_->time(count, [&] {
      enqueue();
      wait();
    });
  }

 private:
  class LazyBatch : public Batch {
   public:
    explicit LazyBatch(LazyQueue& queue) : queue_(queue) {}
    void bind(std::span<const Launch> launches, const Bindings& sizes) override {
      ++queue_.counts_.binds;
      bound_ = queue_.cpu_->new_batch();
      bound_->bind(most_reordered(launches), sizes);
    }
    void run() override {
      queue_.pending_.emplace_back([batch = bound_] { batch->run(); });
    }

   private:
    LazyQueue& queue_;
    std::shared_ptr<Batch> bound_;
  };

  std::unique_ptr<Queue> cpu_;
  LazyDevice::Counts& counts_;
  std::vector<std::function<void()>> pending_;
};

}  // namespace

LazyDevice::LazyDevice() { info_.shares_host_memory = false; }

std::shared_ptr<void> LazyDevice::allocate(std::size_t bytes) const {
  require(bytes <= limit, "out of memory: {} bytes were needed", bytes);
  const std::shared_ptr<void> memory = cpu_->allocate(bytes);
  std::memset(memory.get(), kGarbage, bytes);
  ++counts.allocations;
  counts.bytes_in_use += static_cast<i64>(bytes);
  return {memory.get(), [this, memory, bytes](void* address) {
            std::memset(address, kGarbage, bytes);
            counts.bytes_in_use -= static_cast<i64>(bytes);
          }};
}

std::unique_ptr<Queue> LazyDevice::new_queue() const {
  return std::make_unique<LazyQueue>(cpu_->new_queue(), counts);
}

}  // namespace kiln::test
