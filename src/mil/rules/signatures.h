// The parameters of each MIL op, per opset.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "mil/program.h"

namespace pippin::mil {

struct Parameter {
  // Apple's converter always writes a kDefaulted parameter, and Core ML may insist on it.
  enum class Presence : uint8_t { kRequired, kDefaulted, kOptional };

  std::string_view name;
  Presence presence = Presence::kRequired;
  bool must_be_constant = false;
  std::string_view type_variable;       // Parameters that share one have the same element type.
  std::vector<std::string_view> types;  // As MIL spells them; empty if any will do.
};

struct Signature {
  Opset since;
  std::vector<Parameter> parameters;

  const Parameter* find(std::string_view name) const;
};

// Every version of an op, oldest first; none if there is no such op.
const std::vector<Signature>& signatures_of(std::string_view op_type);

// The version in force in `opset`, or null if the op is unknown or newer.
const Signature* find_signature(std::string_view op_type, Opset opset);

}  // namespace pippin::mil
