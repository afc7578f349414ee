// The forms of label file. Each reader gives nothing for text that is not of its form.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pippin::labels {

using Lines = std::vector<std::string>;
using Names = std::vector<std::string>;

// JSON, YAML, or a Python list or dict.
std::optional<Names> read_document(std::string_view text, const Lines& lines);

// Comma-, semicolon- or tab-separated columns under a header, or one row of names.
std::optional<Names> read_table(const Lines& lines);

// A number before or after each name.
std::optional<Names> read_numbered_lines(const Lines& lines);

struct Numbered {
  int64_t number;
  std::string name;
};

// Each name at its number. Throws if a number is repeated or absurd.
Names in_order(const std::vector<Numbered>& classes);

std::optional<int64_t> as_number(std::string_view text);  // A whole number, not negative.

// A name without the quotes that a spreadsheet or a program's source put around it.
std::string unquoted(std::string_view text);

}  // namespace pippin::labels
