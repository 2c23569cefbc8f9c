#include <gmock/gmock.h>

#include <algorithm>

#include "compiler/retarget.h"
#include "compiler/size_buckets.h"
#include "compiler/size_rules.h"
#include "fake_backend.h"
#include "support/engines.h"
#include "support/surroundings.h"

namespace kiln::test {
namespace {

using compiler::TuneSettings;
using testing::HasSubstr;

constexpr std::string_view kStatic = "input %x: f32[4096]  output neg(%x)";
constexpr std::string_view kDynamic = "input %x: f32[n]  output neg(%x)";
const TuneSettings kUncached{.use_disk_cache = false};

/// The cost model ranks them a, b, c; the clock ranks them c, b, a.
const std::vector<FakeCandidate> kMisjudged = {{"a", 1e-6, 9e-6}, {"b", 2e-6, 8e-6}, {"c", 3e-6, 7e-6}};

std::shared_ptr<FakeBackend> fake(std::vector<FakeCandidate> candidates, double plain_estimate = 1e-3) {
  return std::make_shared<FakeBackend>(std::move(candidates), plain_estimate);
}

std::string winner(const std::shared_ptr<FakeBackend>& backend, const TuneSettings& settings = kUncached) {
  return engine_of(parse_graph(kStatic), backend, settings)->layers().at(0).tactic;
}

runtime::EnginePtr dynamic_engine(const std::shared_ptr<FakeBackend>& backend, std::string_view range,
                                  std::string_view text = kDynamic) {
  return engine_of(parse_graph(text), backend, kUncached, {{.shapes = {{"x", ExtentRange::parse(range)}}}});
}

/// The candidate that runs for that size, which must give the right result.
std::string launched_for(i64 size, const runtime::EnginePtr& engine, const FakeBackend& backend) {
  runtime::Context context(engine);
  EXPECT_TRUE(matches_interpreter(context, {random_tensor(DType::F32, {size}, 1)})) << size;
  return backend.launches.back().name;
}

TEST(Tuner, SettingsDecideWhoCompetes) {
  const struct {
    std::string_view name;
    TuneSettings settings;
    std::string_view winner;
    int compilations;
  } cases[] = {
      {"level 0 trusts the cost model", {.level = 0}, "a", 1},
      {"level 1 times two", {.level = 1}, "b", 3},
      {"the default times all three", {}, "c", 4},
      {"a limit on candidates", {.level = 5, .max_candidates = 2}, "b", 3},
      {"a pattern", {.tactics = "[ab]"}, "b", 3},
      {"an exclusion", {.tactics = "!c,!b"}, "a", 2},
      {"the plain one needs no judge", {.tactics = "pl*"}, "plain", 1},
      {"a pattern that fits none", {.tactics = "z*"}, "c", 4},
      {"everything excluded", {.tactics = "!*"}, "plain", 1},
  };
  for (auto [name, settings, expected, compilations] : cases) {
    settings.use_disk_cache = false;
    const auto backend = fake(kMisjudged);
    EXPECT_EQ(winner(backend, settings), expected) << name;
    EXPECT_EQ(backend->compilations, compilations) << name;
  }
  EXPECT_THAT(error_of([] { winner(fake({}), {.level = 6}); }), HasSubstr("must be 0 to 5, not 6"));
}

TEST(Tuner, DropsAFlawedCandidateWithAWarning) {
  const struct {
    Flaw flaw;
    std::string_view reason;
  } cases[] = {
      {Flaw::FailsToCompile, "syntax error"},
      {Flaw::FailsToLoad, "too many registers"},
      {Flaw::FailsToLaunch, "too many threads"},
      {Flaw::WrongValues, "sampled elements are wrong"},
      {Flaw::SkipsTheLast, "leaves elements unwritten"},
  };
  for (const auto& [flaw, reason] : cases) {
    const LogCapture log;
    const FakeCandidate flawed{.name = "flawed", .flaw = flaw};
    const FakeCandidate sound{"sound", 2e-6, 5e-6};
    EXPECT_EQ(winner(fake({flawed, sound})), "sound") << reason;
    EXPECT_THAT(log.text(), testing::AllOf(HasSubstr("dropped flawed for the map"), HasSubstr(reason)));
    EXPECT_EQ(winner(fake({flawed, sound}), {.max_candidates = 1, .use_disk_cache = false}), "sound")
        << reason;
    EXPECT_EQ(winner(fake({flawed})), "plain") << reason;
  }
}

TEST(Tuner, RunsNothingWhereThereIsNoChoiceOrNoDevice) {
  const auto only_plain = fake({});
  EXPECT_EQ(winner(only_plain), "plain");
  EXPECT_TRUE(only_plain->launches.empty());

  const auto absent = fake(kMisjudged);
  absent->device.can_run = false;
  const compiler::Phase phase(ProgressMonitor(), "test", 0);
  const compiler::TargetSection section =
      compiler::retarget(parse_graph(kStatic), {{}}, *absent, kUncached, {}, phase).section;
  EXPECT_EQ(section.binaries, (Binaries{{"a", "code of a"}}));
  EXPECT_TRUE(absent->launches.empty());
}

TEST(Tuner, TunesEqualRegionsOnceAndCompilesEqualSourcesOnce) {
  const TuneSettings one_by_one{.level = 2, .use_disk_cache = false};
  const auto one = fake(kMisjudged);
  winner(one, one_by_one);
  const auto equal = fake(kMisjudged);
  engine_of(parse_graph("input %x: f32[4096]  input %y: f32[4096]  output neg(%x)  output neg(%y)"), equal,
            one_by_one);
  EXPECT_EQ(equal->launches.size(), one->launches.size());

  const auto unequal = fake(kMisjudged);
  engine_of(parse_graph("input %x: f32[4096]  input %y: f32[99]  output neg(%x)  output neg(%y)"), unequal,
            one_by_one);
  EXPECT_EQ(unequal->launches.size(), 2 * one->launches.size());
  EXPECT_EQ(unequal->compilations, one->compilations);
}

TEST(Tuner, ARunnerUpWinsIfItIsFasterAmongItsNeighbours) {
  const ScratchFolder folder;
  const ScopedVariable variable("KILN_CACHE_DIR", folder.path());
  const std::vector<FakeCandidate> candidates = {
      {.name = "loner", .seconds = 5e-6, .seconds_after_another = 3e-6},
      {.name = "mixer", .seconds = 6e-6, .multiple = 2}};
  const auto build = [&](const std::shared_ptr<FakeBackend>& backend, const TuneSettings& settings) {
    return engine_of(parse_graph("input %x: f32[n]  input %y: f32[n]  output neg(%x)  output neg(%y)"),
                     backend, settings);
  };
  EXPECT_EQ(build(fake(candidates), {.level = 2, .use_disk_cache = false})->layers().at(1).tactic, "loner");

  const auto backend = fake(candidates);
  runtime::Context context(build(backend, {}));
  for (const auto& [n, name] : {std::pair(128, "mixer"), {127, "loner"}}) {
    EXPECT_TRUE(matches_interpreter(context, random_inputs(context.engine().graph(), {{"n", n}})));
    EXPECT_EQ(backend->launches.back().name, name);
  }
  const auto again = fake(candidates);
  EXPECT_EQ(build(again, {})->contents().sections.at(0).choices,
            context.engine().contents().sections.at(0).choices);
  EXPECT_TRUE(again->launches.empty());
}

TEST(Tuner, KeepsAFallbackBehindAGuardedWinner) {
  const auto backend = fake({{.name = "by four", .multiple = 4}, {"any", 2e-6, 5e-6}});
  const runtime::EnginePtr engine = dynamic_engine(backend, "1000:1024:1100");
  const int compilations = backend->compilations;
  EXPECT_EQ(launched_for(1028, engine, *backend), "by four");
  EXPECT_EQ(launched_for(1027, engine, *backend), "any");
  EXPECT_EQ(backend->compilations, compilations);
}

TEST(Tuner, KeepsWithinTheWorkspaceLimitAtEverySize) {
  const auto backend = fake({{.name = "hungry", .workspace_each = 4}, {"frugal", 2e-6, 5e-6}});
  const runtime::EnginePtr engine =
      engine_of(parse_graph(kDynamic), backend, {.workspace_limit = 1000, .use_disk_cache = false});
  EXPECT_EQ(launched_for(250, engine, *backend), "hungry");
  EXPECT_EQ(launched_for(251, engine, *backend), "frugal");
}

TEST(Tuner, TakesANegativeWorkspaceLimitAsNone) {
  const auto backend = fake({{.name = "hungry", .workspace_each = 4}, {"frugal", 2e-6, 5e-6}});
  const runtime::EnginePtr engine =
      engine_of(parse_graph(kDynamic), backend, {.workspace_limit = -1, .use_disk_cache = false});
  EXPECT_EQ(launched_for(251, engine, *backend), "hungry");
}

TEST(Tuner, KeepsAWinnerForEachSizeBucket) {
  const auto backend =
      fake({{"light", 1e-6, 1e-6, 1e-8}, {"middle", 1e-6, 3e-6, 1e-9}, {"heavy", 1e-6, 20e-6, 0}});
  const runtime::EnginePtr engine = dynamic_engine(backend, "10:1000:100000");
  EXPECT_EQ(launched_for(20, engine, *backend), "light");
  EXPECT_EQ(launched_for(2000, engine, *backend), "middle");
  EXPECT_EQ(launched_for(50000, engine, *backend), "heavy");
}

TEST(Tuner, ChecksASlowPlainKernelAtSmallerSizesThatTheGraphAccepts) {
  const auto backend = fake({{.name = "by four", .multiple = 4}}, 1.0);
  dynamic_engine(backend, "32:65536:65536", R"(
    input %x: f32[n]
    check(condition=1-min(mod(n, 32), 1), message="odd", values=[])
    output neg(%x))");
  const auto judged = std::ranges::find(backend->launches, "plain", &FakeLaunch::name);
  ASSERT_NE(judged, backend->launches.end());
  EXPECT_EQ(judged->elements, 256);
}

TEST(Tuner, TheDiskCacheSparesCompilingAndTiming) {
  const ScratchFolder folder;
  const ScopedVariable variable("KILN_CACHE_DIR", folder.path());
  EXPECT_EQ(winner(fake(kMisjudged), {.level = 1}), "b");
  EXPECT_EQ(winner(fake(kMisjudged), {}), "c") << "a higher level tries again";

  const auto again = fake(kMisjudged);
  EXPECT_EQ(winner(again, {.level = 1}), "c") << "a lower one takes the better result";
  EXPECT_EQ(again->compilations, 0);
  EXPECT_TRUE(again->launches.empty());

  std::vector<FakeCandidate> improved = kMisjudged;
  improved[0].seconds = 1e-6;
  improved[0].source_version = "2";
  const auto changed = fake(improved);
  EXPECT_EQ(winner(changed, {}), "a") << "a changed kernel competes again";
  EXPECT_EQ(changed->compilations, 1);
}

TEST(Tuner, ATimingCacheCarriesChoices) {
  const TuneSettings first{.timing_cache = std::make_shared<TimingCache>(), .use_disk_cache = false};
  EXPECT_EQ(winner(fake(kMisjudged), first), "c");

  const TuneSettings second{.timing_cache = std::make_shared<TimingCache>(), .use_disk_cache = false};
  second.timing_cache->merge(first.timing_cache->serialize());
  const auto backend = fake(kMisjudged);
  EXPECT_EQ(winner(backend, second), "c");
  EXPECT_TRUE(backend->launches.empty());
}

TEST(Tuner, AMatchingSectionNeedsNoCompilerAndAStaleOneIsMadeAgain) {
  const std::vector<FakeCandidate> candidates = {{.name = "by four", .multiple = 4}, {"any", 2e-6, 5e-6}};
  const runtime::EngineContents contents = dynamic_engine(fake(candidates), "1:1024:99999")->contents();
  const compiler::Phase phase(ProgressMonitor(), "test", 0);

  const auto same = fake(candidates);
  const runtime::Engine loaded(contents, same, kUncached, phase);
  EXPECT_EQ(same->compilations, 0);
  EXPECT_TRUE(same->launches.empty());
  EXPECT_EQ(loaded.contents().sections.at(0).choices, contents.sections.at(0).choices);

  const runtime::Engine stale(contents, fake({{"new"}}), kUncached, phase);
  EXPECT_EQ(stale.layers().at(0).tactic, "new");
  EXPECT_EQ(stale.contents().sections.size(), 1);

  const auto other = fake(candidates);
  other->device.target = "another";
  EXPECT_EQ(runtime::Engine(contents, other, kUncached, phase).contents().sections.size(), 2);
}

TEST(Tuner, LeavesLikelySizesOfAnInputWithoutARangeToTheCostModel) {
  const Graph graph = parse_graph(
      "input %ids: f32[batch, length] input %cache: f32[batch, 2, past, 4] output neg(%ids) output "
      "neg(%cache)");
  const Shape symbols = compiler::input_symbols(graph);
  compiler::TuningSizes sizes{{{}}};
  for (const Dim& symbol : symbols) sizes.buckets[0].set(symbol, symbol == symbols[0] ? 1 : 128);
  compiler::add_likely_sizes(graph, sizes);
  std::vector<Extents> likely;
  for (const Bindings& bucket : sizes.buckets) likely.push_back(evaluate(symbols, bucket));
  EXPECT_THAT(likely, testing::ElementsAre(Extents{1, 128, 128}, Extents{2, 256, 256}, Extents{6, 768, 768},
                                           Extents{1, 1, 1024}));

  const auto backend = fake(kMisjudged);
  backend->device.shares_host_memory = false;
  const runtime::EnginePtr engine = engine_of(parse_graph(kDynamic), backend, kUncached);
  EXPECT_EQ(launched_for(128, engine, *backend), "c");
  EXPECT_EQ(launched_for(5000, engine, *backend), "a");
}

TEST(Tuner, LogsEveryCandidateAtDebugLevel) {
  const LogCapture log(LogLevel::Debug);
  winner(fake(kMisjudged));
  EXPECT_THAT(log.text(),
              testing::ContainsRegex("7.00 us .* error 0.0e\\+00 +c\n +8.00 us .* b\n +9.00 us .* a\n"));
  EXPECT_THAT(log.text(), HasSubstr("compile kernels (4 steps) took"));
}

TEST(Progress, PhasesNestAndAnyStartOrStepCancels) {
  const auto build = [](int cancel_at) {
    std::vector<std::string> open;
    int asked = 0;
    const ProgressMonitor monitor = [&](const ProgressEvent& event) {
      if (event.kind == ProgressEvent::Kind::Start) {
        EXPECT_EQ(event.parent, open.empty() ? "" : open.back());
        open.emplace_back(event.phase);
      }
      EXPECT_EQ(event.phase, open.back());
      EXPECT_LE(event.done, event.total);
      if (event.kind != ProgressEvent::Kind::Finish) return asked++ != cancel_at;
      open.pop_back();
      return true;
    };
    const std::string outcome = error_of([&] {
      compiler::retarget(parse_graph(kStatic), {{}}, *fake(kMisjudged), kUncached, {},
                         compiler::Phase(monitor, "test", 0));
    });
    EXPECT_TRUE(open.empty());
    EXPECT_EQ(outcome, cancel_at < 0 ? "no error" : "the build was cancelled");
    return asked;
  };
  const int events = build(-1);
  EXPECT_GT(events, 10);
  for (int cancel_at = 0; cancel_at < events; ++cancel_at) EXPECT_EQ(build(cancel_at), cancel_at + 1);
}

}  // namespace
}  // namespace kiln::test
