#include "compiler/tuner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/hash.h"
#include "base/parallel.h"
#include "compiler/contest.h"
#include "compiler/size_rules.h"

namespace kiln::compiler {
namespace {

constexpr std::array<Effort, kHighestLevel + 1> kEfforts = {{
    {},
    {.candidates = 2, .rounds = 1, .check_seconds = 0.05},
    {.candidates = 3, .rounds = 2, .check_seconds = 0.1},
    {.candidates = 5, .rounds = 3, .check_seconds = 0.25},
    {.candidates = 12, .rounds = 5, .check_seconds = 2},
    {.candidates = 1000, .rounds = 10, .check_seconds = std::numeric_limits<double>::infinity()},
}};

/// Another size gets a winner of its own if the region's footprint differs by this factor from all before.
constexpr double kBucketRatio = 3;
/// A launch this long fills the device, so what wins it wins larger sizes too.
constexpr double kSaturatingSeconds = 250e-6;

/// The jobs that have one region key.
struct Group {
  std::string key;
  std::vector<int> jobs;
  /// One for each bucket and then one for the fallback; null where none is needed.
  std::vector<std::unique_ptr<Contest>> contests;
};

bool same_kernel(const Candidate& a, const Candidate& b) {
  return a.name == b.name && a.guard == b.guard && a.workspace_bytes == b.workspace_bytes &&
         std::ranges::equal(a.sources, b.sources, {}, &CodeSource::key, &CodeSource::key);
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
        code_(known.binaries, disk_) {
    if (const char* variable = std::getenv("KILN_TACTICS"); variable && tactics_.empty()) tactics_ = variable;
  }

  Tuned run(const Phase& parent) {
    open_contests(parent);
    while (decide_contests(parent)) {
    }
    return collect(parent);
  }

 private:
  void open_contests(const Phase& parent) {
    std::map<std::string, int> positions;
    for (int job = 0; job < jobs_.size(); ++job) {
      const auto [place, is_new] = positions.emplace(digest(jobs_[job].region->key()), groups_.size());
      if (is_new) groups_.push_back({place->first});
      groups_[place->second].jobs.push_back(job);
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
      if (slot == fallback) effort.candidates = std::min(effort.candidates, 1);
      contest.set_effort(effort);
      if (contest.needs_device()) recall(group, contest);
    }
  }

  std::unique_ptr<Contest> contest_for(const TuningJob& job, i64 slot) const {
    const bool fallback = slot == job.sizes->buckets.size();
    const Bindings& sizes = job.sizes->buckets[fallback ? 0 : slot];
    std::vector<Candidate> candidates = backend_.propose(*job.region, sizes);
    for (Candidate& candidate : candidates) {
      if (settings_.workspace_limit && !candidate.plain) {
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
    const Dim elements = footprint(*job.region);
    return std::ranges::none_of(group.contests, [&](const std::unique_ptr<Contest>& contest) {
      if (!contest) return false;
      const double ratio = static_cast<double>(elements.evaluate(sizes)) /
                           static_cast<double>(elements.evaluate(contest->sizes()));
      const bool saturated = contest->ranking().front()->estimated_seconds >= kSaturatingSeconds;
      return ratio > 1 / kBucketRatio && (ratio < kBucketRatio || saturated);
    });
  }

  // A cached choice is "N name": that candidate was the fastest of the N that the cost model ranks first.

  std::string cache_key(const Group& group, const Contest& contest) const {
    std::string text = fmt::format("{} on {}: {}", backend_.info().target, backend_.info().name, group.key);
    for (const Dim& symbol : symbols_of(contest.region())) {
      text += fmt::format(" {:.0f}", 2 * std::log2(symbol.evaluate(contest.sizes())));
    }
    std::vector<const Candidate*> field = contest.ranking();
    std::ranges::sort(field, {}, &Candidate::name);
    for (const Candidate* candidate : field) {
      text += "\n" + candidate->name;
      for (const CodeSource& source : candidate->sources) text += " " + source.key;
    }
    return digest(text);
  }

  void recall(const Group& group, Contest& contest) const {
    const std::string key = cache_key(group, contest);
    const auto accept = [&](const std::optional<std::string>& entry) {
      if (!entry || std::atoi(entry->c_str()) < contest.shortlist_size()) return false;
      const Candidate* winner = contest.find(entry->substr(entry->find(' ') + 1));
      if (!winner) return false;
      contest.favour(*winner);
      if (settings_.timing_cache) settings_.timing_cache->insert(key, *entry);
      return true;
    };
    if (settings_.timing_cache && accept(settings_.timing_cache->find(key))) return;
    accept(disk_.find("choice " + key));
  }

  void measure(const Group& group, Contest& contest) {
    if (!rig_) rig_.emplace(backend_);
    const std::string key = cache_key(group, contest);
    const int tried = contest.shortlist_size();
    contest.decide(code_, true, &*rig_);
    if (!contest.winner()) return;
    const std::string entry = fmt::format("{} {}", tried, contest.winner()->name);
    if (settings_.timing_cache) settings_.timing_cache->insert(key, entry);
    disk_.insert("choice " + key, entry);
  }

  /// One round for each contest that has no winner. False if there was none.
  bool decide_contests(const Phase& parent) {
    std::vector<const Candidate*> entrants;
    std::vector<std::pair<const Group*, Contest*>> measured;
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
        std::ranges::copy(contest->entrants(), std::back_inserter(entrants));
        if (contest->needs_device()) {
          measured.emplace_back(&group, contest.get());
        } else {
          unmeasured.push_back(contest.get());
        }
      }
    }
    if (entrants.empty()) return false;

    code_.compile(entrants, parent);
    Phase phase(parent, "choose kernels", std::ssize(measured) + std::ssize(unmeasured));
    parallel_jobs(std::ssize(unmeasured), [&](i64 i) {
      unmeasured[i]->decide(code_, backend_.info().can_run, nullptr);
      phase.step();
    });
    for (const auto& [group, contest] : measured) {
      measure(*group, *contest);
      phase.step();
    }
    return true;
  }

  std::vector<Winner> winners_of(const Group& group, const Region& region) const {
    std::vector<Winner> winners;
    std::vector<const Candidate*> chosen;
    for (const std::unique_ptr<Contest>& contest : group.contests) {
      if (!contest) continue;
      const Candidate& candidate = *contest->winner();
      Winner winner{candidate.name, candidate.guard, candidate.workspace_bytes, contest->kernel()};
      if (contest != group.contests.back()) winner.footprint = footprint(region).evaluate(contest->sizes());
      const auto twin = std::ranges::find_if(
          chosen, [&](const Candidate* other) { return same_kernel(*other, candidate); });
      if (twin != chosen.end()) {
        winner.kernel = winners[twin - chosen.begin()].kernel;
      } else if (winner.kernel && &region != &contest->region()) {
        winner.kernel = candidate.load(region, code_.binaries());
      }
      winners.push_back(std::move(winner));
      chosen.push_back(&candidate);
    }
    return winners;
  }

  Tuned collect(const Phase& parent) {
    rig_.reset();
    Tuned tuned{std::vector<std::vector<Winner>>(jobs_.size()), {backend_.info().target}};
    std::vector<const Group*> group_of(jobs_.size());
    for (const Group& group : groups_) {
      for (const int job : group.jobs) group_of[job] = &group;
      for (const std::unique_ptr<Contest>& contest : group.contests) {
        tuned.section.choices[group.key].push_back(contest ? contest->winner()->name : "");
        if (!contest) continue;
        for (const CodeSource& source : contest->winner()->sources) {
          tuned.section.binaries.emplace(source.key, code_.binaries().at(source.key));
        }
      }
    }
    Phase phase(parent, "load kernels", std::ssize(jobs_));
    parallel_jobs(std::ssize(jobs_), [&](i64 job) {
      tuned.winners[job] = winners_of(*group_of[job], *jobs_[job].region);
      phase.step();
    });
    return tuned;
  }

  const std::vector<TuningJob>& jobs_;
  const Backend& backend_;
  const TuneSettings& settings_;
  const TargetSection& known_;
  Effort effort_;
  std::string tactics_;
  DiskCache disk_;
  CodeStore code_;
  std::optional<TestRig> rig_;
  std::vector<Group> groups_;
};

}  // namespace

Tuned tune(const std::vector<TuningJob>& jobs, const Backend& backend, const TuneSettings& settings,
           const TargetSection& known, const Phase& parent) {
  return Tuner(jobs, backend, settings, known).run(parent);
}

}  // namespace kiln::compiler
