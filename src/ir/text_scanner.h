#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pippin {

// The tokens of the text form. White space and # comments are skipped.
class TextScanner {
 public:
  explicit TextScanner(std::string_view text) : text_(text) {}

  char peek();  // '\0' at the end.
  bool accept(std::string_view punctuation);
  void expect(std::string_view punctuation);

  // The plain word that comes next, if any, and the character after it.
  struct Lookahead {
    std::string_view word;
    char next;
  };
  Lookahead peek_word();
  bool accept_word(std::string_view word);

  std::string name();  // A word, a %number or a string literal.
  bool at_number();
  uint64_t integer_bits();  // Signed or unsigned, so all 64-bit values read exactly.
  int64_t integer() { return static_cast<int64_t>(integer_bits()); }
  double real();

  int line() const;

 private:
  [[noreturn]] void fail_expecting(std::string_view what);
  std::string string_literal();
  std::string number_token();

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace pippin
