// The tokens of the text form.
#pragma once

#include <charconv>
#include <string>
#include <string_view>

#include "base/error.h"

namespace kiln {

/// Reads tokens from left to right, skipping spaces, semicolons and comments. A copy can look ahead.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) { advance(0); }

  bool at_end() const { return position_ == text_.size(); }
  char peek() const { return at_end() ? '\0' : text_[position_]; }
  /// Letters, digits and underscores; empty if none comes next.
  std::string_view peek_word() const;
  /// The first character after the next word.
  char peek_after_word() const;
  bool at_identifier() const { return !peek_word().empty() && !at_digit(); }
  bool at_digit() const { return peek() >= '0' && peek() <= '9'; }
  /// Whether a number with a fraction or an exponent comes next.
  bool at_real() const;

  bool accept(std::string_view punctuation);
  bool accept_word(std::string_view word);
  void expect(std::string_view punctuation);
  std::string_view word();
  std::string quoted();

  template <class T, class... Base>
  T number(Base... base) {
    T value{};
    const auto [end, error] = std::from_chars(rest().data(), text_.data() + text_.size(), value, base...);
    if (error != std::errc())
      expected(error == std::errc::invalid_argument ? "a number" : "a smaller number");
    advance(end - rest().data());
    return value;
  }

  [[noreturn]] void expected(std::string_view what) const;
  /// "line 3, column 7"
  std::string location() const;

 private:
  std::string_view rest() const { return text_.substr(position_); }
  void advance(std::size_t count);

  std::string_view text_;
  std::size_t position_ = 0;
};

}  // namespace kiln
