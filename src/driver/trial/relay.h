// Reading every value out of a deep graph, in memory that does not grow with its depth.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace pippin {

// Gives a copy of the graph for each batch of values. A batch hands on those that later ones read,
// so that the layers before them need not run again.
class Relay {
 public:
  // `values` are in the order of their nodes. They and the graph must outlive the relay.
  Relay(const Graph& graph, std::span<const Value> values, Tensors inputs);

  std::span<const Value> batch() const { return batch_; }  // Empty at the end.

  // A graph whose outputs are the batch, floats in f32, and the inputs to run it on.
  Graph probe() const;
  Tensors inputs() const;

  // Takes the probe's outputs, and goes on to the next batch.
  void advance(const Tensors& results);

 private:
  struct HandedOn {
    Value value;
    Tensor tensor;
  };

  void take_batch();

  const Graph& graph_;
  Tensors inputs_;
  std::vector<int> last_readers_;
  std::span<const Value> batch_;
  std::span<const Value> rest_;
  std::vector<HandedOn> handed_on_;
};

}  // namespace pippin
