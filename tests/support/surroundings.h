// What a test borrows from the process and gives back: folders, variables and the log.
#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "kiln/log.h"

namespace kiln::test {

/// A new empty folder, removed with all that is in it.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// Collects the messages of `level` and above while it lives.
class LogCapture {
 public:
  explicit LogCapture(LogLevel level = LogLevel::Warning);
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  /// One to a line.
  std::string text() const;

 private:
  LogLevel before_ = log_level();
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace kiln::test
