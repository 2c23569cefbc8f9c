#pragma once

#include <stdexcept>
#include <string>

namespace kiln {

/// Every failure that kiln reports. what() gives the cause and, on a line of its own, the remedy if there is
/// one.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& cause, const std::string& remedy = {});

  const std::string& cause() const { return cause_; }
  const std::string& remedy() const { return remedy_; }

 private:
  std::string cause_;
  std::string remedy_;
};

/// A broken invariant: a bug in kiln, not a mistake of the caller.
class InternalError : public Error {
 public:
  explicit InternalError(const std::string& cause);
};

}  // namespace kiln
