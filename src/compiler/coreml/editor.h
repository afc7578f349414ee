// Changes to a function that is already lowered, and so has no nested blocks.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "mil/names.h"
#include "mil/program.h"

namespace pippin::coreml {

class Editor {
 public:
  explicit Editor(mil::Function& function);

  // A name that nothing has yet.
  mil::NamedType declare(std::string_view wanted, mil::Type type);

  // Each appends an operation.
  std::string constant(std::string_view wanted, mil::Literal literal);
  mil::Operation& add(std::string type, const std::map<std::string, std::string>& inputs,
                      std::vector<mil::NamedType> outputs);

  // Wherever an operation gives or reads the value. Inputs, outputs and features keep their names.
  void rename(const std::string& from, const std::string& to);

  // Takes a value out of the function's outputs, with its feature.
  void drop_output(const std::string& name);

 private:
  mil::Function& function_;
  mil::UniqueNames names_;
};

}  // namespace pippin::coreml
