// The address of another machine that has kiln.
#pragma once

#include <string>
#include <string_view>

namespace kiln::tools {

struct RemoteHost {
  std::string user;  ///< these two may be empty, which leaves them to ssh's configuration
  std::string port;
  std::string name;
  std::string program = "kiln";  ///< or the folder that holds it
  std::string library_folders;

  /// Reads ssh://[USER@]HOST[:PORT][?remote_exec_path=PATH&remote_lib_path=PATH]. An Error from it repeats no
  /// part of the URL, since in a mistyped one any part may be a password.
  static RemoteHost parse(std::string_view url);
};

/// A command's argument with the credentials hidden, if it holds a URL.
std::string masked(const std::string& argument);

}  // namespace kiln::tools
