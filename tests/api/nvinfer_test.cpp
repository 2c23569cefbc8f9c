#include <NvOnnxParser.h>
#include <gmock/gmock.h>

#include "nvinfer_log.h"

namespace kiln::test {
namespace {

using namespace nvinfer1;
using testing::ElementsAre;
using testing::HasSubstr;

class Allocator : public IOutputAllocator {
 public:
  void* reallocateOutput(const char*, void*, std::uint64_t size, std::uint64_t) noexcept override {
    return (memory = Device().allocate(DType::U8, {static_cast<std::int64_t>(size)})).data;
  }
  void notifyShape(const char*, const Dims& dims) noexcept override {
    memory.shape = detail::extents_of(dims);
  }

  DeviceTensor memory;
};

// y = -x, with x as [n, 1, 1, 3] in memory.
std::unique_ptr<ICudaEngine> negating_engine(ILogger& logger) {
  Network network;
  network.add_input("x", DType::F32, {kUnknownExtent, 3, 1, 1});
  network.add_layer({"Neg", {"x"}, {"y"}});
  network.mark_output("y");
  BuilderConfig config;
  config.use_cache = false;
  config.io_formats = {{"x", IoFormat::Chw4}};
  config.profiles = {{.shapes = {{"x", ExtentRange::parse("1x3x1x1:2x3x1x1")}}}};
  const Engine engine = build(network, config);
  EXPECT_EQ(config_of(engine).profiles[0].shapes, config.profiles[0].shapes);
  EXPECT_EQ(config_of(engine).io_formats, config.io_formats);
  const Tensor plan = engine.serialize();
  return std::unique_ptr<ICudaEngine>(IRuntime(logger).deserializeCudaEngine(plan.data(), plan.bytes()));
}

TEST(NvInfer, DescribesTheModelsShapesInAnyFormat) {
  NvInferLog log;
  const auto engine = negating_engine(log);
  EXPECT_THAT(detail::extents_of(engine->getTensorShape("x")), ElementsAre(-1, 3, 1, 1));
  EXPECT_THAT(detail::extents_of(engine->getProfileShape("x", 0, OptProfileSelector::kMAX)),
              ElementsAre(2, 3, 1, 1));
  EXPECT_EQ(engine->getTensorFormat("x"), TensorFormat::kCHW4);
  EXPECT_EQ(engine->getTensorComponentsPerElement("x"), 4);
  EXPECT_EQ(engine->getTensorVectorizedDim("y"), -1);
  const std::unique_ptr<IEngineInspector> inspector(engine->createEngineInspector());
  EXPECT_THAT(inspector->getLayerInformation(0, LayerInformationFormat::kJSON), HasSubstr("TacticName"));
  EXPECT_EQ(log.take(), "");
}

TEST(NvInfer, LogsAFaultAndGoesOn) {
  Network network;
  network.add_input("x", DType::F32, {3});
  network.add_input("i", DType::I64, {1});
  network.add_layer({"Gather", {"x", "i"}, {"y"}});
  network.mark_output("y");
  const Tensor plan = build(network, {}).serialize();
  NvInferLog log;
  const std::unique_ptr<ICudaEngine> engine(IRuntime(log).deserializeCudaEngine(plan.data(), plan.bytes()));
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  const DeviceTensor x = Device().upload(Tensor::of(DType::F32, {3}, {5, 6, 7}));
  const DeviceTensor y = Device().allocate(DType::F32, {1});
  const auto log_of_run = [&](std::int64_t index) {
    const DeviceTensor i = Device().upload(Tensor::of_integers(DType::I64, {1}, {index}));
    EXPECT_TRUE(context->executeV2(std::array{x.data, i.data, y.data}.data()));
    return log.take();
  };
  EXPECT_THAT(log_of_run(99), HasSubstr("an index is out of range"));
  EXPECT_EQ(log_of_run(1), "");
}

TEST(NvInfer, ReportsMisuseAndOutlivesItsEngine) {
  NvInferLog log;
  const std::unique_ptr<IExecutionContext> context(negating_engine(log)->createExecutionContext());
  IEngineInspector inspector(context->getEngine());
  inspector.setExecutionContext(context.get());
  EXPECT_NE(inspector.getEngineInformation(LayerInformationFormat::kJSON), nullptr) << "without shapes";
  const DeviceTensor x = Device().upload(Tensor::of(DType::F32, {4}, {1, 2, 3, 99}));
  const std::pair<std::function<bool()>, const char*> mistakes[] = {
      {[&] { return context->enqueueV3(nullptr); }, "shape of input 'x' is not set"},
      {[&] { return context->setInputShape("x", Dims4(3, 3, 1, 1)); }, "outside the range"},
      {[&] { return context->setInputShape(nullptr, Dims4()); }, "null"},
      {[&] { return context->setTensorAddress("z", x.data); }, "no tensor named 'z'"},
      {[&] { return context->setOptimizationProfileAsync(1, nullptr); }, "no profile 1"},
      {[&] { return context->setInputShape("x", Dims4(1, 3, 1, 1)) && context->enqueueV3(nullptr); },
       "'x' has no address"},
      {[&] { return context->setTensorAddress("x", x.data) && context->enqueueV3(nullptr); },
       "'y' has no address"},
  };
  for (const auto& [mistake, message] : mistakes) {
    EXPECT_FALSE(mistake()) << message;
    EXPECT_THAT(log.take(), HasSubstr(message));
  }

  Allocator allocator;
  context->setOutputAllocator("y", &allocator);
  const std::array<void*, 2> bindings{x.data, nullptr};
  ASSERT_TRUE(context->executeV2(bindings.data())) << log.take();
  allocator.memory.dtype = DType::F32;
  EXPECT_THAT(Device().download(allocator.memory).to_doubles(), ElementsAre(-1, -2, -3));
}

TEST(NvInfer, ReportsABadModelAndABadProfile) {
  NvInferLog log;
  IBuilder builder(log);
  const std::unique_ptr<INetworkDefinition> network(builder.createNetworkV2(0));
  nvonnxparser::IParser parser(*network, log);
  EXPECT_FALSE(parser.parseFromFile("absent.onnx", 0));
  EXPECT_THAT(parser.getError(0)->desc(), HasSubstr("absent.onnx"));
  IBuilderConfig config(builder);
  IOptimizationProfile* profile = builder.createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims2(1, 1));
  EXPECT_EQ(config.addOptimizationProfile(profile), -1);
  EXPECT_EQ(builder.buildSerializedNetwork(*network, config), nullptr);
  EXPECT_THAT(log.take(), HasSubstr("no output"));
}

}  // namespace
}  // namespace kiln::test
