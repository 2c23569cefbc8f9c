#include "compiler/cache_tiling.h"

#include <gmock/gmock.h>

#include "compiler/tiling_contest.h"
#include "support/engines.h"
#include "support/surroundings.h"

namespace kiln::test {
namespace {

const std::string kConv =
    "groups=1, dtype=f32, strides=[1, 1], dilations=[1, 1], before=[1, 1], after=[1, 1]";
/// Each activation takes 32 KiB.
const std::string kResidual =
    "input %x: f32[8, 16, 8, 8] input %w0: f32[16, 16, 3, 3] input %w1: f32[16, 16, 3, 3]"
    " %a = max(conv(%x, %w0, " +
    kConv + "), 0) %b = max(conv(%a, %w1, " + kConv +
    "), 0)"
    " %c = add(conv(%b, %w0, " +
    kConv + "), %a)";

/// As if it were loaded from a file that was tiled for that many bytes.
runtime::EnginePtr tiled_engine(const std::string& text, const compiler::BackendPtr& backend, i64 bytes) {
  runtime::EngineContents contents{.graph = std::make_shared<Graph>(parse_with_weights(text))};
  contents.sections.push_back({backend->info().target, {{compiler::kTilingChoice, {std::to_string(bytes)}}}});
  return std::make_shared<runtime::Engine>(std::move(contents), backend, kUntuned,
                                           compiler::Phase(ProgressMonitor(), "test", 0));
}

i64 count_of(std::string_view op, const runtime::Engine& engine) {
  return std::ranges::count(engine.layers(), op, &LayerInfo::op);
}

void expect_tilings(const compiler::BackendPtr& backend) {
  const std::string product =
      "input %x: f32[64, 64] input %w0: f32[64, 64] input %w1: f32[64, 64] %a = matmul(%x, %w0, dtype=f32)";
  const struct {
    std::string_view name;
    std::string graph;
    i64 cache_bytes;
    std::string_view op;
    i64 launches;
  } cases[] = {
      {"all fits", kResidual + " output %c", 1 << 20, "conv", 3},
      {"halves", kResidual + " output %c", 100 << 10, "conv", 6},
      {"quarters", kResidual + " output %c", 50 << 10, "conv", 12},
      {"single images", kResidual + " output %c", 21 << 10, "conv", 24},
      {"an image is too large", kResidual + " output %c", 1 << 10, "conv", 3},
      {"a value leaves the chain", kResidual + " output %c output %b", 100 << 10, "conv", 6},
      {"a sum over the batch follows", kResidual + " output reduce(%c, axes=[0], combine=add)", 100 << 10,
       "reduce", 1},
      {"rows of products", product + " output matmul(tanh(%a), %w1, dtype=f32)", 32 << 10, "matmul", 4},
      {"every row needs all the others", product + " output matmul(%a, %a, dtype=f32)", 32 << 10, "matmul",
       2},
      {"rows become columns", product + " output matmul(transpose(%a, perm=[1, 0]), %w1, dtype=f32)",
       32 << 10, "matmul", 2},
      {"weights for each row", product + " output add(matmul(tanh(%a), %w1, dtype=f32), %w0)", 32 << 10,
       "matmul", 2},
  };
  for (const auto& [name, graph, cache_bytes, op, launches] : cases) {
    const runtime::EnginePtr engine = tiled_engine(graph, backend, cache_bytes);
    EXPECT_EQ(count_of(op, *engine), launches) << name;
    runtime::Context context(engine);
    const Tensor input = random_tensor(DType::F32, engine->inputs().front().shape, 1);
    EXPECT_TRUE(matches_interpreter(context, {input}, {.of_largest = 2e-6})) << name;
  }
}

TEST(CacheTiling, SlicesWhatIsIndependentOnTheCpu) { expect_tilings(compiler::open_backend("cpu")); }

TEST(CacheTiling, SlicesWhatIsIndependentOnAGpu) {
  if (!gpu()) GTEST_SKIP() << "no GPU";
  expect_tilings(gpu());
}

TEST(CacheTiling, SlicesTheOpsThatAGpuJoins) {
  if (!gpu()) GTEST_SKIP() << "no GPU";
  std::string graph = kResidual + " output %c";
  for (std::size_t at = graph.find("f32"); at != std::string::npos; at = graph.find("f32"))
    graph.replace(at, 3, "f16");
  const runtime::EnginePtr engine = tiled_engine(graph, gpu(), 32 << 10);
  EXPECT_GT(engine->layers().size(), tiled_engine(graph, gpu(), 1 << 20)->layers().size());
  runtime::Context context(engine);
  EXPECT_TRUE(matches_interpreter(context, random_inputs(engine->graph()), kHalfTolerance));
}

TEST(CacheTiling, TimesEachTilingOnceAndKeepsTheChoice) {
  compiler::TuneSettings settings{.level = 1,
                                  .timing_cache = std::make_shared<TimingCache>(),
                                  .use_disk_cache = false,
                                  .tiling_level = 2,
                                  .tiling_l2_limit = 100 << 10};
  const auto build = [&] {
    return engine_of(parse_with_weights(kResidual + " output %c"), compiler::open_backend("cpu"), settings);
  };
  const std::size_t untiled_entries = [&] {
    const compiler::TuneSettings untiled{
        .level = 1, .timing_cache = std::make_shared<TimingCache>(), .use_disk_cache = false};
    engine_of(parse_with_weights(kResidual + " output %c"), compiler::open_backend("cpu"), untiled);
    return untiled.timing_cache->size();
  }();
  const runtime::EnginePtr first = build();
  EXPECT_THAT(count_of("conv", *first), testing::AnyOf(3, 6, 12));
  EXPECT_GT(settings.timing_cache->size(), untiled_entries);
  EXPECT_EQ(build()->contents().sections.at(0).choices, first->contents().sections.at(0).choices);

  settings.tiling_level = 4;
  EXPECT_THAT(error_of(build), testing::HasSubstr("tiling level must be 0 to 3, not 4"));
}

}  // namespace
}  // namespace kiln::test
