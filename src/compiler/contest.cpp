#include "compiler/contest.h"

#include <fnmatch.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/log.h"
#include "base/parallel.h"
#include "compiler/agreement.h"
#include "compiler/plan.h"
#include "compiler/size_rules.h"

namespace kiln::compiler {
namespace {

// Symbolic sizes are reduced until a launch is expected to take no longer than this.
constexpr double kCheckingSeconds = 4e-3;
constexpr double kTimingSeconds = 10e-3;

/// The plain candidate is not timed if it is expected to be this many times slower than the best.
constexpr double kHopelessEstimate = 8;
/// Nor is a candidate timed again once it has been measured as this many times slower.
constexpr double kCloseTime = 1.4;
constexpr std::size_t kMostFinalists = 4;
constexpr std::size_t kMostShortFinalists = 10;

constexpr double kNever = std::numeric_limits<double>::infinity();

}  // namespace

struct Contest::Entrant {
  const Candidate* candidate;
  std::shared_ptr<const Kernel> kernel;
  std::string failure;
  std::optional<double> error;
  double seconds = kNever;

  /// Does `work` unless the entrant has failed, and records an Error as its failure.
  void attempt(const std::function<void()>& work) {
    try {
      if (failure.empty()) work();
    } catch (const Error& problem) {
      if (candidate->plain) throw;
      failure = problem.what();
    }
  }
};

std::string describe(const Region& region) {
  const std::string_view op = region.anchor ? region.anchor->op->name : "map";
  const Origin& origin =
      region.anchor && !region.anchor->origin.empty() ? region.anchor->origin : region.origin;
  return origin.empty() ? std::string(op) : fmt::format("{} of '{}'", op, origin.front());
}

Contest::Contest(const Region& region, Bindings sizes, Shape conditions, std::vector<Candidate> candidates)
    : region_(region),
      sizes_(std::move(sizes)),
      conditions_(std::move(conditions)),
      candidates_(std::move(candidates)) {
  const auto plain = std::ranges::find_if(candidates_, &Candidate::plain);
  ensure(plain != candidates_.end(), "no plain kernel was proposed for the {}", describe(region));
  plain_ = &*plain;
  for (const Candidate& candidate : candidates_) {
    if (candidate.guard.evaluate(sizes_)) ranking_.push_back(&candidate);
  }
  std::ranges::stable_sort(ranking_, {}, &Candidate::estimated_seconds);
}

void Contest::keep_unguarded() {
  std::erase_if(ranking_, [](const Candidate* candidate) { return !candidate->guard.is_static(); });
}

void Contest::keep_matching(std::string_view patterns) {
  const auto matches = [&](const Candidate* candidate, bool excluding) {
    return std::ranges::any_of(std::views::split(patterns, ','), [&](auto characters) {
      const std::string pattern(characters.begin(), characters.end());
      return pattern.starts_with('!') == excluding &&
             fnmatch(pattern.c_str() + (excluding ? 1 : 0), candidate->name.c_str(), 0) == 0;
    });
  };
  const auto unwanted = [&](const Candidate* candidate) {
    return !matches(candidate, false) || (!patterns.empty() && !candidate->installed());
  };
  std::erase_if(ranking_, [&](const Candidate* candidate) { return matches(candidate, true); });
  if (!std::ranges::all_of(ranking_, unwanted)) std::erase_if(ranking_, unwanted);
  if (ranking_.empty()) ranking_ = {plain_};
}

const Candidate* Contest::find(std::string_view name) const {
  const auto found = std::ranges::find(ranking_, name, &Candidate::name);
  return found != ranking_.end() && (*found)->installed() ? *found : nullptr;
}

void Contest::set_effort(Effort effort) {
  // A long launch runs near one of the device's ceilings, where the cost model is good and its favourites are
  // alike.
  constexpr double kLongSeconds = 60e-6;
  constexpr int kLeastCandidates = 4;
  if (effort.candidates > kLeastCandidates && ranking_.front()->estimated_seconds > kLongSeconds) {
    effort.candidates = std::max(kLeastCandidates, effort.candidates / 2);
  }
  effort_ = effort;
}

void Contest::favour(const Candidate& candidate) { favourite_ = &candidate; }

std::vector<const Candidate*> Contest::shortlist() const {
  if (favourite_) return {favourite_};
  std::vector<const Candidate*> best;
  for (const Candidate* candidate : ranking_) {
    const bool hopeless = candidate->plain && !best.empty() &&
                          candidate->estimated_seconds > kHopelessEstimate * best.front()->estimated_seconds;
    if (!hopeless && best.size() < std::max(effort_.candidates, 1)) best.push_back(candidate);
  }
  return best;
}

bool Contest::needs_device() const {
  return !favourite_ && effort_.candidates > 0 && shortlist() != std::vector{plain_};
}

std::vector<const Candidate*> Contest::entrants() const {
  std::vector<const Candidate*> entrants = shortlist();
  if (needs_device()) entrants.push_back(plain_);
  return entrants;
}

void Contest::decide(const CodeStore& code, bool can_load, TestRig* rig) {
  std::vector<Entrant> entrants;
  const bool measuring = needs_device();
  for (const Candidate* candidate : shortlist()) {
    if (candidate->installed()) {
      entrants.push_back({candidate});
    } else {
      std::erase(ranking_, candidate);
    }
  }
  parallel_jobs(std::ssize(entrants), [&](i64 i) { load(entrants[i], code, can_load); });

  const auto warn_and_drop_failed = [&] {
    std::erase_if(entrants, [&](const Entrant& entrant) {
      if (entrant.failure.empty()) return false;
      log(LogLevel::Warning, "dropped {} for the {}: {}", entrant.candidate->name, describe(region_),
          entrant.failure);
      std::erase(ranking_, entrant.candidate);
      return true;
    });
  };
  if (measuring && !entrants.empty()) {
    try {
      check(entrants, code, *rig);
      warn_and_drop_failed();
      if (entrants.size() > 1) race(entrants, *rig);
    } catch (const Error&) {
      warn_and_drop_failed();  // one of them may be what broke the device
      throw;
    }
  }
  warn_and_drop_failed();
  favourite_ = nullptr;
  if (ranking_.empty()) ranking_ = {plain_};
  if (entrants.empty()) return;

  std::ranges::stable_sort(entrants, {}, &Entrant::seconds);
  const std::size_t most_finalists = is_short() ? kMostShortFinalists : kMostFinalists;
  for (const Entrant& entrant : entrants) {
    const bool close =
        entrant.seconds < kCloseTime * entrants.front().seconds && finalists_.size() < most_finalists;
    if (finalists_.empty() || close)
      finalists_.push_back({entrant.candidate, entrant.kernel, entrant.seconds});
  }
  if (log_level() == LogLevel::Debug && candidates_.size() > 1) report(entrants, measuring);
}

void Contest::load(Entrant& entrant, const CodeStore& code, bool can_load) const {
  entrant.attempt([&] {
    code.require_compiled(*entrant.candidate);
    if (can_load) entrant.kernel = entrant.candidate->load(region_, code.binaries());
  });
}

void Contest::check(std::vector<Entrant>& entrants, const CodeStore& code, TestRig& rig) const {
  const Bindings sizes = sizes_for(*plain_, kCheckingSeconds);
  if (expected_seconds(*plain_, sizes) > effort_.check_seconds) return;
  const auto entered = std::ranges::find(entrants, plain_, &Entrant::candidate);
  Entrant judge = entered == entrants.end() ? Entrant{plain_} : *entered;
  if (!judge.kernel) load(judge, code, true);

  rig.set_up(region_, sizes, workspace_bytes(sizes));
  const std::vector<Tensor> expected = rig.results_of(*judge.kernel);
  for (Entrant& entrant : entrants) {
    if (entrant.candidate->plain) continue;
    entrant.attempt([&] {
      const std::vector<Tensor> results = rig.results_of(*entrant.kernel);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const Agreement agreement = compare_results(region_, results[i], expected[i]);
        require(agreement.objection.empty(), "it disagrees with the plain kernel: {}", agreement.objection);
        entrant.error = std::max(entrant.error.value_or(0), agreement.error);
      }
    });
  }
}

// The candidates take turns, so that a change of clock speed affects them all alike.
void Contest::race(std::vector<Entrant>& entrants, TestRig& rig) const {
  const Candidate& best = *entrants.front().candidate;
  const Bindings sizes = sizes_for(best, kTimingSeconds);
  rig.set_up(region_, sizes, workspace_bytes(sizes));
  std::vector<std::optional<LaunchTimer>> timers(entrants.size());
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    entrants[i].attempt(
        [&] { timers[i] = rig.timer_for(*entrants[i].kernel, expected_seconds(best, sizes)); });
  }
  // The first round also warms up, so it rules out only what is slower by far.
  for (int round = 0; round <= effort_.rounds; ++round) {
    const double fastest = std::ranges::min_element(entrants, {}, &Entrant::seconds)->seconds;
    const double limit = fastest * (round <= 1 ? kHopelessEstimate : kCloseTime);
    if (std::ranges::count_if(entrants, [&](const Entrant& entrant) { return entrant.seconds <= limit; }) ==
        1)
      break;
    for (std::size_t i = 0; i < entrants.size(); ++i) {
      Entrant& entrant = entrants[i];
      if (entrant.seconds > limit) continue;
      entrant.attempt([&] { entrant.seconds = std::min(entrant.seconds, timers[i]->measure()); });
    }
  }
}

double Contest::expected_seconds(const Candidate& candidate, const Bindings& sizes) const {
  return candidate.estimated_seconds * (region_.flops(sizes) + 1) / (region_.flops(sizes_) + 1);
}

/// The contest's own sizes, or smaller ones at which all the entrants may run and `candidate` takes
/// `seconds`.
Bindings Contest::sizes_for(const Candidate& candidate, double seconds) const {
  Shape conditions = conditions_;
  conditions.push_back(is_less(0, result_count(region_)));
  for (const Candidate* entrant : shortlist()) conditions.push_back(entrant->guard);
  return shrink(sizes_, symbols_of(region_), conditions,
                [&](const Bindings& sizes) { return expected_seconds(candidate, sizes) <= seconds; });
}

i64 Contest::workspace_bytes(const Bindings& sizes) const {
  i64 most = 0;
  for (const Candidate* entrant : entrants()) most = std::max(most, entrant->workspace_bytes.evaluate(sizes));
  return most;
}

void Contest::report(const std::vector<Entrant>& entrants, bool measured) const {
  std::string text = describe(region_);
  for (const Program& operand : region_.operands) text += fmt::format(" {}", evaluate(operand.shape, sizes_));
  if (!region_.anchor) text += fmt::format(" {}", evaluate(region_.epilogue.shape, sizes_));
  if (!measured) return log(LogLevel::Debug, "{}: {}, not measured now", text, winner()->name);
  text += fmt::format(", {} of {} candidates:", entrants.size(), candidates_.size());
  for (const Entrant& entrant : entrants) {
    text += fmt::format("\n  {:>9} us (model {:9.2f})  error {:9}  {}",
                        entrant.seconds == kNever ? "-" : fmt::format("{:.2f}", entrant.seconds * 1e6),
                        entrant.candidate->estimated_seconds * 1e6,
                        entrant.error              ? fmt::format("{:.1e}", *entrant.error)
                        : entrant.candidate->plain ? "-"
                                                   : "unchecked",
                        entrant.candidate->name);
  }
  log(LogLevel::Debug, "{}", text);
}

}  // namespace kiln::compiler
