/* Runs a model that has one float input on numbers from the command line: run_model MODEL.onnx NUMBER...
 * The numbers make one row. */
#include <stdio.h>
#include <stdlib.h>

#include "kiln/c.h"

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s: %s\n", kiln_status_name(status), kiln_last_error());
  exit(EXIT_FAILURE);
}

static void print(const kiln_tensor* tensor) {
  int64_t size = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) size *= tensor->shape[axis];
  printf("%s =", tensor->name);
  for (int64_t i = 0; tensor->dtype == KILN_F32 && i < size; ++i) printf(" %g", ((float*)tensor->data)[i]);
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: run_model MODEL.onnx NUMBER...\n");
    return EXIT_FAILURE;
  }
  kiln_network* network;
  kiln_engine* engine;
  kiln_context* context;
  check(kiln_network_from_onnx(argv[1], &network));
  check(kiln_build(network, NULL, &engine));
  check(kiln_context_new(engine, &context));

  const kiln_tensor* ports;
  size_t count;
  check(kiln_engine_inputs(engine, &ports, &count));
  float values[argc - 2];
  for (int i = 2; i < argc; ++i) values[i - 2] = strtof(argv[i], NULL);
  const int64_t shape[] = {1, argc - 2};
  const kiln_tensor input = {count > 0 ? ports[0].name : NULL, KILN_F32, 2, shape, values};

  const kiln_tensor* outputs;
  check(kiln_context_run(context, &input, 1, &outputs, &count));
  for (size_t i = 0; i < count; ++i) print(&outputs[i]);

  kiln_context_free(context);
  kiln_engine_free(engine);
  kiln_network_free(network);
  return EXIT_SUCCESS;
}
