#include "compiler/tuner.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "base/hash.h"
#include "base/log.h"
#include "base/parallel.h"
#include "compiler/choice_cache.h"
#include "compiler/rehearsal.h"
#include "compiler/size_rules.h"

namespace kiln::compiler {
namespace {

constexpr double kAnyTime = std::numeric_limits<double>::infinity();
constexpr std::array<Effort, kHighestLevel + 1> kEfforts = {{
    {},
    {.candidates = 2, .rounds = 1, .check_seconds = 0.05},
    {.candidates = 4, .rounds = 2, .check_seconds = 0.1},
    {.candidates = 8, .rounds = 3, .check_seconds = 0.25, .rehearsal_seconds = 1.5},
    {.candidates = 16, .rounds = 5, .check_seconds = 2, .rehearsal_seconds = 10},
    {.candidates = 1000, .rounds = 10, .check_seconds = kAnyTime, .rehearsal_seconds = kAnyTime},
}};

/// Another size gets a winner of its own if the region's footprint, or its number of results, differs by this
/// factor from all before.
constexpr double kBucketRatio = 3;
constexpr int kFillerCandidates = 3;
/// A launch this long fills the device, so what wins it wins larger sizes too.
constexpr double kSaturatingSeconds = 250e-6;

/// In a longer plan, one kernel's gain is lost in the noise.
constexpr double kLongestRehearsedSeconds = 4e-3;

/// The jobs that have one region key.
struct Group {
  std::string key;
  std::vector<int> jobs;
  /// Of jobs with the same weights, such as the slices of one region, only the first loads kernels.
  std::vector<int> loaders;
  /// One for each bucket and then one for the fallback; null where none is needed.
  std::vector<std::unique_ptr<Contest>> contests;
  ChoiceCache::Question question;  ///< of the first contest, if it was measured
};

bool same_kernel(const Candidate& a, const Candidate& b) {
  return a.name == b.name && a.guard == b.guard && a.workspace_bytes == b.workspace_bytes &&
         std::ranges::equal(a.sources, b.sources, {}, &CodeSource::key, &CodeSource::key);
}

std::vector<const void*> weights_of(const Region& region) {
  std::vector<const void*> weights;
  for (const RegionBuffer& buffer : region.buffers) weights.push_back(buffer.constant.data());
  return weights;
}

Effort effort_of(const TuneSettings& settings) {
  require(settings.level >= 0 && settings.level <= kHighestLevel,
          "the optimisation level must be 0 to {}, not {}", kHighestLevel, settings.level);
  Effort effort = kEfforts.at(settings.level);
  if (settings.level > 0 && settings.max_candidates > 0) effort.candidates = settings.max_candidates;
  if (settings.timing_iterations > 0) effort.rounds = settings.timing_iterations;
  return effort;
}

class Tuner {
 public:
  Tuner(const std::vector<TuningJob>& jobs, const Backend& backend, const TuneSettings& settings,
        const TargetSection& known)
      : jobs_(jobs),
        backend_(backend),
        settings_(settings),
        known_(known),
        effort_(effort_of(settings)),
        tactics_(settings.tactics),
        disk_(settings.use_disk_cache ? DiskCache::of_user() : DiskCache()),
        code_(known.binaries, disk_),
        choices_(backend.info(), settings.timing_cache, disk_),
        winners_(jobs.size()) {
    if (const char* variable = std::getenv("KILN_TACTICS"); variable && tactics_.empty()) tactics_ = variable;
  }

  Tuned run(const GraphPlan& outermost, const Phase& parent) {
    open_contests(parent);
    decide_and_load(parent);
    // A new winner may need a fallback, or do without one.
    if (rehearse(outermost, parent)) decide_and_load(parent);
    return {std::move(winners_), section()};
  }

 private:
  void decide_and_load(const Phase& parent) {
    while (decide_contests(parent)) {
    }
    load_winners(parent);
  }

  /// A network that repeats a few layers leaves time to try more for each.
  bool has_time_to_spare() const {
    constexpr std::size_t kFewGroups = 20;
    return groups_.size() <= kFewGroups && jobs_.size() >= 3 * groups_.size() &&
           settings_.max_candidates == 0 && effort_.rehearsal_seconds > 0;
  }

  void open_contests(const Phase& parent) {
    std::map<std::string, int> positions;
    std::map<std::pair<int, std::vector<const void*>>, int> loaders;
    for (int job = 0; job < jobs_.size(); ++job) {
      const auto [place, is_new] = positions.emplace(digest(jobs_[job].region->key()), groups_.size());
      if (is_new) groups_.push_back({place->first});
      Group& group = groups_[place->second];
      group.jobs.push_back(job);
      loader_of_.push_back(
          loaders.emplace(std::pair(place->second, weights_of(*jobs_[job].region)), job).first->second);
      if (loader_of_.back() == job) group.loaders.push_back(job);
    }
    Phase phase(parent, "propose kernels", std::ssize(groups_));
    parallel_jobs(std::ssize(groups_), [&](i64 index) {
      if (!reopen(groups_[index])) open(groups_[index]);
      phase.step();
    });
  }

  /// Takes the known section's choices, if they are all still on offer with the code that it holds.
  bool reopen(Group& group) const {
    const TuningJob& job = jobs_[group.jobs.front()];
    const auto found = known_.choices.find(group.key);
    if (found == known_.choices.end()) return false;
    const std::vector<std::string>& names = found->second;
    if (names.size() != job.sizes->buckets.size() + 1 || names.front().empty()) return false;
    std::vector<std::unique_ptr<Contest>> contests(names.size());
    for (int slot = 0; slot < names.size(); ++slot) {
      if (names[slot].empty()) continue;
      contests[slot] = contest_for(job, slot);
      const Candidate* choice = contests[slot]->find(names[slot]);
      if (!choice || !code_.has(*choice)) return false;
      contests[slot]->favour(*choice);
    }
    group.contests = std::move(contests);
    return true;
  }

  void open(Group& group) const {
    const TuningJob& job = jobs_[group.jobs.front()];
    const int fallback = static_cast<int>(job.sizes->buckets.size());
    group.contests.resize(fallback + 1);
    for (int slot = 0; slot <= fallback; ++slot) {
      const bool needed = slot == 0 || (slot == fallback ? may_need_fallback(*group.contests.front())
                                                         : is_distinct(group, job.sizes->buckets[slot]));
      if (!needed) continue;
      group.contests[slot] = contest_for(job, slot);
      Contest& contest = *group.contests[slot];
      if (!backend_.info().can_run || !can_measure(job, contest.sizes())) continue;
      Effort effort = effort_;
      if (slot == 0 && has_time_to_spare() && contest.is_short()) effort.candidates *= 2;
      const int first_untimed = fallback - job.sizes->untimed;
      if (slot >= first_untimed - job.sizes->fillers)
        effort.candidates = std::min(effort.candidates, kFillerCandidates);
      if (slot >= first_untimed) effort.candidates = std::min(effort.candidates, 1);
      contest.set_effort(effort);
      if (contest.needs_device()) choices_.recall(contest);
    }
  }

  std::unique_ptr<Contest> contest_for(const TuningJob& job, i64 slot) const {
    const bool fallback = slot == job.sizes->buckets.size();
    const Bindings& sizes = job.sizes->buckets[fallback ? 0 : slot];
    std::vector<Candidate> candidates = backend_.propose(*job.region, sizes);
    for (Candidate& candidate : candidates) {
      if (settings_.workspace_limit >= 0 && !candidate.plain) {  // SIZE_MAX, for no limit, comes as -1
        candidate.guard *=
            is_less_equal(candidate.workspace_bytes, std::min(*settings_.workspace_limit, kMaxExtent));
      }
    }
    auto contest = std::make_unique<Contest>(*job.region, sizes, conditions_on(job), std::move(candidates));
    if (fallback) contest->keep_unguarded();
    contest->keep_matching(tactics_);
    return contest;
  }

  static Shape conditions_on(const TuningJob& job) {
    Shape conditions = job.sizes->conditions;
    const Shape symbols = symbols_of(*job.region);
    std::erase_if(conditions, [&](const Dim& condition) { return !uses_any(condition, symbols); });
    return conditions;
  }

  static bool can_measure(const TuningJob& job, const Bindings& sizes) {
    const auto guessed = [&](const Dim& symbol) { return uses_any(symbol, job.sizes->guessed); };
    return std::ranges::none_of(symbols_of(*job.region), guessed) && all_hold(conditions_on(job), sizes) &&
           result_count(*job.region).evaluate(sizes) > 0;
  }

  static bool may_need_fallback(const Contest& contest) {
    return std::ranges::any_of(contest.winner() ? std::vector{contest.winner()} : contest.entrants(),
                               [](const Candidate* candidate) { return !candidate->guard.is_static(); });
  }

  /// Whether the group's contests so far say too little about these sizes.
  bool is_distinct(const Group& group, const Bindings& sizes) const {
    const TuningJob& job = jobs_[group.jobs.front()];
    if (!can_measure(job, sizes)) return false;
    const auto is_near = [&](const Dim& amount, const Contest& contest) {
      const double ratio =
          static_cast<double>(amount.evaluate(sizes)) / static_cast<double>(amount.evaluate(contest.sizes()));
      const bool saturated = contest.ranking().front()->estimated_seconds >= kSaturatingSeconds;
      return ratio > 1 / kBucketRatio && (ratio < kBucketRatio || saturated);
    };
    return std::ranges::none_of(group.contests, [&](const std::unique_ptr<Contest>& contest) {
      return contest && is_near(footprint(*job.region), *contest) &&
             is_near(result_count(*job.region), *contest);
    });
  }

  void measure(Group& group, Contest& contest) {
    if (!rig_) rig_.emplace(backend_);
    const ChoiceCache::Question question = choices_.question_of(contest);
    contest.decide(code_, true, &*rig_);
    if (contest.winner()) choices_.record(question, contest.winner()->name);
    if (&contest == group.contests.front().get()) group.question = question;
  }

  /// One round for each contest that has no winner. False if there was none.
  bool decide_contests(const Phase& parent) {
    std::vector<std::pair<Group*, Contest*>> measured;
    std::vector<Contest*> unmeasured;
    for (Group& group : groups_) {
      if (const Contest& first = *group.contests.front(); first.winner()) {
        std::unique_ptr<Contest>& fallback = group.contests.back();
        if (!may_need_fallback(first)) {
          fallback.reset();
        } else if (!fallback) {
          fallback = contest_for(jobs_[group.jobs.front()], std::ssize(group.contests) - 1);
        }
      }
      for (const std::unique_ptr<Contest>& contest : group.contests) {
        if (!contest || contest->winner()) continue;
        if (contest->needs_device()) {
          measured.emplace_back(&group, contest.get());
        } else {
          unmeasured.push_back(contest.get());
        }
      }
    }
    if (measured.empty() && unmeasured.empty()) return false;

    std::vector<const Candidate*> entrants;
    for (const auto& [group, contest] : measured)
      std::ranges::copy(contest->entrants(), std::back_inserter(entrants));
    for (const Contest* contest : unmeasured)
      std::ranges::copy(contest->entrants(), std::back_inserter(entrants));
    CodeStore::Compilation compilation(code_, entrants);
    Phase phase(parent, "compile and choose kernels", std::ssize(measured) + std::ssize(unmeasured));
    for (const auto& [group, contest] : measured) {
      compilation.finish(contest->entrants());
      measure(*group, *contest);
      phase.step();
    }
    for (const Contest* contest : unmeasured) {
      compilation.finish(contest->entrants());
      phase.step();
    }
    parallel_jobs(std::ssize(unmeasured),
                  [&](i64 i) { unmeasured[i]->decide(code_, backend_.info().can_run, nullptr); });
    return true;
  }

  Winner loaded(const Contest& contest, const Contest::Finalist& finalist, const Region& region) const {
    const Candidate& candidate = *finalist.candidate;
    Winner winner{candidate.name, candidate.guard, candidate.workspace_bytes, finalist.kernel};
    if (winner.kernel && &region != &contest.region())
      winner.kernel = candidate.load(region, code_.binaries());
    return winner;
  }

  std::vector<Winner> winners_of(const Group& group, const Region& region) const {
    std::vector<Winner> winners;
    std::vector<const Candidate*> chosen;
    for (const std::unique_ptr<Contest>& contest : group.contests) {
      if (!contest) continue;
      const auto twin = std::ranges::find_if(
          chosen, [&](const Candidate* other) { return same_kernel(*other, *contest->winner()); });
      Winner winner = twin == chosen.end() ? loaded(*contest, contest->finalists().front(), region)
                                           : winners[twin - chosen.begin()];
      winner.footprint = contest == group.contests.back() ? 0 : footprint(region).evaluate(contest->sizes());
      winner.results = result_count(region).evaluate(contest->sizes());
      winners.push_back(std::move(winner));
      chosen.push_back(contest->winner());
    }
    return winners;
  }

  /// For the jobs that have none.
  void load_winners(const Phase& parent) {
    std::vector<std::pair<const Group*, int>> pending;
    for (const Group& group : groups_) {
      for (const int job : group.loaders) {
        if (winners_[job].empty()) pending.emplace_back(&group, job);
      }
    }
    Phase phase(parent, "load kernels", std::ssize(pending));
    parallel_jobs(std::ssize(pending), [&](i64 i) {
      const auto [group, job] = pending[i];
      winners_[job] = winners_of(*group, *jobs_[job].region);
      phase.step();
    });
    for (int job = 0; job < jobs_.size(); ++job) winners_[job] = winners_[loader_of_[job]];
  }

  /// The groups whose runners-up are worth trying among the first `launches` jobs, those with most to gain
  /// first.
  std::vector<Group*> rehearsal_order(i64 launches) {
    std::vector<Group*> order;
    double plan_seconds = 0;
    const auto count = [&](const Group* group) {
      return static_cast<double>(std::ranges::lower_bound(group->jobs, launches) - group->jobs.begin());
    };
    const auto best = [](const Group* group) { return group->contests.front()->finalists().front(); };
    for (Group& group : groups_) {
      plan_seconds += count(&group) * best(&group).candidate->estimated_seconds;
      const bool has_rivals = group.contests.front()->finalists().size() > 1;
      if (count(&group) > 0 && has_rivals && best(&group).seconds < kSaturatingSeconds)
        order.push_back(&group);
    }
    if (launches < 2 || plan_seconds > kLongestRehearsedSeconds) return {};
    const TuningSizes& sizes = *jobs_.front().sizes;
    if (!all_hold(sizes.conditions, sizes.buckets.front())) return {};
    std::ranges::stable_sort(order, std::greater(),
                             [&](const Group* group) { return count(group) * best(group).seconds; });
    return order;
  }

  /// Takes their winners from the jobs for which it finds a better one. False if there are none.
  bool rehearse(const GraphPlan& graph, const Phase& parent) {
    const i64 launches = std::ssize(graph.memory.segments.front().launches);
    const std::vector<Group*> order = rehearsal_order(launches);
    if (effort_.rehearsal_seconds == 0 || order.empty()) return false;
    Phase phase(parent, "time kernels in place", std::ssize(order));
    const auto start = std::chrono::steady_clock::now();
    Lineup lineup;
    for (int job = 0; job < launches; ++job) lineup.push_back(winners_[job].front());
    try {
      Rehearsal rehearsal(graph, backend_, *rig_);
      for (Group* group : order) {
        const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
        if (spent.count() < effort_.rehearsal_seconds) try_runners_up(*group, rehearsal, lineup);
        phase.step();
      }
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {  // it takes memory that the engine itself may never need
      log(LogLevel::Warning, "kernels were timed only one by one: {}", error.cause());
    }
    return std::ranges::any_of(winners_, &std::vector<Winner>::empty);
  }

  void try_runners_up(Group& group, Rehearsal& rehearsal, Lineup& lineup) {
    Contest& contest = *group.contests.front();
    std::vector<Lineup> lineups(contest.finalists().size(), lineup);
    const i64 jobs = std::ranges::lower_bound(group.loaders, std::ssize(lineup)) - group.loaders.begin();
    parallel_jobs((std::ssize(lineups) - 1) * jobs, [&](i64 i) {
      const i64 finalist = 1 + i / jobs;
      const int job = group.loaders[i % jobs];
      lineups[finalist][job] = loaded(contest, contest.finalists()[finalist], *jobs_[job].region);
    });
    for (Lineup& each : lineups) {
      for (int job = 0; job < each.size(); ++job) each[job] = each[loader_of_[job]];
    }
    log(LogLevel::Debug, "in place, for the {}:", describe(contest.region()));
    const std::size_t fastest = fastest_batch(rig_->queue(), rehearsal.batches_of(lineups));
    contest.settle_on(fastest);
    if (fastest == 0) return;
    log(LogLevel::Debug, "  {} wins instead", contest.winner()->name);
    choices_.record(group.question, contest.winner()->name);
    lineup = std::move(lineups[fastest]);
    for (const int job : group.jobs) winners_[job].clear();
  }

  TargetSection section() const {
    TargetSection section{backend_.info().target};
    for (const Group& group : groups_) {
      for (const std::unique_ptr<Contest>& contest : group.contests) {
        section.choices[group.key].push_back(contest ? contest->winner()->name : "");
        if (!contest) continue;
        for (const CodeSource& source : contest->winner()->sources) {
          section.binaries.emplace(source.key, code_.binaries().at(source.key));
        }
      }
    }
    return section;
  }

  const std::vector<TuningJob>& jobs_;
  const Backend& backend_;
  const TuneSettings& settings_;
  const TargetSection& known_;
  Effort effort_;
  std::string tactics_;
  DiskCache disk_;
  CodeStore code_;
  ChoiceCache choices_;
  std::optional<TestRig> rig_;
  std::vector<Group> groups_;
  std::vector<int> loader_of_;                ///< by job
  std::vector<std::vector<Winner>> winners_;  ///< by job
};

}  // namespace

Tuned tune(const GraphPlan& outermost, const std::vector<TuningJob>& jobs, const Backend& backend,
           const TuneSettings& settings, const TargetSection& known, const Phase& parent) {
  return Tuner(jobs, backend, settings, known).run(outermost, parent);
}

}  // namespace kiln::compiler
