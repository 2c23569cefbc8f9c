#include "builder/build.h"

#include <gmock/gmock.h>

#include "base/file.h"
#include "builder/settings_record.h"
#include "support/engines.h"
#include "support/surroundings.h"

namespace kiln::test {
namespace {

using builder::BuildSettings;
using network::Network;
using network::Size;
using runtime::Context;
using runtime::EnginePtr;
using testing::HasSubstr;

BuildSettings on_cpu() {
  BuildSettings settings;
  settings.device = "cpu";
  settings.tuning = kUntuned;
  return settings;
}

Profile profile_of(std::string_view range) { return {.shapes = {{"x", ExtentRange::parse(range)}}}; }

/// y = relu(x w), where every weight is a half.
Network dense_layer() {
  return {
      .inputs = {{"x", DType::F32, std::vector<Size>{{Size::kDynamic, "batch"}, {32}}}},
      .outputs = {{"y"}},
      .weights = {{"w", Tensor::of(DType::F32, {32, 16}, std::vector(512, 0.5))}},
      .layers = {{"dense", "MatMul", {"x", "w"}, {"product"}}, {"activation", "Relu", {"product"}, {"y"}}}};
}

Tensor filled(Extents shape, double value, DType dtype = DType::F32) {
  const i64 size = Tensor(dtype, shape).size();
  return Tensor::of(dtype, std::move(shape), std::vector(size, value));
}

testing::AssertionResult computes_dense_layer(const EnginePtr& engine, i64 batch, DType dtype = DType::F32) {
  Context context(engine);
  return tensors_match(run(context, {filled({batch, 32}, 3, dtype)}).at(0), filled({batch, 16}, 48, dtype),
                       kExact);
}

/// A sum over the axes that an input names.
Network sum_over_given_axes() {
  return {
      .inputs = {{"x", DType::F32, std::vector<Size>{{}, {3}}}, {"axes", DType::I64, std::vector<Size>{{1}}}},
      .outputs = {{"y"}},
      .layers = {{"sum", "ReduceSum", {"x", "axes"}, {"y"}, {{"keepdims", i64{0}}}}}};
}

std::string bytes_of(const EnginePtr& engine) {
  return std::string(as_text(runtime::serialize_engine(engine->contents())));
}

TEST(Build, ADynamicInputTakesAnySize) {
  const EnginePtr engine = builder::build_engine(dense_layer(), on_cpu());
  EXPECT_EQ(engine->outputs().at(0).shape, (Extents{kUnknownExtent, 16}));
  EXPECT_EQ(engine->weight_bytes(), 512 * 4 + 4);
  for (const i64 batch : {1, 0, 1000}) EXPECT_TRUE(computes_dense_layer(engine, batch));
}

TEST(Build, OneGraphServesAllProfiles) {
  BuildSettings settings = on_cpu();
  settings.profiles = {profile_of("2x32")};
  EXPECT_EQ(builder::build_engine(dense_layer(), settings)->inputs().at(0).shape, (Extents{2, 32}));

  settings.profiles.push_back(profile_of("8x32:16x32"));
  const EnginePtr engine = builder::build_engine(dense_layer(), settings);
  EXPECT_EQ(engine->graph().inputs().at(0).value.dim(0).bounds(), (Bounds{2, 16}));
  for (const i64 batch : {2, 9}) EXPECT_TRUE(computes_dense_layer(engine, batch));
  EXPECT_THAT(error_of([&] { Context(engine).run({{"x", filled({5, 32}, 1)}}); }),
              HasSubstr("none of the 2 profiles"));
}

TEST(Build, RefusesBadSettings) {
  const struct {
    std::function<void(BuildSettings&)> change;
    std::string_view message;
  } cases[] = {
      {[](BuildSettings& s) { s.device = "gpu"; }, "no device called 'gpu'"},
      {[](BuildSettings& s) { s.device = "cuda:-1"; }, "no device called 'cuda:-1'"},
      {[](BuildSettings& s) { s.knobs = {{"turbo", "1"}}; }, "turbo"},
      {[](BuildSettings& s) { s.tuning.level = -1; }, "level must be 0 to 5"},
      {[](BuildSettings& s) { s.profiles = {profile_of("4x32:2x32:8x32")}; }, "is not a range"},
      {[](BuildSettings& s) { s.profiles = {profile_of("1x32"), profile_of("32")}; },
       "ranges of different ranks"},
      {[](BuildSettings& s) { s.architectures = {"sm_12"}; }, "sm_12"},
      {[](BuildSettings& s) { s.progress = [](const ProgressEvent& event) { return event.done == 0; }; },
       "cancelled"},
  };
  for (const auto& [change, message] : cases) {
    BuildSettings settings = on_cpu();
    change(settings);
    EXPECT_THAT(error_of([&] { builder::build_engine(dense_layer(), settings); }), HasSubstr(message));
  }
}

TEST(Build, AutoSaysWhichDeviceItTookAndCudaNeedsAGpu) {
  const LogCapture log(LogLevel::Info);
  BuildSettings settings = on_cpu();
  settings.device = "auto";
  const EnginePtr engine = builder::build_engine(dense_layer(), settings);
  EXPECT_THAT(log.text(), HasSubstr("using " + engine->device().name));
  EXPECT_TRUE(computes_dense_layer(engine, 3));
  settings.device = "cuda";
  EXPECT_EQ(error_of([&] { builder::build_engine(dense_layer(), settings); }) == "no error",
            gpu() != nullptr);
}

TEST(Build, PrecisionAndExtraOutputsReachTheGraph) {
  BuildSettings settings = on_cpu();
  settings.precision = DType::F16;
  settings.io_type = DType::F16;
  settings.extra_outputs = {"product"};
  const EnginePtr engine = builder::build_engine(dense_layer(), settings);
  EXPECT_EQ(engine->outputs().at(1).name, "product");
  EXPECT_LT(engine->weight_bytes(), 512 * 4);
  EXPECT_TRUE(computes_dense_layer(engine, 3, DType::F16));
}

TEST(Build, DumpsEachStage) {
  const ScratchFolder folder;
  const ScopedVariable variable("KILN_DUMP", folder.path() / "dump");
  builder::build_engine(dense_layer(), on_cpu());
  std::vector<std::string> stages;
  for (const auto& file : std::filesystem::directory_iterator(folder.path() / "dump")) {
    const std::string name = file.path().stem();
    stages.push_back(name.substr(name.find('-') + 1));
    EXPECT_THAT(std::string(as_text(read_file(file))), HasSubstr("matmul")) << name;
  }
  EXPECT_THAT(stages, testing::UnorderedElementsAre("lowered", "simplified", "typed", "folded", "prepared",
                                                    "schedule"));
}

TEST(Load, GivesTheSameEngineWhateverBecomesOfTheFile) {
  const ScratchFolder folder;
  BuildSettings settings = on_cpu();
  settings.knobs = {{"threads", "1"}};
  const EnginePtr built = builder::build_engine(dense_layer(), settings);
  runtime::write_engine_file(built->contents(), folder.path() / "a.kiln");
  const EnginePtr loaded = builder::load_engine(folder.path() / "a.kiln", on_cpu());
  std::filesystem::resize_file(folder.path() / "a.kiln", 0);

  EXPECT_TRUE(computes_dense_layer(loaded, 7));
  EXPECT_EQ(&loaded->backend(), &built->backend());
  EXPECT_TRUE(bytes_of(loaded) == bytes_of(built));
  EXPECT_TRUE(bytes_of(builder::build_engine(dense_layer(), settings)) == bytes_of(built));
}

TEST(Load, KeepsTheWorkspaceLimitUnlessGivenAnother) {
  BuildSettings settings = on_cpu();
  settings.tuning.workspace_limit = 4096;
  const runtime::EngineContents contents = builder::build_engine(dense_layer(), settings)->contents();
  EXPECT_EQ(builder::completed_by(contents, on_cpu()).tuning.workspace_limit, 4096);
  settings.tuning.workspace_limit = 0;
  EXPECT_EQ(builder::completed_by(contents, settings).tuning.workspace_limit, 0);
}

TEST(Load, LeavesOutStoredKnobsThatTheDeviceDoesNotTake) {
  runtime::EngineContents contents = builder::build_engine(dense_layer(), on_cpu())->contents();
  contents.knobs = {{"retired", "1"}, {"pairs", "many"}, {"threads", "1"}};
  const LogCapture log(LogLevel::Warning);
  const EnginePtr engine = builder::load_engine_bytes(as_text(runtime::serialize_engine(contents)), on_cpu());
  EXPECT_THAT(log.text(), testing::AllOf(HasSubstr("no knob 'retired'"), HasSubstr("not 'many'")));
  EXPECT_THAT(engine->device().name, HasSubstr("1 thread)"));
  EXPECT_TRUE(computes_dense_layer(engine, 2));
}

TEST(Load, MakesASectionThatIsMissingAndSaysSo) {
  BuildSettings settings = on_cpu();
  settings.architectures = {"8.9", "sm_89", "75"};
  runtime::EngineContents contents = builder::build_engine(dense_layer(), settings)->contents();
  ASSERT_EQ(contents.sections.size(), 3);
  EXPECT_FALSE(contents.sections[0].binaries.empty());
  contents.sections.pop_back();

  const LogCapture log(LogLevel::Info);
  const EnginePtr engine = builder::load_engine_bytes(as_text(runtime::serialize_engine(contents)), on_cpu());
  EXPECT_THAT(log.text(), HasSubstr("holds no code for CPU"));
  EXPECT_TRUE(computes_dense_layer(engine, 2));
  EXPECT_EQ(engine->contents().sections.size(), 3);
}

TEST(Deferred, IsSpecialisedOnceForEachValueAndCanBeSaved) {
  const EnginePtr built = builder::build_engine(sum_over_given_axes(), on_cpu());
  for (const EnginePtr& engine : {built, builder::load_engine_bytes(bytes_of(built), on_cpu())}) {
    ASSERT_NE(engine->specializer(), nullptr);
    Context context(engine);
    const Tensor axes = Tensor::of_integers(DType::I64, {1}, {0});
    const auto inputs = [&](i64 rows, i64 axis) {
      axes.elements<i64>()[0] = axis;
      return runtime::NamedTensors{{"x", filled({rows, 3}, 1)}, {"axes", axes}};
    };
    EXPECT_TRUE(tensors_match(context.run(inputs(5, 0)).at(0).tensor, filled({3}, 5)));
    EXPECT_TRUE(tensors_match(context.run(inputs(5, 1)).at(0).tensor, filled({5}, 3)));
    EXPECT_TRUE(tensors_match(context.run(inputs(2, 0)).at(0).tensor, filled({3}, 2)));
    const EnginePtr variant = engine->specializer()->engine_for(inputs(5, 0));
    EXPECT_EQ(engine->specializer()->engine_for(inputs(9, 0)), variant);
    EXPECT_THAT(error_of([&] { context.enqueue(); }), HasSubstr("specialised at its first run"));
  }
}

}  // namespace
}  // namespace kiln::test
