#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/code_store.h"
#include "compiler/test_rig.h"

namespace kiln::compiler {

/// How hard the tuner tries.
struct Effort {
  int candidates = 0;  ///< how many are measured; with none, the cost model chooses
  int rounds = 0;      ///< how often each is timed
  /// Where a plain kernel is expected to take longer even at the smallest sizes, the others go unchecked.
  double check_seconds = 0;
  /// How long the runners-up of all contests together may be tried in the whole plan.
  double rehearsal_seconds = 0;
};

/// The choice of one candidate for one region at one size. The caller compiles the entrants() and calls
/// decide(), until there is a winner.
class Contest {
 public:
  /// Sizes that the contest makes up keep the `conditions`.
  Contest(const Region& region, Bindings sizes, Shape conditions, std::vector<Candidate> candidates);

  // Narrowing the field. The plain candidate always stays as the judge and the last resort.

  void keep_unguarded();
  /// See TuneSettings::tactics.
  void keep_matching(std::string_view patterns);
  /// Null if none of that name is in the field.
  const Candidate* find(std::string_view name) const;

  /// Lets the candidates that are ranked first be measured.
  void set_effort(Effort effort);
  /// Lets this one win unmeasured, unless it fails.
  void favour(const Candidate& candidate);

  /// The field, best first by the cost model.
  const std::vector<const Candidate*>& ranking() const { return ranking_; }
  /// How many would be measured.
  int shortlist_size() const { return static_cast<int>(shortlist().size()); }
  /// For a launch this short, how it gets on with its neighbours counts as much as its time alone.
  bool is_short() const { return ranking_.front()->estimated_seconds < 10e-6; }
  bool needs_device() const;
  std::vector<const Candidate*> entrants() const;
  /// Drops with a warning each entrant that fails. `rig` may be null unless needs_device().
  void decide(const CodeStore& code, bool can_load, TestRig* rig);

  const Region& region() const { return region_; }
  const Bindings& sizes() const { return sizes_; }
  struct Finalist {
    const Candidate* candidate;
    std::shared_ptr<const Kernel> kernel;  ///< loaded for region()
    double seconds;                        ///< infinite if it was not timed
  };
  /// The winner, and then the few that were timed as nearly as fast. Empty until there is a winner.
  const std::vector<Finalist>& finalists() const { return finalists_; }
  const Candidate* winner() const { return finalists_.empty() ? nullptr : finalists_.front().candidate; }
  /// Makes that finalist the winner, and lets the others go.
  void settle_on(std::size_t finalist) { finalists_ = {finalists_[finalist]}; }

 private:
  struct Entrant;

  std::vector<const Candidate*> shortlist() const;
  void load(Entrant& entrant, const CodeStore& code, bool can_load) const;
  void check(std::vector<Entrant>& entrants, const CodeStore& code, TestRig& rig) const;
  void race(std::vector<Entrant>& entrants, TestRig& rig) const;
  double expected_seconds(const Candidate& candidate, const Bindings& sizes) const;
  Bindings sizes_for(const Candidate& candidate, double seconds) const;
  i64 workspace_bytes(const Bindings& sizes) const;
  void report(const std::vector<Entrant>& entrants, bool measured) const;

  const Region& region_;
  Bindings sizes_;
  Shape conditions_;
  std::vector<Candidate> candidates_;
  const Candidate* plain_;
  std::vector<const Candidate*> ranking_;
  Effort effort_;
  const Candidate* favourite_ = nullptr;
  std::vector<Finalist> finalists_;
};

/// Names a region in a message: "conv of 'layer1'".
std::string describe(const Region& region);

}  // namespace kiln::compiler
