#include "mil/names.h"

#include <algorithm>

namespace pippin::mil {
namespace {

constexpr std::string_view kReserved[] = {
    "any",  "bool",  "program", "func",  "tensor", "list",   "dict",   "tuple",
    "true", "false", "string",  "state", "bf16",   "fp16",   "fp32",   "fp64",
    "int8", "int16", "int32",   "int64", "uint8",  "uint16", "uint32", "uint64",
};

bool is_digit(char c) { return '0' <= c && c <= '9'; }

bool is_word_character(char c) {
  return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || is_digit(c) || c == '_';
}

}  // namespace

bool is_identifier(std::string_view name) {
  if (name.empty() || is_digit(name[0]) || name[0] == '@') return false;
  return std::ranges::all_of(name, [](char c) { return is_word_character(c) || c == '@'; });
}

bool is_reserved(std::string_view name) { return std::ranges::count(kReserved, name) > 0; }

std::string legal_name(std::string_view name) {
  std::string legal = name.empty() || is_digit(name[0]) ? "_" : "";
  for (const char c : name) legal += is_word_character(c) ? c : '_';
  if (is_reserved(legal)) legal += '_';
  return legal;
}

std::string UniqueNames::claim(std::string_view wanted) {
  const std::string base = legal_name(wanted);
  std::string name = base;
  while (!last_suffix_.try_emplace(name, 0).second) {
    name = base + '_' + std::to_string(++last_suffix_[base]);
  }
  return name;
}

}  // namespace pippin::mil
