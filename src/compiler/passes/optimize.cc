#include "compiler/passes/optimize.h"

#include "compiler/passes/passes.h"
#include "eval/fold.h"
#include "ir/rewrite.h"

namespace pippin {
namespace {

// A sweep carries a rewrite along a whole chain, so real models settle in two or three rounds.
constexpr int kMaxRounds = 8;

using namespace passes;

constexpr bool (*kRound[])(Graph&) = {
    remove_identities,
    merge_duplicates,

    // Before layout ops move, which could split a pattern.
    recognize_activations,
    recognize_norms,
    recognize_attention,

    simplify_reshapes,
    simplify_transposes,
    simplify_matmuls,
    fold_padding,
    fold_affine,
    fold_constants,
};

// Goes round until every pass has seen the graph as it is.
void settle(Graph& graph) {
  constexpr int kPasses = std::ssize(kRound);
  for (int turn = 0, idle = 0; turn < kMaxRounds * kPasses && idle < kPasses; ++turn) {
    idle = kRound[turn % kPasses](graph) ? 0 : idle + 1;
  }
}

}  // namespace

void optimize(Graph& graph) {
  graph.remove_dead_nodes();
  simplify_matmuls(graph);  // Before folding would copy a weight to transpose it.
  graph = eval::specialize(graph, {});

  settle(graph);
  // Last, since a transpose can cancel where a reshape cannot.
  if (reshape_trivial_transposes(graph)) settle(graph);

  rewrite_regions(graph, [](Graph& region) {
    optimize(region);
    return true;
  });
}

}  // namespace pippin
