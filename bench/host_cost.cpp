// The host's time for one call on device buffers: bench_host_cost ENGINE
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "kiln/kiln.h"

namespace {

/// More than a program would recycle, so that nothing can be kept for each.
constexpr int kBufferSets = 64;
/// Few enough that the device's queue never fills.
constexpr int kCallsBetweenWaits = 16;
constexpr int kRounds = 60;

struct Buffers {
  std::vector<kiln::DeviceTensor> inputs, outputs;
};

Buffers new_buffers(kiln::Context& context) {
  const kiln::Engine& engine = context.engine();
  Buffers buffers;
  for (const kiln::PortInfo& port : engine.inputs()) {
    buffers.inputs.push_back(
        engine.device().upload(kiln::Tensor::zeros(port.dtype, engine.typical_shape(port.name))));
    context.set_input(port.name, buffers.inputs.back());
  }
  for (const kiln::PortInfo& port : engine.outputs())
    buffers.outputs.push_back(engine.device().allocate(port.dtype, context.output_shape(port.name)));
  return buffers;
}

void call(kiln::Context& context, const Buffers& buffers) {
  const kiln::Engine& engine = context.engine();
  for (std::size_t i = 0; i < buffers.inputs.size(); ++i)
    context.set_input(engine.inputs()[i].name, buffers.inputs[i]);
  for (std::size_t i = 0; i < buffers.outputs.size(); ++i)
    context.set_output(engine.outputs()[i].name, buffers.outputs[i]);
  context.enqueue();
}

/// The median over rounds of the mean call, taking the first `used` sets of buffers in turn.
double microseconds(kiln::Context& context, const std::vector<Buffers>& sets, int used) {
  std::vector<double> means;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCallsBetweenWaits; ++i) call(context, sets[(round * kCallsBetweenWaits + i) % used]);
    const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
    means.push_back(spent.count() / kCallsBetweenWaits);
    context.wait();
  }
  std::ranges::sort(means);
  return means[means.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw kiln::Error("usage: bench_host_cost ENGINE");
  kiln::Context context(kiln::load(argv[1]));
  std::vector<Buffers> sets(kBufferSets);
  std::ranges::generate(sets, [&] { return new_buffers(context); });
  context.use_stream(nullptr);
  const double same = microseconds(context, sets, 1);
  std::printf("C++: %.1f us with the same addresses, %.1f us with new ones\n", same,
              microseconds(context, sets, kBufferSets));
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
