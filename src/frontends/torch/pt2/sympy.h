// Symbolic sizes as torch.export stores them: "Mul(Integer(3), Symbol('s35', integer=True))".
#pragma once

#include <optional>
#include <string_view>

#include "ir/dim.h"

namespace pippin::torch {

// Nothing if the text uses a function that a Dim cannot express, or a symbol not in `symbols`.
std::optional<Dim> parse_sympy(std::string_view text, const Bindings& symbols);

}  // namespace pippin::torch
