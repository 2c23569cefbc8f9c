#include "compiler/test_rig.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "compiler/agreement.h"
#include "compiler/dependence.h"

namespace kiln::compiler {
namespace {

/// Buffers are filled by repeating a block. Its length is prime, so that no stride makes two rows equal.
constexpr i64 kBlockElements = 32749;
/// Each buffer takes its block from a different place in a larger one.
constexpr i64 kBlockShifts = 4099;

constexpr i64 kSampleRuns = 16;
constexpr i64 kSampleRunElements = 2048;

Tensor random_block(DType dtype) {
  std::mt19937 generator;
  Tensor block(DType::F32, {kBlockElements + kBlockShifts});
  const bool quantised = is_integer(dtype) && bits_of(dtype) <= 8;
  for (float& value : block.elements<float>()) {
    const u32 bits = generator();
    // Wide integers may be indices, and 0 and 1 are inside nearly every axis.
    value = is_float(dtype) ? static_cast<float>(bits) * 0x1p-31f - 1
                            : static_cast<float>(bits % (quantised ? 256 : 2));
  }
  return (quantised ? block.converted(DType::I32) : block).converted(dtype);
}

}  // namespace

TestRig::TestRig(const Backend& backend)
    : backend_(backend), queue_(backend.new_queue()), unwritten_block_(DType::U8, {kBlockElements * 8}) {
  std::memset(unwritten_block_.data(), kUnwrittenByte, unwritten_block_.bytes());
}

void TestRig::set_up(const Region& region, const Bindings& sizes, i64 workspace_bytes) {
  region_ = &region;
  sizes_ = sizes;
  Extents offsets = {0};
  for (const RegionBuffer& buffer : region.buffers) {
    const i64 bytes = bytes_for(buffer.dtype, buffer.size.evaluate(sizes));
    offsets.push_back(offsets.back() + round_up(bytes + 1, kAllocationAlignment));
  }
  void* base = memory_.reserve(backend_, *queue_, offsets.back() + workspace_bytes);
  addresses_.clear();
  for (int buffer = 0; buffer < region.buffers.size(); ++buffer)
    addresses_.push_back(offset_by(base, offsets[buffer]));
  workspace_ = offset_by(base, offsets.back());
  filled_.assign(region.buffers.size(), false);
}

std::vector<Tensor> TestRig::results_of(const Kernel& kernel) {
  for (int buffer = 0; buffer < filled_.size(); ++buffer) {
    if (region_->buffers[buffer].written) filled_[buffer] = false;
  }
  const Launch launch = launch_of(kernel);
  const std::unique_ptr<Batch> batch = queue_->new_batch();
  batch->bind({&launch, 1}, sizes_);
  batch->run();
  queue_->wait();

  std::vector<Tensor> samples;
  for (int buffer = 0; buffer < filled_.size(); ++buffer) {
    if (region_->buffers[buffer].written) samples.push_back(sample(buffer));
  }
  queue_->wait();
  return samples;
}

LaunchTimer TestRig::timer_for(const Kernel& kernel, double expected_seconds) {
  return {*queue_, launch_of(kernel), sizes_, expected_seconds};
}

Launch TestRig::launch_of(const Kernel& kernel) {
  for (int buffer = 0; buffer < filled_.size(); ++buffer) {
    if (filled_[buffer] || (region_->buffers[buffer].is_constant() && !kernel.reads(buffer))) continue;
    const bool gives_places =
        looks_up_by(region_->epilogue, [&](const Instruction& access) { return access.buffer == buffer; });
    fill(addresses_[buffer], region_->buffers[buffer], sizes_, buffer, gives_places);
    filled_[buffer] = true;
  }
  queue_->wait();  // a kernel may read weights before what precedes it has finished
  return {.kernel = &kernel, .buffers = addresses_, .workspace = workspace_};
}

void TestRig::fill(void* address, const RegionBuffer& buffer, const Bindings& sizes, int seed, bool smooth) {
  const i64 bytes = bytes_for(buffer.dtype, buffer.size.evaluate(sizes));
  if (bytes == 0) return;
  if (buffer.is_constant()) return queue_->copy(address, buffer.constant.data(), buffer.constant.bytes());

  void* block = unwritten_block_.data();
  if (is_float(buffer.dtype) && smooth) {
    // Real sampling grids are smooth, and a scattered one would favour other kernels.
    Tensor& ramp = ramp_blocks_[buffer.dtype];
    if (!ramp.data()) {
      Tensor values = random_block(DType::F32);
      std::ranges::sort(values.elements<float>());
      ramp = values.converted(buffer.dtype);
    }
    block = ramp.data();
  } else if (buffer.read) {
    Tensor& random = random_blocks_[buffer.dtype];
    if (!random.data()) random = random_block(buffer.dtype);
    block = offset_by(random.data(), bytes_for(buffer.dtype, i64{1021} * seed % kBlockShifts));
  }
  i64 done = std::min(bytes, bytes_for(buffer.dtype, kBlockElements));
  queue_->copy(address, block, done);
  for (; done < bytes; done *= 2)
    queue_->copy(offset_by(address, done), address, std::min(done, bytes - done));
}

/// All of a small buffer, or evenly spaced runs that include both ends.
Tensor TestRig::sample(int buffer) {
  const DType dtype = region_->buffers[buffer].dtype;
  const i64 size = region_->buffers[buffer].size.evaluate(sizes_);
  const bool whole = size <= kSampleRuns * kSampleRunElements;
  const i64 runs = whole ? 1 : kSampleRuns;
  const i64 length = whole ? size : kSampleRunElements;
  Tensor sample(dtype, {runs * length});
  for (i64 run = 0; run < runs && length > 0; ++run) {
    const i64 start = (size - length) * run / (kSampleRuns - 1);
    queue_->copy(offset_by(sample.data(), bytes_for(dtype, run * length)),
                 offset_by(addresses_[buffer], bytes_for(dtype, start)), bytes_for(dtype, length));
  }
  return sample;
}

}  // namespace kiln::compiler
