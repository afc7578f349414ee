#include "frontends/onnx/schedule.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/require.h"

namespace pippin::onnx {
namespace {

constexpr int kNoNode = -1;  // Produces the inputs and initializers.

std::string describe(const NodeProto& node) {
  return format_text("node {} ({})", quote(node.label()), printable(node.op_type));
}

class Scheduler {
 public:
  Scheduler(GraphProto& graph, const Scheduler* outer) : graph_(graph), outer_(outer) {}

  // Returns the names that the graph reads from enclosing ones.
  Names run() {
    index_producers();
    for (NodeProto& node : graph_.nodes) reads_.push_back(names_read_by(node));
    std::unordered_set<std::string_view> used(producers_.size());
    for (const ValueInfo& output : graph_.outputs) {
      require(is_visible(output.name), "nothing produces output {}", quote(output.name));
      used.insert(output.name);
    }

    const std::vector<int> order = sorted();
    std::vector<NodeProto> live;
    for (auto index = order.rbegin(); index != order.rend(); ++index) {
      NodeProto& node = graph_.nodes[*index];
      for (const std::string_view name : node.outputs) node.output_used.push_back(used.count(name));
      if (std::count(node.output_used.begin(), node.output_used.end(), true) == 0) continue;
      node.is_last_to_read_first_input = !node.inputs.empty() && !used.contains(node.inputs[0]);
      used.insert(reads_[*index].begin(), reads_[*index].end());
      live.push_back(std::move(node));
    }
    std::reverse(live.begin(), live.end());
    graph_.nodes = std::move(live);

    Names outer_names;
    for (const std::string_view name : used) {
      if (!producers_.contains(name)) outer_names.push_back(name);
    }
    std::sort(outer_names.begin(), outer_names.end());
    return outer_names;
  }

 private:
  void index_producers() {
    producers_.reserve(graph_.initializers.size() + graph_.nodes.size());
    for (const ValueInfo& input : graph_.inputs) {
      require(producers_.emplace(input.name, kNoNode).second, "two inputs are named {}",
              quote(input.name));
    }
    for (const EncodedTensor& tensor : graph_.initializers) producers_[tensor.name] = kNoNode;
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      for (const std::string_view name : graph_.nodes[i].outputs) {
        if (name.empty()) continue;
        const auto [entry, is_new] = producers_.emplace(name, i);
        if (is_new) continue;
        fail("{} comes both from {} and from {}", quote(name), describe(graph_.nodes[i]),
             entry->second == kNoNode ? "an input or initializer"
                                      : describe(graph_.nodes[entry->second]));
      }
    }
  }

  bool is_visible(std::string_view name) const {
    return producers_.contains(name) || (outer_ && outer_->is_visible(name));
  }

  Names names_read_by(NodeProto& node) const {
    Names names;
    for (const std::string_view name : node.inputs) {
      if (name.empty()) continue;
      if (!is_visible(name)) {
        fail("{} reads {}, which no node, input or initializer produces", describe(node),
             quote(name));
      }
      names.push_back(name);
    }
    for (Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      const Names captured = with_place([&] { return describe(node); },
                                        [&] { return Scheduler(*attribute.graph, this).run(); });
      names.insert(names.end(), captured.begin(), captured.end());
    }
    return names;
  }

  struct Visit {
    int node;
    size_t next_read = 0;
  };

  // Depth first, on a stack of its own: a chain may be as long as the file.
  std::vector<int> sorted() const {
    enum State : uint8_t { kNew, kOpen, kDone };
    std::vector<State> states(graph_.nodes.size(), kNew);
    std::vector<int> order;
    std::vector<Visit> path;
    for (int root = 0; root < std::ssize(states); ++root) {
      if (states[root] == kNew) path.push_back({root});
      while (!path.empty()) {
        Visit& visit = path.back();
        states[visit.node] = kOpen;
        if (visit.next_read == reads_[visit.node].size()) {
          states[visit.node] = kDone;
          order.push_back(visit.node);
          path.pop_back();
          continue;
        }
        const auto producer = producers_.find(reads_[visit.node][visit.next_read++]);
        if (producer == producers_.end() || producer->second == kNoNode) continue;
        if (states[producer->second] == kOpen) report_cycle(path, producer->second);
        if (states[producer->second] == kNew) path.push_back({producer->second});
      }
    }
    return order;
  }

  [[noreturn]] void report_cycle(const std::vector<Visit>& path, int first) const {
    constexpr size_t kMaxShown = 8;
    std::vector<std::string> steps;
    for (const Visit& visit : path) {
      if (steps.empty() && visit.node != first) continue;
      if (steps.size() < kMaxShown) steps.push_back(describe(graph_.nodes[visit.node]));
      if (steps.size() == kMaxShown) steps.back() = "more nodes";
    }
    fail("the graph has a cycle: {} needs {}", join(steps, " needs "), steps.front());
  }

  GraphProto& graph_;
  const Scheduler* outer_;
  std::unordered_map<std::string_view, int> producers_;
  std::vector<Names> reads_;  // By node, with what its subgraphs read.
};

}  // namespace

void schedule(GraphProto& graph) { Scheduler(graph, nullptr).run(); }

}  // namespace pippin::onnx
