#include "grammar.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ranges>

#include "common/messages.h"
#include "kiln/profile.h"

namespace kiln::trtexec {
namespace {

using tools::fail;

constexpr DType kIoTypes[] = {DType::F32,  DType::F16, DType::I32, DType::I8,
                              DType::BF16, DType::I64, DType::U8,  DType::Bool};

Pairs::Entry parse_pair(std::string_view text) {
  const bool quoted = text.starts_with('\'');
  const std::size_t end = quoted ? text.find("':", 1) : text.rfind(':');
  if (end == std::string_view::npos) fail("'{}' is not NAME:VALUE", text);
  if (quoted) return {std::string(text.substr(1, end - 1)), std::string(text.substr(end + 2))};
  return {std::string(text.substr(0, end)), std::string(text.substr(end + 1))};
}

DType parse_type(std::string_view word) {
  std::vector<std::string> words;
  for (const DType dtype : kIoTypes) words.push_back(type_word(dtype));
  return *std::ranges::find(kIoTypes, parse_choice(word, words), type_word);
}

IoFormat choose_layout(std::string_view offer) {
  std::vector<std::string> layouts = split(offer, '+');
  if (std::ranges::count(layouts, "chw") > 0) return IoFormat::Linear;
  std::erase_if(layouts, [](const std::string& layout) { return layout.starts_with("dla_"); });
  if (layouts.empty()) throw Error(fmt::format("kiln has no layout '{}'", offer), "use the layout chw");
  return parse_io_format(layouts[0]);
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> words;
  for (const auto word : std::views::split(text, separator)) words.emplace_back(word.begin(), word.end());
  return words;
}

double parse_number(std::string_view text, double least, double most) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || std::isnan(value)) fail("'{}' is not a number", text);
  if (value < least) fail("{} is less than {}", text, least);
  if (value > most) fail("{} is more than {}", text, most);
  return value;
}

int parse_integer(std::string_view text, int least, int most) {
  const double value = parse_number(text, least, most);
  if (value != std::floor(value)) fail("{} is not a whole number", text);
  return static_cast<int>(value);
}

std::string parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, text) > 0) return std::string(text);
  throw Error(fmt::format("'{}' is not known", text), suggest(text, choices));
}

std::int64_t parse_size(std::string_view text, double unit) {
  const std::size_t digits = std::min(text.find_first_not_of("-0123456789."), text.size());
  std::string suffix(text.substr(digits));
  for (char& letter : suffix) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (!suffix.empty()) {
    const std::size_t power = std::string_view("BKMG").find(suffix[0]);
    const std::string rest = suffix.substr(1);
    if (power == std::string_view::npos || !(rest.empty() || (power > 0 && (rest == "B" || rest == "IB")))) {
      fail("'{}' is not a size, such as 512M or 2GiB", text);
    }
    unit = std::pow(1024.0, power);
  }
  return static_cast<std::int64_t>(std::min(parse_number(text.substr(0, digits), 0) * unit, 0x1p62));
}

Extents parse_dims(std::string_view text) { return text.empty() ? Extents{} : parse_shape(text); }

std::vector<std::pair<std::string, bool>> parse_switches(std::string_view text) {
  std::vector<std::pair<std::string, bool>> switches;
  for (const std::string& word : split(text, ',')) {
    if (!word.starts_with('+') && !word.starts_with('-')) fail("'{}' does not start with + or -", word);
    switches.emplace_back(word.substr(1), word.starts_with('+'));
  }
  return switches;
}

bool Pairs::Entry::matches(std::string_view other) const {
  const std::size_t star = name.find('*');
  if (star == std::string::npos) return other == name;
  return other.size() + 1 >= name.size() && other.starts_with(name.substr(0, star)) &&
         other.ends_with(name.substr(star + 1));
}

Pairs::Pairs(std::string_view text) {
  for (const std::string& pair : split(text, ',')) entries_.push_back(parse_pair(pair));
}

std::optional<std::string> Pairs::find(std::string_view name) const {
  std::optional<std::string> exact, pattern;
  for (const Entry& entry : entries_) {
    if (entry.matches(name)) (entry.name == name ? exact : pattern) = entry.value;
  }
  return exact ? exact : pattern;
}

void Pairs::require_matches(const std::vector<std::string>& names, std::string_view what) const {
  for (const Entry& entry : entries_) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return entry.matches(name); })) continue;
    throw Error(fmt::format("no {} matches '{}'", what, entry.name), suggest(entry.name, names));
  }
}

std::vector<Format> parse_formats(std::string_view text) {
  std::vector<Format> formats;
  for (const std::string& format : split(text, ',')) {
    const std::size_t colon = format.find(':');
    if (colon == std::string::npos) {
      formats.push_back({.layout = choose_layout(format)});
    } else {
      formats.push_back({parse_type(format.substr(0, colon)), choose_layout(format.substr(colon + 1))});
    }
  }
  return formats;
}

std::string type_word(DType dtype) {
  const std::string name(name_of(dtype));
  if (is_integer(dtype)) return fmt::format("{}int{}", is_signed_integer(dtype) ? "" : "u", bits_of(dtype));
  return name[0] == 'f' ? fmt::format("fp{}", bits_of(dtype)) : name;
}

}  // namespace kiln::trtexec
