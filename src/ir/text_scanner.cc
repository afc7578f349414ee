#include "ir/text_scanner.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>

#include "base/require.h"
#include "ir/names.h"

namespace pippin {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

char TextScanner::peek() {
  for (; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    if (c == '#') {
      position_ = std::min(text_.find('\n', position_), text_.size()) - 1;
    } else if (!std::isspace(static_cast<unsigned char>(c))) {
      return c;
    }
  }
  return '\0';
}

bool TextScanner::accept(std::string_view punctuation) {
  peek();
  const bool found = text_.substr(position_).starts_with(punctuation);
  if (found) position_ += punctuation.size();
  return found;
}

void TextScanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) fail_expecting(quote(punctuation));
}

TextScanner::Lookahead TextScanner::peek_word() {
  if (!starts_name(peek())) return {"", peek()};
  TextScanner ahead = *this;
  while (ahead.position_ < text_.size() && continues_name(text_[ahead.position_]))
    ++ahead.position_;
  const std::string_view word = text_.substr(position_, ahead.position_ - position_);
  return {word, ahead.peek()};
}

bool TextScanner::accept_word(std::string_view word) {
  return peek_word().word == word && accept(word);
}

std::string TextScanner::name() {
  if (accept("\"")) return string_literal();
  if (accept("%")) return format_text("%{}", integer());
  const std::string_view word = peek_word().word;
  if (word.empty()) fail_expecting("a name");
  position_ += word.size();
  return std::string(word);
}

std::string TextScanner::string_literal() {
  std::string value;
  for (; position_ < text_.size() && text_[position_] != '"'; ++position_) {
    if (text_.substr(position_).starts_with("\\x") && position_ + 3 < text_.size()) {
      const std::string digits(text_.substr(position_ + 2, 2));
      value += static_cast<char>(std::strtol(digits.c_str(), nullptr, 16));
      position_ += 3;
    } else {
      value += text_[position_];
    }
  }
  expect("\"");
  return value;
}

bool TextScanner::at_number() { return is_digit(peek()) || peek() == '-'; }

std::string TextScanner::number_token() {
  constexpr size_t kLongest = 64;
  peek();
  return std::string(text_.substr(position_, kLongest));
}

uint64_t TextScanner::integer_bits() {
  const std::string token = number_token();
  char* end = nullptr;
  errno = 0;
  const uint64_t value = std::strtoull(token.c_str(), &end, 10);  // It negates modulo 2^64.
  if (end == token.c_str() || errno != 0) fail_expecting("an integer");
  position_ += end - token.c_str();
  return value;
}

double TextScanner::real() {
  const std::string token = number_token();
  char* end = nullptr;
  const double value = std::strtod(token.c_str(), &end);
  if (end == token.c_str()) fail_expecting("a number");
  position_ += end - token.c_str();
  return value;
}

int TextScanner::line() const {
  return 1 + static_cast<int>(std::count(text_.begin(), text_.begin() + position_, '\n'));
}

void TextScanner::fail_expecting(std::string_view what) {
  const std::string_view rest = text_.substr(position_, 20);
  fail("expected {}, but found {}", what,
       rest.empty() ? "the end" : quote(rest.substr(0, rest.find('\n'))));
}

}  // namespace pippin
