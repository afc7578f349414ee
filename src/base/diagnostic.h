// What Pippin has to tell a user: an error, a finding of `check`, or a note.
//
// Its texts spell no flag or keyword. They mark an option as ⟦min_os⟧ or ⟦min_os=ios18⟧, and each
// face words that in its own terms: see present/presenter.h.
#pragma once

#include <string>
#include <vector>

#include "base/enum_names.h"

namespace pippin {

enum class Severity : uint8_t {
  kError,    // It stops the work, or breaks a rule of Core ML's format or compiler.
  kWarning,  // It is valid, but has been reported to fail, to go wrong or to be slow.
  kNote,
};
EnumNames enum_names(Severity);

// Any part may be empty.
struct Place {
  std::string context;  // In words, from the outside in: "m.onnx: node 'a' (Add)".
  std::string function;
  std::string node;     // A layer or a feature, as the user's model names it.
  std::string op_type;  // The layer's type, or "input", "output" or "state".

  bool is_an_edge() const {
    return op_type == "input" || op_type == "output" || op_type == "state";
  }
  bool operator==(const Place&) const = default;
};
std::string to_string(const Place& place);  // Without the function.

struct Diagnostic {
  std::string id;  // The kind, which programs may rely on: "kept-in-fp32".
  Severity severity = Severity::kNote;
  Place place;
  std::string cause;
  std::string fix;
  std::string source;  // Where the behaviour was reported or is documented.

  bool operator==(const Diagnostic&) const = default;
};
std::string to_string(const Diagnostic& diagnostic);  // "place: cause", then a "  help: fix" line.

Diagnostic make_note(std::string id, std::string cause, std::string fix = "");

using Notes = std::vector<Diagnostic>;
void append(Notes& notes, const Notes& more);
Notes without_repeats(const Notes& notes);

}  // namespace pippin
