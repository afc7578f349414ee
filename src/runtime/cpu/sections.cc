#include "runtime/cpu/sections.h"

#include <algorithm>
#include <set>

#include "ir/copy.h"
#include "ir/ops/core.h"
#include "ir/ops/random.h"
#include "ir/ops/trim_rank.h"

namespace pippin::cpu {
namespace {

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph), from_constants_(graph.nodes().size()), last_need_(graph.value_count(), -1) {
    for (const Node& node : graph.nodes()) {
      const Values& inputs = node.inputs();
      from_constants_[node.id()] =
          !node.as<Input>() && !is_dynamic(node) &&
          std::all_of(inputs.begin(), inputs.end(), [&](Value value) { return is_copied(value); });
      for (const Value& value : inputs) {
        if (is_dynamic(node) || !is_copied(value)) last_need_[value.id()] = node.id();
      }
    }
    for (const NamedValue& output : graph.outputs()) last_need_[output.value.id()] = node_count();
  }

  std::vector<Section> split() const {
    std::vector<Section> sections;
    for (int begin = 0, end = 0; end <= node_count(); ++end) {
      if (end < node_count() && !is_dynamic(graph_.nodes()[end])) continue;
      if (std::optional<Section> section = extract(begin, end)) {
        sections.push_back(std::move(*section));
      }
      if (end < node_count()) {
        const Node node = graph_.nodes()[end];
        sections.push_back({.node = node, .inputs = node.inputs(), .outputs = node.results()});
      }
      begin = end + 1;
    }
    return sections;
  }

 private:
  int node_count() const { return static_cast<int>(graph_.nodes().size()); }
  bool is_copied(Value value) const { return from_constants_[value.producer().id()]; }
  bool is_needed_after(Value value, int end) const { return last_need_[value.id()] >= end; }

  // The nodes in [begin, end) that do work, and the constant expressions under them.
  std::set<int> members(int begin, int end) const {
    std::vector<Node> pending;
    for (int id = begin; id < end; ++id) {
      const Node node = graph_.nodes()[id];
      if (node.as<Input>() || node.as<Constant>()) continue;
      const Values results = node.results();
      if (!from_constants_[id] || results.empty() ||
          std::any_of(results.begin(), results.end(),
                      [&](Value value) { return is_needed_after(value, end); })) {
        pending.push_back(node);
      }
    }
    std::set<int> ids;
    while (!pending.empty()) {
      const Node node = pending.back();
      pending.pop_back();
      if (!ids.insert(node.id()).second) continue;
      for (const Value& value : node.inputs()) {
        if (is_copied(value)) pending.push_back(value.producer());
      }
    }
    return ids;
  }

  std::optional<Section> extract(int begin, int end) const {
    const std::set<int> ids = members(begin, end);
    if (ids.empty()) return std::nullopt;
    Section section{.graph = Graph()};
    Builder b(*section.graph);
    GraphCopier copier(*section.graph);
    for (const int id : ids) {
      const Node node = graph_.nodes()[id];
      for (const Value& value : node.inputs()) {
        if (copier.twin(value)) continue;
        copier.set_twin(value, b.input("value_" + std::to_string(value.id()), value.type()));
        section.inputs.push_back(value);
      }
      copier.copy(node);
      for (const Value& value : node.results()) {
        if (id >= begin && !value.constant() && is_needed_after(value, end)) {
          b.output("result_" + std::to_string(value.id()), copier.twin(value));
          section.outputs.push_back(value);
        }
      }
    }
    return section;
  }

  const Graph& graph_;
  std::vector<bool> from_constants_;  // By node.
  std::vector<int> last_need_;        // By value: the last node that needs it as a tensor.
};

}  // namespace

bool is_dynamic(Node node) {
  return node.op().info().binds_dims || node.as<Random>() || node.as<TrimRank>();
}

std::vector<Section> split_into_sections(const Graph& graph) { return Splitter(graph).split(); }

}  // namespace pippin::cpu
