#include "compiler/coreml/precision/rules.h"
#include "ir/ops/random.h"
#include "ir/ops/reduce.h"

namespace pippin::coreml::precision {

// Both sides of a comparison with uniform noise. In fp16, one number in 4096 would round to 1, and
// a running total of small probabilities would stop growing.
void keep_draws(Draft& draft) {
  ValueSet uniform(draft.graph);
  for (const Node node : draft.graph.nodes()) {
    const bool passes_on = makes_floats(node) && (is_elementwise(node) || only_moves(node));
    if (is_kind<Random>(node, {RandomKind::kUniform}) ||
        (passes_on && uniform.has_any(node.inputs()))) {
      uniform.add(node.result());
    }
  }
  ValueSet compared(draft.graph);
  draft.visit_backwards([&](Node node) {
    const Binary* binary = node.as<Binary>();
    const bool decides = binary && is_comparison(binary->kind) && uniform.has_any(node.inputs());
    const bool leads_there =
        makes_floats(node) && compared.has(node.result()) &&
        (is_elementwise(node) || only_moves(node) || is_any<Reduce, Cumulative, Random>(node));
    if (!decides && !leads_there) return;
    draft.keep(node, "it decides a random draw");
    compared.add(node.inputs());
  });
}

}  // namespace pippin::coreml::precision
