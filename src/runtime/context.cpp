#include "runtime/context.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "compiler/launch_timer.h"
#include "compiler/size_rules.h"
#include "runtime/execution.h"
#include "runtime/layers.h"
#include "runtime/on_exit.h"

namespace kiln::runtime {

Context::Context(EnginePtr engine) : engine_(std::move(engine)) {
  if (!engine_->specializer()) execution_ = std::make_unique<Execution>(*engine_);
}

Context::~Context() = default;

void Context::follow(EnginePtr engine) {
  if (execution_ && engine->has_plan()) {
    if (&engine->plan() == &engine_->plan()) return;  // its weights were overwritten
    execution_->workspace().raise_fault();
    execution_ = std::make_unique<Execution>(*engine, std::move(*execution_));
  } else {
    execution_ = engine->specializer() ? nullptr : std::make_unique<Execution>(*engine);
  }
  variants_.clear();
  engine_ = std::move(engine);
}

Execution& Context::execution() const {
  if (!execution_) engine_->plan();  // says why there is none
  return *execution_;
}

std::vector<NamedTensor> Context::run(const NamedTensors& inputs) {
  return execution_ ? execution_->run(inputs) : run_specialized(inputs);
}

std::vector<NamedTensor> Context::run_specialized(const NamedTensors& inputs) {
  constexpr std::size_t kMostVariants = 8;
  const EnginePtr engine = engine_->specializer()->engine_for(inputs);
  auto variant = std::ranges::find(variants_, engine, [](const auto& context) { return context->engine_; });
  if (variant == variants_.end()) {
    if (variants_.size() == kMostVariants) variants_.pop_back();
    variant = variants_.insert(variants_.end(), std::make_unique<Context>(engine));
  }
  std::rotate(variants_.begin(), variant, variant + 1);

  NamedTensors needed;
  for (const PortInfo& input : engine->inputs()) {
    if (const auto given = inputs.find(input.name); given != inputs.end()) needed.insert(*given);
  }
  return variants_.front()->run(needed);
}

void Context::set_input_shape(int input, const Extents& shape) { execution().set_input_shape(input, shape); }
void Context::set_input_address(int input, const void* address) {
  execution().set_input_address(input, address);
}
void Context::upload(int input, const Tensor& value) { execution().upload(input, value); }

void Context::set_output_address(int output, void* address, std::size_t capacity) {
  execution().set_output(output, address, capacity, {});
}

void Context::set_output_allocator(int output, OutputAllocator allocator) {
  execution().set_output(output, nullptr, 0, std::move(allocator));
}

void Context::select_profile(int profile) { execution().select_profile(profile); }
void Context::use_stream(void* stream) { execution().workspace().use_stream(stream); }
void Context::enqueue() { execution().enqueue(); }
void Context::wait() { execution().workspace().wait(); }
void Context::defer_faults() { execution().workspace().defer_faults(); }
std::optional<Error> Context::take_fault() { return execution().workspace().take_fault(); }
Extents Context::output_shape(int output) { return execution().output_shape(output); }
Extents Context::output_shape(int output, const NamedTensors& size_inputs) {
  return execution().output_shape(output, size_inputs);
}
void* Context::output_address(int output) const { return execution().output_address(output); }
Tensor Context::download(int output) { return execution().download(output); }
std::size_t Context::arena_bytes() { return execution().arena_bytes(); }

void Context::set_arena(void* address, std::size_t bytes) {
  execution().workspace().lend_arena(address, static_cast<i64>(bytes), [this, bytes] {
    const std::size_t profiles = std::max<std::size_t>(engine_->contents().profiles.size(), 1);
    for (int profile = 0; profile < profiles; ++profile) {
      if (bytes < engine_->arena_bytes(profile)) return false;
    }
    return true;
  });
  execution().workspace().resize_arena(0);
}

void Context::own_arena(std::size_t bytes) {
  execution().workspace().lend_arena(nullptr, 0, nullptr);
  execution().workspace().resize_arena(static_cast<i64>(bytes));
}

std::size_t Context::allocated_bytes() const {
  std::size_t total = execution_ ? execution_->workspace().allocated_bytes() : 0;
  for (const std::unique_ptr<Context>& variant : variants_) total += variant->allocated_bytes();
  return total;
}

std::vector<LayerInfo> Context::layers() {
  return describe_layers(engine_->plan(), compiler::input_symbols(engine_->graph()),
                         execution().input_sizes());
}

std::vector<double> Context::time(int count, std::vector<double>* enqueue_seconds) {
  require(count >= 0, "cannot time {} runs", count);
  std::vector<double> seconds = execution().workspace().queue().time(count, [&] {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    if (!enqueue_seconds) return;
    enqueue_seconds->push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  });
  wait();
  return seconds;
}

std::vector<LayerTime> Context::profile(int repeats) {
  Workspace& workspace = execution().workspace();
  std::map<u32, LayerTime> times;
  workspace.observer = [&](const Launch& launch, const Bindings& sizes) {
    LayerInfo layer = describe_layer(engine_->plan().steps[launch.id], sizes);
    const double floor = floor_seconds(layer, engine_->device());
    const double first = compiler::LaunchTimer(workspace.queue(), launch, sizes, 1).measure();
    compiler::LaunchTimer timer(workspace.queue(), launch, sizes, first);
    std::vector<double> samples(std::max(repeats, 1));
    std::ranges::generate(samples, [&] { return timer.measure(); });
    std::ranges::sort(samples);

    LayerTime& total = times[launch.id];
    layer.flops += total.layer.flops;
    layer.bytes += total.layer.bytes;
    total = {std::move(layer), total.seconds + samples[samples.size() / 2], total.floor_seconds + floor};
  };
  const OnExit stop_observing([&] { workspace.observer = nullptr; });
  enqueue();
  wait();

  std::vector<LayerTime> layers;
  const std::vector<LayerInfo> listed = engine_->layers();
  const auto& steps = engine_->plan().steps;
  for (int id = 0, position = 0; id < steps.size(); position += is_layer(steps[id++])) {
    if (!times.contains(id)) continue;
    LayerTime& time = layers.emplace_back(std::move(times.at(id)));
    time.position = position;
    time.layer.sources = listed[position].sources;
  }
  return layers;
}

}  // namespace kiln::runtime
