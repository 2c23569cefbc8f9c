// Builds y = relu(x w) from layers, saves it, loads it again and runs it: by_hand ENGINE_FILE
#include <cstdio>

#include "kiln/kiln.h"

int main(int argc, char** argv) try {
  using kiln::DType;
  if (argc != 2) throw kiln::Error("usage: by_hand ENGINE_FILE");

  kiln::Network network;  // or kiln::Network::from_onnx("model.onnx")
  network.add_input("x", DType::F32, {kiln::kUnknownExtent, 2});
  network.add_weight("w", kiln::Tensor::of(DType::F32, {2, 2}, {1, -1, 2, -2}));
  network.add_layer({.op_type = "MatMul", .inputs = {"x", "w"}, .outputs = {"product"}});
  network.add_layer({.op_type = "Relu", .inputs = {"product"}, .outputs = {"y"}});
  network.mark_output("y");

  kiln::BuilderConfig config;
  config.precision = DType::F16;
  config.profiles = {{.shapes = {{"x", {.min = {1, 2}, .opt = {8, 2}, .max = {64, 2}}}}}};
  kiln::build(network, config).save(argv[1]);

  kiln::Context context(kiln::load(argv[1]));
  const auto outputs = context.run({{"x", kiln::Tensor::of(DType::F32, {2, 2}, {1, 1, -1, 0})}});
  std::printf("y =");
  for (const float value : outputs[0].tensor.elements<float>()) std::printf(" %g", value);
  std::printf(" on %s\n", context.engine().device().name().c_str());
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
