// The names that an ML Program may give its values and features.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace pippin::mil {

// Whether MIL's grammar allows the name: [A-Za-z_][A-Za-z0-9_@]*.
bool is_identifier(std::string_view name);

// Words of MIL's text form, such as "tensor", "state" and "fp16".
bool is_reserved(std::string_view name);

// The nearest name that is legal for a value and for a feature: "input.1" gives "input_1", "448"
// gives "_448" and "state" gives "state_". A legal name without '@' is kept.
std::string legal_name(std::string_view name);

// Hands out legal names, each only once.
class UniqueNames {
 public:
  // `legal_name(wanted)`, with a number added if that is taken.
  std::string claim(std::string_view wanted);

 private:
  std::unordered_map<std::string, int> last_suffix_;  // By name taken.
};

}  // namespace pippin::mil
