// Local graph rewrites, in one linear sweep.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace pippin {

using Replacement = Value;
inline constexpr Replacement kKeep;

// Visits each node in order, its inputs already rewritten and use counts up to date. `rule` returns
// one value per result, of the same type, or nothing to keep the node. New nodes take the source of
// the one visited, and are not visited themselves. Dead nodes go. Regions are not entered.
// Returns whether anything was replaced.
bool rewrite_nodes(Graph& graph, const std::function<Values(Node, Builder&)>& rule,
                   Folder folder = nullptr);

// The same for one kind of op with one result: Replacement rule(const T&, Node, Builder&).
template <OpStruct T, class Rule>
bool rewrite(Graph& graph, Rule&& rule, Folder folder = nullptr) {
  const auto on_any_node = [&](Node node, Builder& b) {
    const T* op = node.as<T>();
    const Replacement replacement = op ? rule(*op, node, b) : kKeep;
    return replacement ? Values{replacement} : Values{};
  };
  return rewrite_nodes(graph, on_any_node, folder);
}

// Applies `pass` to a copy of each region of the graph's own nodes, and keeps those it changed.
bool rewrite_regions(Graph& graph, const std::function<bool(Graph&)>& pass);

// Adds the nodes of `graph` to another, with `arguments` for its inputs, and returns its outputs.
// `bindings` is substituted on the way, and grows as constants decide data-dependent sizes.
Values inline_graph(Builder& b, const Graph& graph, const Values& arguments, Bindings& bindings);

}  // namespace pippin
