#include "driver/trial/relay.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "driver/trial/probes.h"
#include "ir/builder.h"
#include "ir/copy.h"
#include "ir/cost.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

constexpr double kBatchElements = 4e6;

// By value, the last node that needs it, if it can be handed on; otherwise -1. A later batch
// computes the rest again from what it is handed, so a weight stays a weight.
std::vector<int> find_last_readers(const Graph& graph, std::span<const Value> read_out) {
  std::vector<bool> varies(graph.nodes().size()), can_hand_on(graph.nodes().size());
  for (const Node node : graph.nodes()) {
    varies[node.id()] = node.as<Input>() || std::ranges::any_of(node.inputs(), [&](Value input) {
                          return varies[input.producer().id()];
                        });
  }
  for (const Value value : read_out) {
    const Node node = value.producer();
    can_hand_on[node.id()] = varies[node.id()] && node.result_count() == 1 &&
                             value.shape().is_static() && is_float(value.dtype()) &&
                             value.dtype() != DType::kF64;
  }
  std::vector<int> readers(graph.value_count(), -1);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    int last = node->id();
    if (!can_hand_on[node->id()]) {
      for (const Value result : node->results()) {
        last = std::max(last, std::exchange(readers[result.id()], -1));
      }
    }
    for (const Value input : node->inputs()) {
      readers[input.id()] = std::max(readers[input.id()], last);
    }
  }
  return readers;
}

}  // namespace

Relay::Relay(const Graph& graph, std::span<const Value> values, Tensors inputs)
    : graph_(graph),
      inputs_(std::move(inputs)),
      last_readers_(find_last_readers(graph, values)),
      rest_(values) {
  take_batch();
}

void Relay::take_batch() {
  size_t count = 0;
  for (double elements = 0; count < rest_.size() && elements < kBatchElements; ++count) {
    elements += estimate_elements(rest_[count].shape());
  }
  batch_ = rest_.first(count);
  rest_ = rest_.subspan(count);
}

Graph Relay::probe() const {
  Graph copy;
  Builder b(copy);
  GraphCopier copier(copy, graph_);
  for (const NamedValue& input : graph_.inputs()) copier.copy(input.value.producer());
  for (const auto& [value, tensor] : handed_on_) {
    b.set_source(value.producer().source_ref());
    const std::string name = format_text("pippin_earlier_{}", value.id());
    copier.set_twin(value, b.cast(b.input(name, {DType::kF32, value.shape()}), value.dtype()));
  }
  for (const Node node : std::span(graph_.nodes()).first(batch_.back().producer().id() + 1)) {
    if (node.result_count() == 0 || !copier.twin(node.result(0))) copier.copy(node);
  }
  Values wanted;
  for (const Value value : batch_) wanted.push_back(copier.twin(value));
  return tapped(copy, wanted, Outputs::kReplaced);
}

Tensors Relay::inputs() const {
  Tensors all = inputs_;
  for (const HandedOn& earlier : handed_on_) all.push_back(earlier.tensor);
  return all;
}

void Relay::advance(const Tensors& results) {
  for (size_t i = 0; i < batch_.size(); ++i) handed_on_.push_back({batch_[i], results[i]});
  std::erase_if(handed_on_, [&](const HandedOn& earlier) {
    return last_readers_[earlier.value.id()] < batch_.back().producer().id();
  });
  take_batch();
}

}  // namespace pippin
