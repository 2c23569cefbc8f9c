// A program as it would be written for TensorRT: example_nvinfer_program MODEL.onnx NUMBER...
// The model has one fp32 input of shape [1, n]. Only the buffers come from kiln, so that it needs no GPU.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <cstdio>
#include <memory>
#include <vector>

namespace {

using namespace nvinfer1;

class Logger : public ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) std::fprintf(stderr, "%s\n", message);
  }
};

std::unique_ptr<IHostMemory> build(Logger& logger, const char* model) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  if (!parser->parseFromFile(model, 0)) return nullptr;

  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1 << 20);
  const ITensor* input = network->getInput(0);
  Dims shape = input->getDimensions();
  shape.d[0] = 1;
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (const auto limit : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    profile->setDimensions(input->getName(), limit, shape);
  }
  config->addOptimizationProfile(profile);
  return std::unique_ptr<IHostMemory>(builder->buildSerializedNetwork(*network, *config));
}

int run(const char* model, const std::vector<double>& numbers) {
  Logger logger;
  const std::unique_ptr<IHostMemory> plan = build(logger, model);
  if (!plan) return 1;
  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan->data(), plan->size()));
  if (!engine) return 1;
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  if (!context || !context->setInputShape(engine->getIOTensorName(0), Dims2(1, std::ssize(numbers))))
    return 1;

  const kiln::Device device;
  std::vector buffers{device.upload(kiln::Tensor::of(kiln::DType::F32, {1, std::ssize(numbers)}, numbers))};
  std::vector<void*> bindings{buffers[0].data};
  for (int i = 1; i < engine->getNbIOTensors(); ++i) {
    const Dims shape = context->getTensorShape(engine->getIOTensorName(i));
    bindings.push_back(
        buffers.emplace_back(device.allocate(kiln::DType::F32, {shape.d, shape.d + shape.nbDims})).data);
  }
  if (!context->executeV2(bindings.data())) return 1;
  for (int i = 1; i < engine->getNbIOTensors(); ++i) {
    std::printf("%s =", engine->getIOTensorName(i));
    for (const double value : device.download(buffers[i]).to_doubles()) std::printf(" %g", value);
    std::printf("\n");
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<double> numbers;
  for (int i = 2; i < argc; ++i) numbers.push_back(std::stod(argv[i]));
  return run(argv[1], numbers);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
