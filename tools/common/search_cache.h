// The record of a search among build routes, in JSON Lines: what was asked for, and then each trial.
#pragma once

#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace kiln::tools {

struct SearchRequest {
  std::string expression;
  std::string algorithm = "fast";  ///< or "full" or "mixed"
  /// In seconds. No trial starts after the limit, unless that is negative, and none outlasts the deadline.
  double time_limit = -1, trial_deadline = 3600;
  /// Where the winner goes, if anywhere.
  std::filesystem::path engine_file;
  bool keep_all_engines = false;
  /// What every trial is given, and the files that it reads.
  std::vector<std::string> arguments;
  std::vector<std::filesystem::path> files;
  std::string device = "auto";
  /// A JSON object of further fields for the record's first line, which only other programs read.
  std::string description = "{}";
};

struct Measurement {
  double milliseconds = 0;
  bool accuracy_failed = false;
  std::map<std::string, double> losses;  ///< by output

  /// How a trial reports to its search.
  void write(const std::filesystem::path& path) const;
  static Measurement read(const std::filesystem::path& path);
};

struct Trial {
  std::size_t index = 0;
  std::string route;
  /// Why there is no measurement, if there is none.
  std::string error;
  Measurement measurement;

  bool valid() const { return error.empty() && !measurement.accuracy_failed; }
};

class SearchCache {
 public:
  /// Throws Error if the file exists.
  static void create(const std::filesystem::path& path, const std::string& program,
                     const SearchRequest& request);

  /// Locks the file, drops a half-written last line, and enters the folder in which the search began. Throws
  /// Error if another program or release wrote it, or if the device or a file that the trials read has
  /// changed.
  SearchCache(const std::filesystem::path& path, const std::string& program);

  const SearchRequest& request() const { return request_; }
  const std::vector<Trial>& trials() const { return trials_; }
  void append(const Trial& trial);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::unique_ptr<std::FILE, Close> file_;
  SearchRequest request_;
  std::vector<Trial> trials_;
};

}  // namespace kiln::tools
