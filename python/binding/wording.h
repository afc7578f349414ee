// Diagnostics in the words of a Python user.
#pragma once

#include "binding.h"
#include "present/presenter.h"

namespace pippin::python {

std::string spell_keyword(std::string_view option, std::span<const std::string> values);
inline constexpr Presenter kPresenter(spell_keyword);

// The text, id, severity, place, cause and fix, as pippin/_diagnostics.py takes them.
nb::tuple describe(const Diagnostic& diagnostic);
nb::list describe(const Notes& notes);

// Has C++ exceptions raise `pippin.Error` and its like.
void bind_errors(nb::module_& module);

}  // namespace pippin::python
