#include "compiler/compress/sites.h"

#include <algorithm>
#include <set>

#include "compiler/coreml/op_kinds.h"
#include "compiler/coreml/precision/rules.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"
#include "ir/ops/window.h"

namespace pippin::compress {
namespace {

using coreml::is_any;
using coreml::is_kind;
using coreml::precision::ValueSet;

class WeightFinder {
 public:
  void search(const Graph& graph) {
    std::map<int, size_t> site_of;  // By value id.
    const auto site_for = [&](Value value) -> WeightSite* {
      const Tensor* tensor = value.constant();
      if (!tensor || !is_float(value.dtype()) || value.rank() < 2 || tensor->size() == 0)
        return nullptr;
      if (!site_of.contains(value.id())) site_of[value.id()] = add(*tensor);
      return &sites_[site_of[value.id()]];
    };
    for (const Node node : graph.nodes()) {
      for (int i = 0; i < std::ssize(node.inputs()); ++i) {
        WeightSite* site = site_for(node.input(i));
        if (site && is_weight_operand(node, i)) {
          site->readers.push_back(node);
        } else if (site) {
          needed_as_floats_.insert(site->key);
        }
      }
      for (const Region& region : node.op().regions()) search(*region);
    }
    for (const NamedValue& output : graph.outputs()) {
      if (const WeightSite* site = site_for(output.value)) needed_as_floats_.insert(site->key);
    }
  }

  std::vector<WeightSite> finish() {
    std::erase_if(sites_,
                  [&](const WeightSite& site) { return needed_as_floats_.contains(site.key); });
    return std::move(sites_);
  }

 private:
  size_t add(const Tensor& tensor) {
    const auto [entry, is_new] = positions_.try_emplace(key_of(tensor), sites_.size());
    if (is_new) sites_.push_back({entry->first, tensor});
    return entry->second;
  }

  std::vector<WeightSite> sites_;
  std::map<WeightKey, size_t> positions_;
  std::set<WeightKey> needed_as_floats_;
};

bool is_activation_function(Node node) {
  using enum UnaryKind;
  return is_kind<Unary>(node, {kRelu, kClamp, kLeakyRelu, kElu, kSigmoid, kHardSigmoid, kSilu,
                               kHardSwish, kGelu, kGeluTanh, kTanh, kSoftplus}) ||
         (is_kind<Binary>(node, {BinaryKind::kPRelu}) && node.input(1).constant());
}

// Every value of its result is one of its input's.
bool keeps_grid(Node node) {
  return is_any<Reshape, Transpose>(node) || is_kind<Pool>(node, {PoolKind::kMax});
}

bool is_sum_or_pool(Node node) {
  if (is_kind<Binary>(node, {BinaryKind::kAdd})) return true;
  if (is_kind<Pool>(node, {PoolKind::kMax, PoolKind::kAverage})) return true;
  return is_kind<Reduce>(node, {ReduceKind::kMean}) && node.input(0).rank() > 2 &&
         node.as<Reduce>()->axes == axis_range(2, node.input(0).rank());
}

class ActivationFinder {
 public:
  ActivationFinder(const Graph& graph, const std::function<bool(Value)>& is_compressed)
      : graph_(graph),
        is_layer_(graph.nodes().size()),
        is_quantized_(graph.nodes().size()),
        last_reader_(graph.value_count()),
        leads_to_a_layer_(graph) {
    for (const Node node : graph.nodes()) {
      is_layer_[node.id()] = is_any<Conv, ConvTranspose, Linear>(node) &&
                             !node.input(0).constant() && is_compressed(node.input(1));
      for (const Value input : node.inputs()) last_reader_[input.id()] = node;
    }
    choose_nodes();
  }

  std::vector<ActivationSite> find() {
    for (const Node node : graph_.nodes()) {
      if (!is_quantized_[node.id()]) continue;
      for (int i = 0; i < (node.as<Binary>() ? 2 : 1); ++i) add(node.input(i), {node, i});
      // What follows a linear layer is mostly a norm or attention, which would gain nothing.
      const Value result = after_activation(node.result());
      const Node reader = last_reader_[result.id()];
      if (!node.as<Linear>() && leads_to_a_layer_.has(result) && !reader.as<Quantize>())
        add(result, {result.producer()});
    }
    return std::move(sites_);
  }

 private:
  // A sum or a pool gains from 8 bits only if it both follows such layers and feeds them.
  void choose_nodes() {
    const auto passes_on = [](Node node) {
      return is_sum_or_pool(node) || is_activation_function(node) || keeps_grid(node) ||
             node.as<Concat>();
    };
    ValueSet follows(graph_), feeds(graph_);
    for (const Node node : graph_.nodes()) {
      const bool is_fed = is_activation_function(node) ? follows.has(node.input(0))
                                                       : follows.has_all(node.inputs());
      if (is_layer_[node.id()] || (passes_on(node) && is_fed)) follows.add(node.result());
    }
    for (size_t id = graph_.nodes().size(); id-- > 0;) {
      const Node node = graph_.nodes()[id];
      const bool is_between =
          passes_on(node) && follows.has(node.result()) && feeds.has(node.result());
      if (is_layer_[id] || is_between) feeds.add(node.inputs());
      if (is_layer_[id] || leads_to_a_layer_.has_any(node.results()))
        leads_to_a_layer_.add(node.inputs());
      is_quantized_[id] = is_layer_[id] || (is_between && is_sum_or_pool(node));
    }
  }

  Value after_activation(Value value) const {
    const Node reader = last_reader_[value.id()];
    return value.use_count() == 1 && reader && is_activation_function(reader) ? reader.result()
                                                                              : value;
  }

  void add(Value value, ActivationSite::Use use) {
    Value origin = value;
    while (!site_of_.contains(origin.id()) && keeps_grid(origin.producer()))
      origin = origin.producer().input(0);
    if (origin.producer().as<Dequantize>()) return;  // The source has rounded it already.
    if (!site_of_.contains(origin.id())) {
      origin = value;
      site_of_[value.id()] = sites_.size();
      sites_.push_back({value});
    }
    sites_[site_of_[origin.id()]].uses.push_back(use);
  }

  const Graph& graph_;
  std::vector<bool> is_layer_, is_quantized_;  // By node id.
  std::vector<Node> last_reader_;              // By value id.
  ValueSet leads_to_a_layer_;
  std::vector<ActivationSite> sites_;
  std::map<int, size_t> site_of_;  // By value id.
};

}  // namespace

bool is_weight_operand(Node node, int operand) {
  if (node.as<Gather>()) return operand == 0;
  return node.as<MatMul>() || (operand == 1 && is_any<Conv, ConvTranspose, Linear>(node));
}

bool takes_moments(Node node) { return is_any<Conv, Linear>(node) && node.input(2).constant(); }

bool WeightSite::is_read_transposed() const {
  return std::ranges::all_of(
      readers, [](Node node) { return node.as<Linear>() && node.as<Linear>()->transposed; });
}

std::vector<WeightSite> find_weights(const Model& model) {
  WeightFinder finder;
  for (const Function& function : model.functions) finder.search(function.graph);
  return finder.finish();
}

std::vector<ActivationSite> find_activations(const Graph& graph,
                                             const std::function<bool(Value)>& is_compressed) {
  return ActivationFinder(graph, is_compressed).find();
}

}  // namespace pippin::compress
