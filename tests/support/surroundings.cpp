#include "support/surroundings.h"

#include <cstdlib>

#include "base/error.h"

namespace kiln::test {

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "kiln-test-XXXXXX";
  require(mkdtemp(pattern.data()) != nullptr, "cannot create {}", pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

LogCapture::LogCapture(LogLevel level) {
  set_log_level(level);
  set_log_sink([this](LogLevel /*level*/, std::string_view message) {
    const std::scoped_lock lock(mutex_);
    text_.append(message) += '\n';
  });
}

LogCapture::~LogCapture() {
  set_log_sink({});
  set_log_level(before_);
}

std::string LogCapture::text() const {
  const std::scoped_lock lock(mutex_);
  return text_;
}

}  // namespace kiln::test
