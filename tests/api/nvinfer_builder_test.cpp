// The builder of NvInfer.h, and what its settings do to the engine.
#include <NvOnnxParser.h>
#include <gmock/gmock.h>

#include "nvinfer_log.h"

namespace kiln::test {
namespace {

using namespace nvinfer1;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kWidth = 32;

// Protobuf's wire format, for fields of under 16,384 bytes and numbers under 128.
std::string field(int number, const std::string& bytes) {
  const std::size_t size = bytes.size();
  return std::string{char(number << 3 | 2), char(size | 0x80), char(size >> 7)} + bytes;
}
std::string field(int number, int value) { return {char(number << 3), char(value)}; }

/// y = op(x, w), where x is [n, kWidth] and all of w is `factor`. For a MatMul, w is square.
std::string scaling_model(float factor, const std::string& op = "Mul") {
  const bool is_square = op == "MatMul";
  const std::vector<float> w(is_square ? kWidth * kWidth : kWidth, factor);
  const std::string shape = field(1, field(2, "n")) + field(1, field(1, kWidth));
  const std::string type = field(2, field(1, field(1, 1) + field(2, shape)));
  const std::string weight =
      field(1, kWidth) + (is_square ? field(1, kWidth) : "") + field(2, 1) + field(8, "w") +
      field(9, std::string(reinterpret_cast<const char*>(w.data()), sizeof(float) * w.size()));
  const std::string node = field(1, "x") + field(1, "w") + field(2, "y") + field(4, op);
  const std::string graph =
      field(1, node) + field(5, weight) + field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
  return field(1, 8) + field(7, graph) + field(8, field(2, 17));
}

class NvInferBuilder : public testing::Test {
 protected:
  void SetUp() override {
    const std::string model = scaling_model(2);
    ASSERT_TRUE(nvonnxparser::IParser(network, log).parse(model.data(), model.size())) << log.take();
    configure();
  }

  void configure() {
    config.reset();
    config.setFlag(BuilderFlag::kDISABLE_COMPILATION_CACHE);
    config.setBuilderOptimizationLevel(0);
    IOptimizationProfile* profile = builder.createOptimizationProfile();
    for (const auto selector : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX})
      profile->setDimensions("x", selector, Dims2(1 + static_cast<int>(selector), kWidth));
    config.addOptimizationProfile(profile);
  }

  std::unique_ptr<ICudaEngine> engine() {
    return std::unique_ptr<ICudaEngine>(builder.buildEngineWithConfig(network, config));
  }

  /// What becomes of a row of ones.
  double factor_of(IExecutionContext& context) {
    const DeviceTensor x = Device().upload(Tensor::of(DType::F32, {kWidth}, std::vector<double>(kWidth, 1)));
    const DeviceTensor y = Device().allocate(DType::F32, {kWidth});
    const std::array<void*, 2> bindings{x.data, y.data};
    EXPECT_TRUE(context.setInputShape("x", Dims2(1, kWidth)) && context.executeV2(bindings.data()))
        << log.take();
    return Device().download(y).to_doubles().back();
  }

  NvInferLog log;
  IBuilder builder{log};
  INetworkDefinition network{builder, 0};
  IBuilderConfig config{builder};
};

TEST_F(NvInferBuilder, RefusesOrIgnoresAloudWhatKilnLacks) {
  const struct {
    std::function<void()> set;
    bool builds;
    const char* message;
  } cases[] = {
      {[&] { config.setDefaultDeviceType(DeviceType::kDLA); }, false, "DLA"},
      {[&] { config.setEngineCapability(EngineCapability::kSAFETY); }, false, "safety"},
      {[&] { config.setRuntimePlatform(RuntimePlatform::kWINDOWS_AMD64); }, false, "Linux"},
      {[&] { config.setFlag(BuilderFlag::kSTRICT_NANS); }, false, "kSTRICT_NANS is refused"},
      {[&] { config.setNbComputeCapabilities(1); }, false, "slot"},
      {[&] { config.setFlag(BuilderFlag::kWEIGHT_STREAMING); }, true, "kWEIGHT_STREAMING has no effect"},
      {[&] { config.setPreviewFeature(PreviewFeature::kPROFILE_SHARING_0806, true); }, true, "no effect"},
      {[&] { config.setTacticSources(1 << 20); }, true, "not a mask"},
      {[&] { builder.setMaxThreads(0); }, true, "at least 1"},
  };
  for (const auto& [set, builds, message] : cases) {
    configure();
    set();
    EXPECT_EQ(builder.isNetworkSupported(network, config), builds) << message;
    EXPECT_THAT(log.take(), HasSubstr(message));
  }
}

TEST_F(NvInferBuilder, SettingsReachTheEngine) {
  config.setFlag(BuilderFlag::kFP16);
  config.setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 4096);
  config.setProfilingVerbosity(ProfilingVerbosity::kNONE);
  ASSERT_TRUE(config.setNbComputeCapabilities(1) && config.setComputeCapability(ComputeCapability::kSM75, 0));
  const std::unique_ptr<IHostMemory> plan(builder.buildSerializedNetwork(network, config));
  ASSERT_NE(plan, nullptr) << log.take();
  const Engine own = load_bytes({static_cast<const char*>(plan->data()), plan->size()}, {.use_cache = false});
  EXPECT_EQ(config_of(own).precision, DType::F16);
  EXPECT_EQ(config_of(own).workspace_limit, 4096);
  EXPECT_THAT(own.targets(), testing::Contains("cuda sm_75"));
  EXPECT_EQ(ICudaEngine(builder, own).getProfilingVerbosity(), ProfilingVerbosity::kNONE);
}

TEST_F(NvInferBuilder, PhasesNestAndCanBeCancelled) {
  struct Monitor : IProgressMonitor {
    void phaseStart(const char* phase, const char* parent, std::int32_t) noexcept override {
      EXPECT_EQ(parent == nullptr ? "" : parent, open.back());
      open.emplace_back(phase);
    }
    bool stepComplete(const char*, std::int32_t) noexcept override { return goes_on; }
    void phaseFinish(const char*) noexcept override { open.pop_back(); }

    std::vector<std::string> open{""};
    bool goes_on = true;
  } monitor;
  config.setProgressMonitor(&monitor);
  EXPECT_NE(engine(), nullptr);
  monitor.goes_on = false;
  EXPECT_EQ(engine(), nullptr);
  EXPECT_THAT(log.take(), HasSubstr("cancelled"));
  EXPECT_THAT(monitor.open, ElementsAre(""));
}

TEST_F(NvInferBuilder, AStrippedEngineIsRefittedAndItsContextFollows) {
  config.setFlag(BuilderFlag::kSTRIP_PLAN);
  const auto stripped = engine();
  EXPECT_EQ(stripped->getEngineStat(EngineStat::kSTRIPPED_WEIGHTS_SIZE), sizeof(float) * kWidth);
  EXPECT_EQ(stripped->createExecutionContext(), nullptr);
  EXPECT_THAT(log.take(), HasSubstr("must be refitted"));

  const std::unique_ptr<IRefitter> refitter(createInferRefitter(*stripped, log));
  const char* missing = nullptr;
  ASSERT_EQ(refitter->getMissingWeights(1, &missing), 1);
  const std::vector<float> threes(kWidth, 3);
  EXPECT_FALSE(refitter->setNamedWeights(missing, {DataType::kFLOAT, threes.data(), kWidth - 1}));
  ASSERT_TRUE(refitter->setNamedWeights(missing, {DataType::kFLOAT, threes.data(), kWidth}) &&
              refitter->refitCudaEngine());
  const std::unique_ptr<IExecutionContext> context(stripped->createExecutionContext());
  EXPECT_EQ(factor_of(*context), 3);

  const std::string other = scaling_model(5);
  ASSERT_TRUE(nvonnxparser::IParserRefitter(*refitter, log).refitFromBytes(other.data(), other.size()));
  ASSERT_TRUE(refitter->refitCudaEngineAsync(nullptr));
  EXPECT_EQ(factor_of(*context), 5);
}

TEST_F(NvInferBuilder, ACalibratorGivesTheRangesOnceAndThenItsCache) {
  struct Halves : IInt8MinMaxCalibrator {
    std::int32_t getBatchSize() const noexcept override { return 1; }
    bool getBatch(void** bindings, const char**, std::int32_t) noexcept override {
      *bindings = batch.data;
      return ++calls == 1;
    }
    const void* readCalibrationCache(std::size_t& length) noexcept override {
      length = cache.size();
      return cache.data();
    }
    void writeCalibrationCache(const void* bytes, std::size_t length) noexcept override {
      cache.assign(static_cast<const char*>(bytes), length);
    }

    DeviceTensor batch =
        Device().upload(Tensor::of(DType::F32, {2, kWidth}, std::vector<double>(2 * kWidth, 0.5)));
    std::string cache;
    int calls = 0;
  } calibrator;
  INetworkDefinition product(builder, 0);
  const std::string model = scaling_model(1, "MatMul");
  ASSERT_TRUE(nvonnxparser::IParser(product, log).parse(model.data(), model.size()));
  config.setFlag(BuilderFlag::kINT8);
  config.setInt8Calibrator(&calibrator);
  for (int build = 0; build < 2; ++build) {
    const std::unique_ptr<ICudaEngine> built(builder.buildEngineWithConfig(product, config));
    ASSERT_NE(built, nullptr) << log.take();
    const std::unique_ptr<IExecutionContext> context(built->createExecutionContext());
    EXPECT_NEAR(factor_of(*context), 1.1 * 0.5 * kWidth, 1e-3);  // ones are clipped to the range plus 10%
    EXPECT_EQ(calibrator.calls, 2);
  }
}

TEST_F(NvInferBuilder, AContextTellsWhatItLacksAndThenItsShapes) {
  config.setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
  const auto built = engine();
  const std::unique_ptr<IExecutionContext> context(built->createExecutionContext());
  const char* lacking = nullptr;
  ASSERT_EQ(context->inferShapes(1, &lacking), 1);
  EXPECT_STREQ(lacking, "x");
  EXPECT_EQ(context->getMaxOutputSize("y"), -1);
  ASSERT_TRUE(context->setInputShape("x", Dims2(3, kWidth)));
  EXPECT_EQ(context->inferShapes(0, nullptr), 0);
  EXPECT_EQ(context->getMaxOutputSize("y"), 3 * kWidth * sizeof(float));
  EXPECT_THAT(detail::extents_of(context->getTensorStrides("y")), ElementsAre(kWidth, 1));

  const std::unique_ptr<IEngineInspector> inspector(built->createEngineInspector());
  EXPECT_THAT(inspector->getEngineInformation(LayerInformationFormat::kONELINE), HasSubstr("2x32"));
  inspector->setExecutionContext(context.get());
  EXPECT_THAT(inspector->getEngineInformation(LayerInformationFormat::kONELINE), HasSubstr("3x32"));
}

}  // namespace
}  // namespace kiln::test
