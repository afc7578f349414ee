// Decides which nodes run on which back end, and in what order.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/program.h"

namespace pippin {

// For each node, by id: why it cannot go to a delegate, or nothing if it can.
using Blockers = std::vector<std::optional<std::string>>;

// What one delegate will take of a graph.
struct Offer {
  Backend backend = Backend::kCoreMl;
  Blockers blockers;
  // Why a value of this type cannot enter or leave the delegate, or nothing if it can.
  std::function<std::optional<std::string>(const TensorType&)> edge_blocker;
};

// Gives each node to the first offer that takes it, or else to the CPU, and groups them into few
// partitions: with one offer, the fewest on the delegate that any order allows. Constants, shape
// computations and assertions on the inputs are in none. Variants are left to the caller.
Partitions partition(const Graph& graph, std::vector<Offer> offers);

// Moves to the CPU each partition of a cut graph that has too little arithmetic, at these sizes, to
// pay for its copies.
void drop_small_partitions(const Graph& graph, const Bindings& sizes, Partitions& partitions);

void move_to_cpu(Partition& partition, const std::string& reason);

// Joins neighbours that are on the CPU. No other partition's inputs or outputs change.
void merge_cpu_partitions(Partitions& partitions);

}  // namespace pippin
