// The C interface: running an engine.
#include "api/c_bridge.h"

using namespace kiln;
using namespace kiln::c;

kiln_status kiln_context_new(const kiln_engine* engine, kiln_context** context) {
  return kiln_context_new_with_memory(engine, KILN_MEMORY_ON_DEMAND, context);
}

kiln_status kiln_context_new_with_memory(const kiln_engine* engine, kiln_memory memory,
                                         kiln_context** context) {
  return create(context, [&] {
    require(kiln_memory_name(memory) != nullptr, "{} is not a kind of memory", static_cast<int>(memory));
    return kiln_context{Context(present(engine)->value, static_cast<ContextMemory>(memory))};
  });
}

kiln_status kiln_context_select_profile(kiln_context* context, int profile) {
  return guarded([&] { present(context)->value.select_profile(profile); });
}

kiln_status kiln_context_set_arena(kiln_context* context, void* address, size_t bytes) {
  return guarded([&] { present(context)->value.set_arena(address, bytes); });
}

kiln_status kiln_context_run(kiln_context* context, const kiln_tensor* inputs, size_t input_count,
                             const kiln_tensor** outputs, size_t* output_count) {
  return guarded([&] {
    // The inputs may be the last results.
    auto results = present(context)->value.run(borrowed(inputs, input_count));
    context->results = std::move(results);
    context->result_views.clear();
    for (const auto& [name, tensor] : context->results) {
      context->result_views.push_back(to_c(name, tensor.dtype(), tensor.shape(), tensor.data()));
    }
    hand_out(context->result_views, outputs, output_count);
  });
}

kiln_status kiln_context_set_input(kiln_context* context, const kiln_tensor* input) {
  return guarded(
      [&] { present(context)->value.set_input(present(present(input)->name), from_c(*present(input))); });
}

kiln_status kiln_context_set_output(kiln_context* context, const kiln_tensor* output) {
  return guarded(
      [&] { present(context)->value.set_output(present(present(output)->name), from_c(*present(output))); });
}

kiln_status kiln_context_use_stream(kiln_context* context, void* cuda_stream) {
  return guarded([&] { present(context)->value.use_stream(cuda_stream); });
}

kiln_status kiln_context_enqueue(kiln_context* context) {
  return guarded([&] { present(context)->value.enqueue(); });
}

kiln_status kiln_context_wait(kiln_context* context) {
  return guarded([&] { present(context)->value.wait(); });
}

kiln_status kiln_context_output(kiln_context* context, const char* name, kiln_tensor* output) {
  return guarded([&] {
    const PortInfo& port = present(context)->value.engine().output(present(name));
    const DeviceTensor tensor = context->value.output(name);
    context->output_shape = tensor.shape;
    *present(output) = to_c(port.name, tensor.dtype, context->output_shape, tensor.data);
  });
}

void kiln_context_free(kiln_context* context) { delete context; }
