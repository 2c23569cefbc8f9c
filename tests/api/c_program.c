/* Uses and misuses the whole C interface, as C: c_program AFFINE.onnx DEVICE ENGINE_FILE
 * The model maps input[n, 3] to output = input * (1, 2, 3) and total = the sum of each row. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kiln/c.h"

static void expect(bool holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, what, kiln_last_error());
  exit(EXIT_FAILURE);
}
#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == KILN_OK)
#define FAILS(call, status, text) EXPECT((call) == (status) && strstr(kiln_last_error(), text))

static const int64_t kOneRow[] = {1, 3}, kTwoRows[] = {2, 3}, kThreeRows[] = {3, 3};
static float values[9] = {1, 1, 1, 2, 2, 2};

static bool cancel(void* calls, const char* phase, int64_t done, int64_t total) {
  *(int*)calls += phase[0] != '\0' && done <= total;
  return false;
}

static void count_message(void* count, kiln_log_level level, const char* message) {
  *(int*)count += level == KILN_LOG_DEBUG && message[0] != '\0';
}

static kiln_config* new_config(const char* device) {
  kiln_config* config;
  SUCCEEDS(kiln_config_new(&config));
  SUCCEEDS(kiln_config_set_device(config, device));
  SUCCEEDS(kiln_config_set_level(config, 0));
  SUCCEEDS(kiln_config_set_cache(config, false));
  SUCCEEDS(kiln_config_set_precision(config, KILN_F16));
  SUCCEEDS(kiln_config_set_tf32(config, false));
  SUCCEEDS(kiln_config_set_shape_range(config, 0, "input", 2, kOneRow, kOneRow, kTwoRows));
  return config;
}

static void test_refused_builds(const kiln_network* network, const char* device) {
  kiln_engine* engine;
  kiln_config* config = new_config(device);
  FAILS(kiln_build(NULL, config, &engine), KILN_NULL_ARGUMENT, "NULL");
  FAILS(kiln_config_set_precision(config, (kiln_dtype)31), KILN_ERROR, "31");
  FAILS(kiln_config_set_shape_range(config, 5, "input", 0, NULL, NULL, NULL), KILN_ERROR, "profile 5");
  int calls = 0;
  SUCCEEDS(kiln_config_set_progress(config, cancel, &calls));
  FAILS(kiln_build(network, config, &engine), KILN_CANCELLED, "cancelled");
  EXPECT(calls > 0 && engine == NULL);
  SUCCEEDS(kiln_config_set_progress(config, NULL, NULL));
  SUCCEEDS(kiln_config_add_architecture(config, "sm_1"));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "sm_1");
  SUCCEEDS(kiln_config_set_knob(config, "no_such_knob", "1"));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "no_such_knob");
  FAILS(kiln_load_bytes("not an engine", 13, NULL, &engine), KILN_ERROR, "engine");
  kiln_config_free(config);
}

static void test_description(const kiln_network* network, const char* device) {
  kiln_engine* engine;
  kiln_config* config = new_config(device);
  SUCCEEDS(kiln_config_set_io_type(config, KILN_F16));
  SUCCEEDS(kiln_config_keep_wide(config, "*"));
  SUCCEEDS(kiln_build(network, config, &engine));
  const kiln_tensor* ports;
  size_t count;
  SUCCEEDS(kiln_engine_inputs(engine, &ports, &count));
  EXPECT(count == 1 && ports[0].rank == 2 && ports[0].shape[0] == -1 && ports[0].shape[1] == 3);
  EXPECT(strcmp(kiln_dtype_name(ports[0].dtype), "f16") == 0 && kiln_dtype_size(ports[0].dtype) == 2);
  SUCCEEDS(kiln_engine_outputs(engine, &ports, &count));
  EXPECT(count == 2 && strcmp(ports[1].name, "total") == 0);
  const char* name;
  SUCCEEDS(kiln_engine_device(engine, &name));
  EXPECT(strstr(name, device) == name);
  kiln_engine_free(engine);
  kiln_config_free(config);
}

static void test_refitting(const kiln_network* network, const char* device) {
  kiln_engine *engine, *loaded;
  kiln_config* config = new_config(device);
  SUCCEEDS(kiln_config_set_refittable(config, true));
  SUCCEEDS(kiln_build(network, config, &engine));
  void* bytes;
  size_t size;
  SUCCEEDS(kiln_engine_serialize_without_weights(engine, &bytes, &size));
  SUCCEEDS(kiln_load_bytes(bytes, size, config, &loaded));
  free(bytes);

  float tens[3] = {10, 10, 10};
  const int64_t three = 3;
  const kiln_tensor scale = {"scale", KILN_F32, 1, &three, tens};
  const kiln_tensor input = {"input", KILN_F32, 2, kTwoRows, values};
  kiln_context* context;
  const kiln_tensor* outputs;
  SUCCEEDS(kiln_context_new_with_memory(loaded, KILN_MEMORY_STATIC, &context));
  for (int i = 0; i < 2; ++i) {
    SUCCEEDS(i == 0 ? kiln_engine_refit(loaded, &scale, 1) : kiln_engine_refit_from(loaded, network));
    SUCCEEDS(kiln_context_run(context, &input, 1, &outputs, &size));
    EXPECT(((float*)outputs[0].data)[2] == values[2] * (i == 0 ? 10 : 3));
  }
  kiln_context_free(context);

  char* json;
  SUCCEEDS(kiln_engine_inspect(engine, &json));
  EXPECT(strstr(json, "TacticName") != NULL);
  free(json);
  kiln_engine_free(engine);
  kiln_engine_free(loaded);
  SUCCEEDS(kiln_config_set_layer_precision(config, "absent*", KILN_F16));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "absent*");
  SUCCEEDS(kiln_config_set_io_format(config, "input", "hwc"));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "hwc needs");
  FAILS(kiln_load_plugin_library("absent.so"), KILN_ERROR, "absent.so");
  kiln_config_free(config);
}

static void test_caches(const kiln_network* network, const char* device) {
  kiln_engine* engine;
  kiln_config* config = new_config(device);
  void* bytes;
  size_t empty, filled;
  FAILS(kiln_config_save_timing_cache(config, &bytes, &empty), KILN_ERROR, "no such cache");
  SUCCEEDS(kiln_config_set_kernel_cache(config, NULL, 0));
  SUCCEEDS(kiln_config_save_kernel_cache(config, &bytes, &empty));
  free(bytes);
  SUCCEEDS(kiln_build(network, config, &engine));
  kiln_engine_free(engine);
  SUCCEEDS(kiln_config_save_kernel_cache(config, &bytes, &filled));
  EXPECT(filled > empty);
  SUCCEEDS(kiln_config_set_kernel_cache(config, bytes, filled));
  FAILS(kiln_config_set_timing_cache(config, bytes, filled), KILN_ERROR, "not a timing cache");
  free(bytes);
  SUCCEEDS(kiln_config_set_tiling(config, 9, -1));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "tiling level");
  kiln_config_free(config);
}

static void test_calibration(const kiln_network* network, const char* device) {
  kiln_engine* engine;
  kiln_config* config = new_config(device);
  FAILS(kiln_config_set_quantization(config, "int7"), KILN_ERROR, "not a precision");
  FAILS(kiln_config_set_calibration(config, "guess", 0), KILN_ERROR, "not a method");
  SUCCEEDS(kiln_config_set_quantization(config, "int8"));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "does not invent");

  float sample[3] = {0.1F, 0.2F, 0.3F};
  const kiln_tensor input = {"input", KILN_F32, 2, kOneRow, sample};
  SUCCEEDS(kiln_config_add_sample(config, &input, 1));
  memset(sample, 0xff, sizeof sample); /* NaN, which the copy does not hold */
  SUCCEEDS(kiln_config_set_calibration(config, "percentile", 99));
  SUCCEEDS(kiln_config_set_prune(config, true));
  SUCCEEDS(kiln_config_set_max_error(config, 0.01));
  SUCCEEDS(kiln_build(network, config, &engine));
  double error = -1;
  SUCCEEDS(kiln_engine_measured_error(engine, &error));
  EXPECT(error >= 0 && error <= 0.01);
  void* bytes;
  size_t size;
  FAILS(kiln_engine_calibration_cache(engine, &bytes, &size), KILN_ERROR, "not calibrated"); /* no product */
  kiln_engine_free(engine);
  SUCCEEDS(kiln_config_set_calibration_cache(config, "junk", 4));
  FAILS(kiln_build(network, config, &engine), KILN_ERROR, "line 1");
  kiln_config_free(config);
}

static void test_profiles_and_memory(const kiln_engine* engine) {
  kiln_context* context;
  size_t count, bytes;
  SUCCEEDS(kiln_engine_profile_count(engine, &count));
  EXPECT(count == 1 && strcmp(kiln_memory_name(KILN_MEMORY_PER_PROFILE), "per_profile") == 0);
  FAILS(kiln_engine_arena_bytes(engine, 1, &bytes), KILN_ERROR, "no profile 1");
  FAILS(kiln_context_new_with_memory(engine, (kiln_memory)7, &context), KILN_ERROR, "7");
  SUCCEEDS(kiln_context_new_with_memory(engine, KILN_MEMORY_CALLERS, &context));
  FAILS(kiln_context_select_profile(context, 1), KILN_ERROR, "no profile 1");
  FAILS(kiln_context_set_arena(context, (void*)1, 256), KILN_ERROR, "aligned");
  kiln_context_free(context);
}

static void test_host_runs(kiln_context* context) {
  const kiln_tensor* outputs;
  size_t count;
  const kiln_tensor misnamed = {"inpt", KILN_F32, 2, kTwoRows, values};
  const kiln_tensor too_large = {"input", KILN_F32, 2, kThreeRows, values};
  const kiln_tensor no_data = {"input", KILN_F32, 2, kTwoRows, NULL};
  const kiln_tensor input = {"input", KILN_F32, 2, kTwoRows, values};
  FAILS(kiln_context_run(context, &misnamed, 1, &outputs, &count), KILN_ERROR, "did you mean 'input'");
  FAILS(kiln_context_run(context, &too_large, 1, &outputs, &count), KILN_ERROR, "outside");
  FAILS(kiln_context_run(context, &no_data, 1, &outputs, &count), KILN_NULL_ARGUMENT, "NULL");
  FAILS(kiln_context_run(context, NULL, 0, &outputs, &count), KILN_ERROR, "'input'");
  SUCCEEDS(kiln_context_run(context, &input, 1, &outputs, &count));
  EXPECT(count == 2 && outputs[1].shape[0] == 2 && ((float*)outputs[1].data)[1] == 6);
}

static void test_runs_in_place(kiln_context* context) {
  float result[6] = {0};
  const kiln_tensor input = {"input", KILN_F32, 2, kTwoRows, values};
  const kiln_tensor too_small = {"output", KILN_F32, 2, kOneRow, result};
  const kiln_tensor output = {"output", KILN_F32, 2, kTwoRows, result};
  FAILS(kiln_context_enqueue(context), KILN_ERROR, "'input'");
  SUCCEEDS(kiln_context_set_input(context, &input));
  SUCCEEDS(kiln_context_set_output(context, &too_small));
  FAILS(kiln_context_enqueue(context), KILN_ERROR, "'output'");
  SUCCEEDS(kiln_context_set_output(context, &output));
  SUCCEEDS(kiln_context_use_stream(context, NULL));
  SUCCEEDS(kiln_context_enqueue(context));
  SUCCEEDS(kiln_context_wait(context));
  kiln_tensor total;
  SUCCEEDS(kiln_context_output(context, "total", &total));
  EXPECT(result[5] == 6 && total.shape[0] == 2 && ((float*)total.data)[0] == 3);
}

int main(int argc, char** argv) {
  EXPECT(argc == 4);
  const char* device = argv[2];
  kiln_network* network;
  FAILS(kiln_network_from_onnx_bytes("junk", 4, &network), KILN_ERROR, "ONNX");
  SUCCEEDS(kiln_network_from_onnx(argv[1], &network));
  test_refused_builds(network, device);
  test_description(network, device);
  test_refitting(network, device);
  test_caches(network, device);
  test_calibration(network, device);

  int messages = 0;
  kiln_config* config = new_config(device);
  kiln_engine *built, *loaded, *copied;
  kiln_set_log(KILN_LOG_DEBUG, count_message, &messages);
  SUCCEEDS(kiln_build(network, config, &built));
  kiln_set_log(KILN_LOG_WARNING, NULL, NULL);
  EXPECT(messages > 0);
  kiln_network_free(network);

  void* bytes;
  size_t size;
  SUCCEEDS(kiln_engine_save(built, argv[3]));
  SUCCEEDS(kiln_load(argv[3], config, &loaded));
  SUCCEEDS(kiln_engine_serialize(loaded, &bytes, &size));
  SUCCEEDS(kiln_config_set_device(config, "cpu"));
  SUCCEEDS(kiln_load_bytes(bytes, size, config, &copied));
  free(bytes);

  test_profiles_and_memory(loaded);
  kiln_context *on_device, *on_cpu;
  SUCCEEDS(kiln_context_new(loaded, &on_device));
  SUCCEEDS(kiln_context_new(copied, &on_cpu));
  kiln_config_free(config);
  kiln_engine_free(built);
  kiln_engine_free(loaded);
  kiln_engine_free(copied);
  test_host_runs(on_device);
  test_runs_in_place(on_cpu);
  kiln_context_free(on_device);
  kiln_context_free(on_cpu);
  kiln_context_free(NULL);
  EXPECT(strcmp(kiln_version(), KILN_HEADER_VERSION) == 0);
  printf("kiln %s\n", kiln_version());
  return EXIT_SUCCESS;
}
