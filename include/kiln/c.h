/* kiln's C interface, for C and for binding other languages. docs/c.md has an example.
 *
 * A function that can fail returns a status, and kiln_last_error() then gives the message. Arguments are
 * copied unless a comment says otherwise. Handles may be freed in any order, and freeing NULL does nothing.
 * Threads may share a network, a config that none of them changes, and an engine; a context serves one thread
 * at a time. */
#ifndef KILN_C_H
#define KILN_C_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The release of this header; kiln_version() gives that of the library. */
#define KILN_HEADER_VERSION "0.1.0"

typedef struct kiln_network kiln_network;
typedef struct kiln_config kiln_config;
typedef struct kiln_engine kiln_engine;
typedef struct kiln_context kiln_context;

typedef enum kiln_status {
  KILN_OK,
  KILN_ERROR,          /* a mistake in the model, the settings or the inputs */
  KILN_NULL_ARGUMENT,  /* a pointer that may not be NULL is */
  KILN_CANCELLED,      /* by the progress callback */
  KILN_INTERNAL_ERROR, /* a bug in kiln */
} kiln_status;

/* In memory every element takes whole bytes: one of under 8 bits sits in a byte's low bits. */
typedef enum kiln_dtype {
  KILN_BOOL,
  KILN_I2,
  KILN_I4,
  KILN_I8,
  KILN_I16,
  KILN_I32,
  KILN_I64,
  KILN_U2,
  KILN_U4,
  KILN_U8,
  KILN_U16,
  KILN_U32,
  KILN_U64,
  KILN_F4E2M1,
  KILN_F8E4M3,
  KILN_F8E4M3FNUZ,
  KILN_F8E5M2,
  KILN_F8E5M2FNUZ,
  KILN_F8E8M0,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64,
} kiln_dtype;

typedef enum kiln_log_level {
  KILN_LOG_DEBUG,
  KILN_LOG_INFO,
  KILN_LOG_WARNING,
  KILN_LOG_ERROR,
  KILN_LOG_OFF,
} kiln_log_level;

/* As kiln::ContextMemory. */
typedef enum kiln_memory {
  KILN_MEMORY_ON_DEMAND,
  KILN_MEMORY_STATIC,
  KILN_MEMORY_PER_PROFILE,
  KILN_MEMORY_CALLERS,
} kiln_memory;

/* A dense row-major array, or without `data` the description of one. A size that is not known is -1. */
typedef struct kiln_tensor {
  const char* name;
  kiln_dtype dtype;
  size_t rank;
  const int64_t* shape;
  void* data;
} kiln_tensor;

/* Any thread may call these. A progress callback returns false to cancel the work. */
typedef void (*kiln_log_callback)(void* user, kiln_log_level level, const char* message);
typedef bool (*kiln_progress_callback)(void* user, const char* phase, int64_t done, int64_t total);

const char* kiln_version(void);
/* The cause and the remedy of this thread's last failure; valid until its next. */
const char* kiln_last_error(void);
const char* kiln_status_name(kiln_status status);
/* NULL for a value that is none of the enum's. */
const char* kiln_log_level_name(kiln_log_level level);
const char* kiln_memory_name(kiln_memory memory);
/* "f32", "i64" and so on, and the bytes of an element; NULL and 0 for a value that is no type. */
const char* kiln_dtype_name(kiln_dtype dtype);
size_t kiln_dtype_size(kiln_dtype dtype);
/* Drops messages below `level`. Without a callback the others go to standard error. */
void kiln_set_log(kiln_log_level level, kiln_log_callback callback, void* user);

kiln_status kiln_load_plugin_library(const char* path);

kiln_status kiln_network_from_onnx(const char* path, kiln_network** network);
kiln_status kiln_network_from_onnx_bytes(const void* bytes, size_t size, kiln_network** network);
void kiln_network_free(kiln_network* network);

/* The settings and their defaults are those of kiln::BuilderConfig. Building checks their values. */
kiln_status kiln_config_new(kiln_config** config);
kiln_status kiln_config_set_device(kiln_config* config, const char* device);
kiln_status kiln_config_set_level(kiln_config* config, int level);
kiln_status kiln_config_set_knob(kiln_config* config, const char* name, const char* value);
kiln_status kiln_config_set_cache(kiln_config* config, bool use_cache);
kiln_status kiln_config_set_progress(kiln_config* config, kiln_progress_callback callback, void* user);
kiln_status kiln_config_set_precision(kiln_config* config, kiln_dtype precision);
kiln_status kiln_config_set_io_type(kiln_config* config, kiln_dtype io_type);
kiln_status kiln_config_set_tf32(kiln_config* config, bool tf32);
kiln_status kiln_config_keep_wide(kiln_config* config, const char* layer_pattern);
kiln_status kiln_config_add_architecture(kiln_config* config, const char* architecture);
kiln_status kiln_config_set_layer_precision(kiln_config* config, const char* layer_pattern,
                                            kiln_dtype precision);
/* "linear", "hwc8" and so on. The engine's port then has the stored shape. */
kiln_status kiln_config_set_io_format(kiln_config* config, const char* port, const char* format);
kiln_status kiln_config_set_refittable(kiln_config* config, bool refittable);
kiln_status kiln_config_set_workspace_limit(kiln_config* config, int64_t bytes);
kiln_status kiln_config_set_tiling(kiln_config* config, int level, int64_t l2_limit); /* negative: no limit */
/* Gives the config a cache that starts with those saved bytes; without any, `bytes` may be NULL. Builds and
 * loads add to it. */
kiln_status kiln_config_set_timing_cache(kiln_config* config, const void* bytes, size_t size);
kiln_status kiln_config_set_kernel_cache(kiln_config* config, const void* bytes, size_t size);
/* The caller releases `bytes` with free(). */
kiln_status kiln_config_save_timing_cache(const kiln_config* config, void** bytes, size_t* size);
kiln_status kiln_config_save_kernel_cache(const kiln_config* config, void** bytes, size_t* size);
/* "int8", "fp8", "int8-weights" or "int4-weights". It also permits fp16 for the rest. */
kiln_status kiln_config_set_quantization(kiln_config* config, const char* format);
/* A host tensor for each input, which is copied. Samples give the ranges, and the error is measured on them.
 */
kiln_status kiln_config_add_sample(kiln_config* config, const kiln_tensor* inputs, size_t count);
/* "minmax", "percentile" or "entropy". */
kiln_status kiln_config_set_calibration(kiln_config* config, const char* method, double percentile);
/* Ranges in TensorRT's format, to use instead of the samples'. */
kiln_status kiln_config_set_calibration_cache(kiln_config* config, const void* bytes, size_t size);
kiln_status kiln_config_set_max_error(kiln_config* config, double max_error);
kiln_status kiln_config_set_prune(kiln_config* config, bool prune);
/* Profiles are numbered from 0, without gaps. */
kiln_status kiln_config_set_shape_range(kiln_config* config, size_t profile, const char* input, size_t rank,
                                        const int64_t* min, const int64_t* opt, const int64_t* max);
void kiln_config_free(kiln_config* config);

/* In all three, `config` may be NULL. */
kiln_status kiln_build(const kiln_network* network, const kiln_config* config, kiln_engine** engine);
kiln_status kiln_load(const char* path, const kiln_config* config, kiln_engine** engine);
kiln_status kiln_load_bytes(const void* bytes, size_t size, const kiln_config* config, kiln_engine** engine);
kiln_status kiln_engine_save(const kiln_engine* engine, const char* path);
/* The caller releases `bytes` with free(). */
kiln_status kiln_engine_serialize(const kiln_engine* engine, void** bytes, size_t* size);
kiln_status kiln_engine_serialize_without_weights(const kiln_engine* engine, void** bytes, size_t* size);
/* Both fail unless the engine's build found them. The caller releases `bytes` with free(). */
kiln_status kiln_engine_calibration_cache(const kiln_engine* engine, void** bytes, size_t* size);
kiln_status kiln_engine_measured_error(const kiln_engine* engine, double* error);
/* The layers and ports as JSON. The caller releases `json` with free(). */
kiln_status kiln_engine_inspect(const kiln_engine* engine, char** json);
/* These give the engine and its contexts the weights of those names, which are in host memory, or those of a
 * like model. No run may be under way. */
kiln_status kiln_engine_refit(kiln_engine* engine, const kiln_tensor* weights, size_t count);
kiln_status kiln_engine_refit_from(kiln_engine* engine, const kiln_network* model);
/* What these three give lasts until the engine is refitted or its handle freed. The device is "cpu" or
 * "cuda:N". */
kiln_status kiln_engine_device(const kiln_engine* engine, const char** device);
kiln_status kiln_engine_inputs(const kiln_engine* engine, const kiln_tensor** inputs, size_t* count);
kiln_status kiln_engine_outputs(const kiln_engine* engine, const kiln_tensor** outputs, size_t* count);
kiln_status kiln_engine_profile_count(const kiln_engine* engine, size_t* count);
/* The memory that a context needs for intermediate values at a profile's largest shapes. */
kiln_status kiln_engine_arena_bytes(const kiln_engine* engine, int profile, size_t* bytes);
void kiln_engine_free(kiln_engine* engine);

kiln_status kiln_context_new(const kiln_engine* engine, kiln_context** context);
kiln_status kiln_context_new_with_memory(const kiln_engine* engine, kiln_memory memory,
                                         kiln_context** context);
/* Accepts only the shapes of that profile; -1 accepts those of any. */
kiln_status kiln_context_select_profile(kiln_context* context, int profile);
/* Uses the caller's device memory, aligned to 256 bytes, for intermediate values. NULL takes it back. */
kiln_status kiln_context_set_arena(kiln_context* context, void* address, size_t bytes);
/* Runs on host memory and waits. The outputs belong to the context, until it runs again. */
kiln_status kiln_context_run(kiln_context* context, const kiln_tensor* inputs, size_t input_count,
                             const kiln_tensor** outputs, size_t* output_count);
/* Running on device memory, which for the CPU is host memory. `data` is used in place until it is replaced.
 */
kiln_status kiln_context_set_input(kiln_context* context, const kiln_tensor* input);
kiln_status kiln_context_set_output(kiln_context* context, const kiln_tensor* output);
kiln_status kiln_context_use_stream(kiln_context* context, void* cuda_stream);
kiln_status kiln_context_enqueue(kiln_context* context);
kiln_status kiln_context_wait(kiln_context* context);
/* An output's shape for the inputs that are set, and where the last run put it. The name and the shape last
 * until the next such call. */
kiln_status kiln_context_output(kiln_context* context, const char* name, kiln_tensor* output);
void kiln_context_free(kiln_context* context);

#ifdef __cplusplus
}
#endif

#endif
