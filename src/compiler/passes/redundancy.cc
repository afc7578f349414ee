// Work that need not be done at run time, or twice.
#include <algorithm>
#include <unordered_map>

#include "base/hash.h"
#include "compiler/passes/passes.h"
#include "eval/fold.h"
#include "ir/ops/core.h"
#include "ir/ops/random.h"
#include "ir/ops/trim_rank.h"
#include "ir/rewrite.h"

namespace pippin::passes {
namespace {

// Only a constant's two ends are hashed: weights differ there, and their pages stay untouched.
uint64_t hash_ends(const Tensor& tensor) {
  uint64_t hash = static_cast<uint64_t>(tensor.dtype());
  for (const int64_t size : tensor.shape()) hash = hash_combine(hash, size);
  const std::string_view bytes = tensor.stored_data();
  const size_t end = std::min<size_t>(bytes.size(), 256);
  return hash_bytes(bytes.substr(bytes.size() - end), hash_bytes(bytes.substr(0, end), hash));
}

uint64_t hash_node(Node node) {
  if (const auto* constant = node.as<Constant>()) return hash_ends(constant->value);
  uint64_t hash = node.op().hash();
  for (const Value input : node.inputs()) hash = hash_combine(hash, input.id());
  return hash;
}

}  // namespace

bool fold_constants(Graph& graph) {
  return rewrite_nodes(graph, [](Node node, Builder& b) {
    // Folding an op that binds symbols would leave their other mentions unbound.
    if (node.inputs().empty() || node.op().info().binds_dims) return Values();
    if (node.as<TrimRank>()) return Values();  // A pass must keep each value's rank.
    return eval::fold(node.op(), node.inputs(), b).value_or(Values());
  });
}

bool merge_duplicates(Graph& graph) {
  std::unordered_map<uint64_t, Node> seen(graph.nodes().size());
  return rewrite_nodes(graph, [&](Node node, Builder&) {
    if (node.as<Input>() || node.as<Random>() || node.op().info().binds_dims) return Values();
    const Node first = seen.try_emplace(hash_node(node), node).first->second;
    const bool repeats =
        first != node && first.inputs() == node.inputs() && first.op() == node.op();
    return repeats ? first.results() : Values();
  });
}

}  // namespace pippin::passes
