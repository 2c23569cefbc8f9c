#pragma once

#include <memory>
#include <string>

#include "compiler/contest.h"
#include "kiln/timing_cache.h"

namespace kiln::compiler {

/// The winners of earlier contests on one device: in the user's timing cache, if there is one, and on disk.
class ChoiceCache {
 public:
  ChoiceCache(const DeviceInfo& device, std::shared_ptr<TimingCache> timing_cache, const DiskCache& disk)
      : device_(device), timing_cache_(std::move(timing_cache)), disk_(disk) {}

  /// What a contest is about to find out: which is the fastest of the first few in a field.
  struct Question {
    std::string key;
    int tried = 0;
  };
  Question question_of(const Contest& contest) const;

  /// Favours the winner of an equal contest in which at least as many were tried, if there was one.
  void recall(Contest& contest) const;
  /// Offers the name of each earlier winner among at least as many to `accept`, until it takes one.
  void recall(const Question& question, const std::function<bool(std::string_view)>& accept) const;
  void record(const Question& question, std::string_view winner) const;

 private:
  const DeviceInfo& device_;
  std::shared_ptr<TimingCache> timing_cache_;
  const DiskCache& disk_;
};

}  // namespace kiln::compiler
