#include "ir/text_scanner.h"

#include <algorithm>

namespace kiln {
namespace {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

}  // namespace

void Scanner::advance(std::size_t count) {
  position_ += count;
  while (true) {
    position_ = std::min(text_.find_first_not_of(" \t\r\n;", position_), text_.size());
    if (!rest().starts_with("//")) return;
    position_ = text_.find('\n', position_);
  }
}

std::string_view Scanner::peek_word() const {
  const std::string_view text = rest();
  return {text.begin(), std::ranges::find_if_not(text, is_word_character)};
}

char Scanner::peek_after_word() const {
  Scanner ahead = *this;
  ahead.advance(peek_word().size());
  return ahead.peek();
}

bool Scanner::at_real() const {
  const std::size_t first = position_ + (peek() == '-' ? 1 : 0);
  const std::size_t end = text_.find_first_not_of("0123456789", first);
  return end > first && end < text_.size() && (text_[end] == '.' || text_[end] == 'e');
}

bool Scanner::accept(std::string_view punctuation) {
  if (!rest().starts_with(punctuation)) return false;
  advance(punctuation.size());
  return true;
}

bool Scanner::accept_word(std::string_view word) { return peek_word() == word && accept(word); }

void Scanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) expected(fmt::format("'{}'", punctuation));
}

std::string_view Scanner::word() {
  const std::string_view found = peek_word();
  if (found.empty()) expected("a name");
  advance(found.size());
  return found;
}

std::string Scanner::quoted() {
  if (peek() != '"') expected("a string");
  const std::string_view text = rest();
  std::string result;
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == '"') {
      advance(i + 1);
      return result;
    }
    if (text[i] != '\\') {
      result += text[i];
    } else if (text.substr(i + 1).starts_with('x') && i + 4 <= text.size()) {
      unsigned char code = 0;
      const char* end = text.data() + i + 4;
      require(std::from_chars(end - 2, end, code, 16).ptr == end, "\\x needs two hexadecimal digits");
      result += static_cast<char>(code);
      i += 3;
    } else if (++i < text.size()) {
      result += text[i];
    }
  }
  fail("a string has no closing quote");
}

void Scanner::expected(std::string_view what) const {
  if (at_end()) fail("expected {}, but the text ends", what);
  fail("expected {}, not {:?}", what, rest().substr(0, std::clamp<std::size_t>(peek_word().size(), 1, 40)));
}

std::string Scanner::location() const {
  const std::string_view before = text_.substr(0, position_);
  const std::size_t line_start = before.rfind('\n') + 1;
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1, position_ - line_start + 1);
}

}  // namespace kiln
