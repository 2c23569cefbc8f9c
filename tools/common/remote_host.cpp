#include "common/remote_host.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <ranges>

#include "common/messages.h"

namespace kiln::tools {
namespace {

constexpr std::string_view kScheme = "ssh://";
constexpr std::size_t kNone = std::string_view::npos;

[[noreturn]] void refuse(const std::string& cause) {
  throw Error(cause, "write ssh://[USER@]HOST[:PORT][?remote_exec_path=PATH&remote_lib_path=PATH]");
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char letter = text[i];
    if (letter == '%') {
      const std::string_view digits = text.substr(i + 1, 2);
      if (digits.size() < 2 || std::from_chars(digits.begin(), digits.end(), letter, 16).ptr != digits.end())
        refuse("a % in the address is not followed by two hexadecimal digits");
      i += 2;
    }
    if (std::iscntrl(letter) != 0) refuse("the address holds a control character");
    decoded += static_cast<char>(letter);
  }
  return decoded;
}

// A ProxyCommand in ssh's configuration hands both names to a shell, so they may hold nothing that one reads.
std::string plain_name(std::string_view name, std::string_view punctuation, std::string_view what) {
  const auto plain = [&](unsigned char c) { return std::isalnum(c) != 0 || punctuation.find(c) != kNone; };
  if (name.empty() || name.starts_with('-') || !std::ranges::all_of(name, plain))
    refuse(fmt::format("the address has no valid {}", what));
  return std::string(name);
}

void read_place(std::string_view place, RemoteHost& host) {
  const bool is_ipv6 = place.starts_with('[') && place.find(']') != kNone;
  const std::size_t end = is_ipv6 ? place.find(']') + 1 : std::min(place.find(':'), place.size());
  host.name = is_ipv6 ? plain_name(place.substr(1, end - 2), ":.", "host")
                      : plain_name(place.substr(0, end), "._-", "host");
  if (end == place.size()) return;
  std::uint16_t port = 0;
  if (place[end] != ':' || std::from_chars(place.begin() + end + 1, place.end(), port).ptr != place.end() ||
      port == 0) {
    refuse("the address has no valid port");
  }
  host.port = std::to_string(port);
}

void read_parameter(std::string_view parameter, RemoteHost& host) {
  const std::size_t sign = parameter.find('=');
  const std::string_view key = parameter.substr(0, sign);
  if (key != "remote_exec_path" && key != "remote_lib_path") refuse("the address has an unknown parameter");
  const std::string path = sign == kNone ? "" : percent_decoded(parameter.substr(sign + 1));
  if (path.empty()) refuse(fmt::format("{} is empty", key));
  (key == "remote_exec_path" ? host.program : host.library_folders) = path;
}

}  // namespace

RemoteHost RemoteHost::parse(std::string_view url) {
  if (!url.starts_with(kScheme)) refuse("remote tuning works only through ssh://");
  url.remove_prefix(kScheme.size());
  const std::size_t query = std::min(url.find('?'), url.size());
  std::string_view place = url.substr(0, query);
  if (place.ends_with('/')) place.remove_suffix(1);

  RemoteHost host;
  if (const std::size_t at = place.rfind('@'); at != kNone) {
    if (place.substr(0, at).find(':') != kNone) {
      throw Error("the address holds a password, which other users of this machine could read",
                  "leave it out, and log in with a key (see ssh-copy-id)");
    }
    host.user = plain_name(percent_decoded(place.substr(0, at)), "._-@", "user");
    place.remove_prefix(at + 1);
  }
  read_place(place, host);
  for (const auto parameter : std::views::split(url.substr(std::min(query + 1, url.size())), '&'))
    read_parameter({parameter.begin(), parameter.end()}, host);
  return host;
}

std::string masked(const std::string& argument) {
  const std::size_t scheme = argument.find("://"), at = argument.rfind('@');
  const std::size_t start = scheme != kNone                    ? scheme + 3
                            : argument.starts_with("--remote") ? argument.find('=') + 1
                                                               : kNone;
  return at == kNone || at < start ? argument : argument.substr(0, start) + "***:***" + argument.substr(at);
}

}  // namespace kiln::tools
