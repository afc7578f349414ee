#include "compiler/pipeline.h"

#include "base/require.h"
#include "compiler/passes/optimize.h"
#include "compiler/pinned.h"
#include "compiler/shapes.h"

namespace pippin {

Notes check_against_source(const Model& model, const CompileOptions& options) {
  require(!model.functions.empty(), "the model has no function");
  require_known_inputs(model, options.shapes);
  Notes notes;
  for (const Function& function : model.functions)
    append(notes, find_stale_output_shapes(function));
  return notes;
}

void for_each_function(Model& model, const std::function<void(Function&)>& body) {
  if (model.functions.size() == 1) return body(model.functions[0]);
  for (Function& function : model.functions) {
    with_place([&] { return "function " + quote(function.name); }, [&] { body(function); });
  }
}

void optimize_and_check_pins(Model& model, const CompileOptions& options, Notes& notes) {
  const std::set<std::string> absent_before = find_unmatched_pins(model, options);
  for_each_function(model, [](Function& function) { optimize(function.graph); });
  for (const std::string& pin : find_unmatched_pins(model, options)) {
    if (absent_before.contains(pin)) fail("{} matches nothing\n{}", pin, describe_pinnable(model));
    notes.push_back(make_note("option-has-no-effect",
                              pin + " has no effect: what it names was folded into other layers"));
  }
}

}  // namespace pippin
