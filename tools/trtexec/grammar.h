// The forms that the values of trtexec's flags take. Each parser throws Error for anything else.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/io_format.h"
#include "kiln/suggest.h"
#include "kiln/tensor.h"

namespace kiln::trtexec {

std::vector<std::string> split(std::string_view text, char separator);

double parse_number(std::string_view text, double least, double most = 1e18);
int parse_integer(std::string_view text, int least, int most = 1 << 30);
/// Gives `text` if it is one of the choices.
std::string parse_choice(std::string_view text, const std::vector<std::string>& choices);
/// In bytes, from a number and a suffix such as G, GB or GiB. A bare number counts `unit`s.
std::int64_t parse_size(std::string_view text, double unit);
/// As in 1x3x224x224; "scalar" and nothing both have rank 0.
Extents parse_dims(std::string_view text);

/// As in +a,-b: each word, and whether it is switched on.
std::vector<std::pair<std::string, bool>> parse_switches(std::string_view text);

/// Values by name, as in input:1x3,'a:0':scalar. The first * in a name matches any text.
class Pairs {
 public:
  struct Entry {
    std::string name, value;

    bool matches(std::string_view other) const;
  };

  Pairs() = default;
  explicit Pairs(std::string_view text);

  const std::vector<Entry>& entries() const { return entries_; }
  bool empty() const { return entries_.empty(); }
  /// An exact name beats a pattern, and a later pattern an earlier one.
  std::optional<std::string> find(std::string_view name) const;
  /// Throws Error, with a suggestion, for an entry that matches none of the names.
  void require_matches(const std::vector<std::string>& names, std::string_view what) const;

 private:
  std::vector<Entry> entries_;
};

struct Format {
  std::optional<DType> dtype;
  IoFormat layout = IoFormat::Linear;
};

/// As in fp16:hwc8+chw4,chw. Of the layouts on offer it takes the plain one, or else the first that kiln has.
std::vector<Format> parse_formats(std::string_view text);

/// As in "fp16" and "int32", which trtexec also uses in the names of files.
std::string type_word(DType dtype);

}  // namespace kiln::trtexec
