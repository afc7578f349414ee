#include "compiler/passes/optimize.h"

#include "compiler/passes/passes.h"
#include "eval/fold.h"
#include "ir/rewrite.h"

namespace pippin {
namespace {

// A sweep carries a rewrite along a whole chain, so real models settle in two or three rounds.
constexpr int kMaxRounds = 8;

bool simplify(Graph& graph) {
  using namespace passes;
  bool changed = remove_identities(graph);
  changed |= merge_duplicates(graph);

  // Before layout ops move, which could split a pattern.
  changed |= recognize_activations(graph);
  changed |= recognize_norms(graph);
  changed |= recognize_attention(graph);

  changed |= simplify_reshapes(graph);
  changed |= simplify_transposes(graph);
  changed |= simplify_matmuls(graph);
  changed |= fold_padding(graph);
  changed |= fold_affine(graph);
  changed |= fold_constants(graph);
  return changed;
}

void settle(Graph& graph) {
  for (int round = 0; round < kMaxRounds; ++round) {
    if (!simplify(graph)) return;
  }
}

}  // namespace

void optimize(Graph& graph) {
  graph.remove_dead_nodes();
  passes::simplify_matmuls(graph);  // Before folding would copy a weight to transpose it.
  graph = eval::specialize(graph, {});

  settle(graph);
  // Last, since a transpose can cancel where a reshape cannot.
  if (passes::reshape_trivial_transposes(graph)) settle(graph);

  rewrite_regions(graph, [](Graph& region) {
    optimize(region);
    return true;
  });
}

}  // namespace pippin
