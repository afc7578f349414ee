// What the command writes to the terminal.
#pragma once

#include <string>
#include <string_view>

#include "present/presenter.h"

namespace pippin::cli {

std::string spell_flag(std::string_view option, std::span<const std::string> values);
inline constexpr Presenter kPresenter(spell_flag);

void print(std::string_view text);
void print_aside(std::string_view text);  // To standard error, as are notes.
void print_notes(const Notes& notes);

template <class Result>
std::string present(const Result& result, bool as_json) {
  return as_json ? kPresenter.json(result).dump() : kPresenter.text(result);
}

}  // namespace pippin::cli
