// How the text form spells names.
#pragma once

#include <string>
#include <string_view>

namespace pippin {

bool starts_name(char c);
bool continues_name(char c);

// In double quotes, with \xNN for whatever would not read back.
std::string string_literal(std::string_view text);

// The name itself if it is a plain word, otherwise a string literal.
std::string spell_name(std::string_view name);

}  // namespace pippin
