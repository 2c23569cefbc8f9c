#include "harness.h"

#include <sys/mman.h>

#include <cstring>

#include "base/module.h"
#include "ir/ops.h"
#include "reference/interpreter.h"

namespace kiln::test {
namespace {

std::shared_ptr<void> fenced_memory(std::size_t bytes) {
  constexpr i64 kPage = 1 << 16;
  const i64 usable = round_up(static_cast<i64>(bytes), kPage);
  const i64 whole = usable + 2 * kPage;
  auto* start = static_cast<char*>(mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(start != MAP_FAILED && mprotect(start + kPage, usable, PROT_READ | PROT_WRITE) == 0, "no memory");
  std::memset(start + kPage, 0xff, usable);
  return {start + kPage + usable - round_up(static_cast<i64>(bytes), kBufferAlignment),
          [=](void*) { munmap(start, whole); }};
}

}  // namespace

std::shared_ptr<Backend> open_cpu(const Knobs& knobs) {
  std::shared_ptr<Backend> backend;
  reinterpret_cast<OpenBackend*>(module_symbol("cpu", "kiln_open_backend"))({.knobs = knobs}, backend);
  return backend;
}

CpuRun run_on_cpu(const Graph& graph, const std::vector<Tensor>& inputs, const Knobs& knobs,
                  const std::vector<Tensor>& typical) {
  const std::shared_ptr<Backend> backend = open_cpu(knobs);
  const Schedule plan = schedule(backend->prepare(graph), *backend);
  const Bindings sizes = sizes_of(graph, inputs);

  CpuRun run{std::vector<Tensor>(graph.outputs().size())};
  std::vector<std::shared_ptr<void>> memory;
  for (const Buffer& buffer : plan.buffers) {
    const std::size_t bytes = buffer.size.evaluate(sizes) * bytes_of(buffer.dtype);
    const Tensor contents = buffer.role == Buffer::Role::Input ? inputs[buffer.port] : buffer.constant;
    memory.push_back(fenced_memory(bytes));
    if (contents.size() > 0) std::memcpy(memory.back().get(), contents.data(), bytes);
    if (buffer.role != Buffer::Role::Output) continue;
    const Extents shape = evaluate(graph.outputs()[buffer.port].value.shape(), sizes);
    run.outputs[buffer.port] = Tensor(buffer.dtype, shape, memory.back());
  }

  std::vector<std::shared_ptr<const Kernel>> kernels;
  std::vector<Launch> launches;
  for (const Step& step : plan.steps) {
    if (step.control && step.control->is(ops::kCheck)) continue;
    ensure(!step.control, "the harness runs no control flow");
    const Candidate candidate =
        backend->propose(step.region, typical.empty() ? sizes : sizes_of(graph, typical)).at(0);
    run.kernels.insert(candidate.name);
    Launch& launch = launches.emplace_back(kernels.emplace_back(candidate.load(step.region, {})).get());
    launch.workspace = memory.emplace_back(fenced_memory(candidate.workspace_bytes.evaluate(sizes))).get();
    for (int i = 0; i < step.buffers.size(); ++i) {
      launch.buffers.push_back(launch.kernel->reads(i) ? memory[step.buffers[i]].get() : nullptr);
    }
  }
  const std::unique_ptr<Queue> queue = backend->new_queue();
  const std::unique_ptr<Batch> batch = queue->new_batch();
  batch->bind(launches, sizes);
  batch->run();
  run.fault = static_cast<Fault>(queue->take_fault());
  return run;
}

void expect_agreement(const std::vector<Case>& cases, Knobs knobs) {
  const auto on_threads = [&](const char* count) {
    knobs["threads"] = count;
    return knobs;
  };
  for (const Case& row : cases) {
    SCOPED_TRACE(row.text);
    const Graph graph = parse_with_weights(row.text);
    const std::vector<Tensor> typical = random_inputs(graph, row.sizes.back());
    CpuRun run;
    for (const Sizes& sizes : row.sizes) {
      SCOPED_TRACE(fmt::format("{}", sizes));
      const std::vector<Tensor> inputs = random_inputs(graph, sizes);
      run = run_on_cpu(graph, inputs, on_threads("1"), typical);
      EXPECT_EQ(run.fault, Fault::None);
      EXPECT_TRUE(tensors_match(run.outputs, reference::interpret(graph, inputs), row.tolerance));
      EXPECT_TRUE(
          tensors_match(run_on_cpu(graph, inputs, on_threads("3"), typical).outputs, run.outputs, kExact));
    }
    EXPECT_TRUE(row.kernel.empty() || run.kernels.contains(row.kernel))
        << fmt::format("the kernels were {}", run.kernels);
  }
}

}  // namespace kiln::test
