#include "compiler/passes/optimize.h"

#include "compiler/passes/passes.h"
#include "eval/fold.h"
#include "ir/rewrite.h"

namespace pippin {
namespace {

// A sweep carries a rewrite along a whole chain, so real models settle in two or three rounds.
constexpr int kMaxRounds = 8;

using namespace passes;

// Goes round until every pass has seen the graph as it is.
bool settle(Graph& graph, const PassRunner& runner) {
  static const Pass kRound[] = {
      {"remove_identities", remove_identities},
      {"merge_duplicates", merge_duplicates},

      // Before layout ops move, which could split a pattern.
      {"recognize_activations", recognize_activations},
      {"recognize_norms", recognize_norms},
      {"recognize_attention", recognize_attention},
      {"recognize_quantize_pairs", recognize_quantize_pairs},

      {"simplify_reshapes", simplify_reshapes},
      {"simplify_transposes", simplify_transposes},
      {"simplify_matmuls", simplify_matmuls},
      {"simplify_quantization", simplify_quantization},
      {"restore_quantized_scales", restore_quantized_scales},
      {"fold_padding", fold_padding},
      {"fold_affine", fold_affine},
      {"fold_constants", fold_constants},
  };
  constexpr int kPasses = std::size(kRound);
  bool changed = false;
  for (int turn = 0, idle = 0; turn < kMaxRounds * kPasses && idle < kPasses; ++turn) {
    idle = runner.run(kRound[turn % kPasses], graph) ? 0 : idle + 1;
    changed |= idle == 0;
  }
  return changed;
}

bool simplify_nested_matmuls(Graph& graph) {
  const bool changed = simplify_matmuls(graph);
  return rewrite_regions(graph, simplify_nested_matmuls) || changed;
}

// Unlike `fold_constants`, this takes branches, and carries sizes that constants decide.
bool propagate_constants(Graph& graph) {
  graph = eval::specialize(graph, {});
  return true;
}

}  // namespace

bool optimize(Graph& graph, const PassRunner& runner) {
  runner.run({"remove_dead_nodes", &Graph::remove_dead_nodes}, graph);
  // Before folding would copy a weight to transpose it.
  bool changed = runner.run({"simplify_matmuls", simplify_nested_matmuls}, graph);
  runner.run({"propagate_constants", propagate_constants}, graph);

  changed |= settle(graph, runner);
  // Last, since a transpose can cancel where a reshape cannot.
  if (runner.run({"reshape_trivial_transposes", reshape_trivial_transposes}, graph)) {
    changed = true;
    settle(graph, runner);
  }

  const auto optimize_regions = [&](Graph& outer) {
    return rewrite_regions(outer, [&](Graph& region) {
      changed |= optimize(region, runner.for_part("region", region));
      return true;
    });
  };
  runner.run({"optimize_regions", optimize_regions}, graph);
  return changed;
}

}  // namespace pippin
