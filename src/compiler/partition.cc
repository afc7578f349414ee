#include "compiler/partition.h"

#include <algorithm>
#include <utility>

#include "base/require.h"
#include "ir/cost.h"
#include "ir/ops/core.h"
#include "ir/ops/random.h"
#include "ir/ops/trim_rank.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

// What a visit to a delegate costs, in the arithmetic that a phone's CPU does meanwhile at about
// 25 GFLOPS: 0.2 ms for the call, and a nanosecond to convert and copy each element.
constexpr double kFlopsPerCall = 5e6;
constexpr double kFlopsPerCopiedElement = 25;

// A node's lane is the position of the offer that takes it. The CPU's lane follows the offers'.
constexpr int kNoLane = -1;

struct Phase {
  int lane;
  std::vector<int> nodes;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, std::vector<Offer> offers)
      : graph_(graph),
        offers_(std::move(offers)),
        cpu_lane_(static_cast<int>(offers_.size())),
        needs_(graph.dependencies()),
        needed_by_(graph.nodes().size()),
        users_(graph.value_count()),
        listed_(graph.nodes().size()) {
    for (const Node node : graph.nodes()) {
      for (const Node needed : needs_[node.id()]) needed_by_[needed.id()].push_back(node.id());
      for (const Value& value : node.inputs()) users_[value.id()].push_back(node);
    }
    choose_listed_nodes();
  }

  Partitions run() {
    std::vector<Phase> phases;
    do {
      assign_lanes();
      phases = fewest_phases();
    } while (block_split_values(phases));

    Partitions partitions;
    for (Phase& phase : phases) {
      Partition& partition = partitions.emplace_back(Partition{.nodes = std::move(phase.nodes)});
      std::sort(partition.nodes.begin(), partition.nodes.end());
      if (phase.lane != cpu_lane_) {
        partition.backend = offers_[phase.lane].backend;
      } else if (!offers_.empty()) {
        for (const int id : partition.nodes) partition.reasons.push_back(reason_for(id));
      }
    }
    return partitions;
  }

 private:
  void block_everywhere(int id, const std::string& reason) {
    for (Offer& offer : offers_) {
      if (!offer.blockers[id]) offer.blockers[id] = reason;
    }
  }

  std::optional<std::string> any_blocker(int id) const {
    for (const Offer& offer : offers_) {
      if (offer.blockers[id]) return offer.blockers[id];
    }
    return std::nullopt;
  }

  // A constant goes wherever its users go, so they answer for it.
  void pass_on_blockers(Node constant) {
    for (Offer& offer : offers_) {
      for (const Node user : users_[constant.result().id()]) {
        if (!offer.blockers[user.id()]) offer.blockers[user.id()] = offer.blockers[constant.id()];
      }
    }
  }

  // The nodes that no output needs: assertions, and what they alone use.
  std::vector<bool> find_assertion_nodes() const {
    std::vector<bool> asserting(needs_.size(), true);
    for (const NamedValue& output : graph_.outputs())
      asserting[output.value.producer().id()] = false;
    for (size_t id = needs_.size(); id-- > 0;) {
      if (asserting[id]) continue;
      for (const Node needed : needs_[id]) asserting[needed.id()] = false;
    }
    return asserting;
  }

  void choose_listed_nodes() {
    const std::vector<bool> asserting = find_assertion_nodes();
    std::vector<bool> from_sizes(listed_.size());  // Needs no input's elements.
    for (const Node node : graph_.nodes()) {
      const int id = node.id();
      if (node.as<Input>()) continue;
      if (node.as<Constant>()) {
        from_sizes[id] = true;
        pass_on_blockers(node);
        continue;
      }
      if (node.as<TrimRank>()) block_everywhere(id, "the rank of this output depends on sizes");
      const bool can_run_first = !node.op().info().binds_dims &&
                                 std::none_of(needs_[id].begin(), needs_[id].end(),
                                              [&](Node needed) { return listed_[needed.id()]; });
      const bool reads_no_data =
          can_run_first && std::all_of(node.inputs().begin(), node.inputs().end(),
                                       [&](Value v) { return from_sizes[v.producer().id()]; });
      const std::optional<std::string> blocker = any_blocker(id);
      // Each partition gets its own copy of what follows from sizes, and copies would draw apart.
      from_sizes[id] = reads_no_data && !blocker && !node.as<Random>();
      listed_[id] = asserting[id] ? !can_run_first : !from_sizes[id];

      if (asserting[id]) block_everywhere(id, "it checks a value that the model computes");
      // On a delegate, it could make a partition with no input.
      if (reads_no_data && blocker) block_everywhere(id, *blocker);
    }
  }

  void assign_lanes() {
    lanes_.assign(listed_.size(), kNoLane);
    for (int lane = 0; lane <= cpu_lane_; ++lane) {
      for (size_t id = 0; id < lanes_.size(); ++id) {
        const bool taken = lane == cpu_lane_ || !offers_[lane].blockers[id];
        if (listed_[id] && lanes_[id] == kNoLane && taken) lanes_[id] = lane;
      }
      if (lane != cpu_lane_) withdraw_from_bad_edges(lane);
    }
  }

  // A value that cannot cross the delegate's edge has its producer and its users all inside, or all
  // outside. Each node that leaves puts its other values on the edge.
  void withdraw_from_bad_edges(int lane) {
    Offer& offer = offers_[lane];
    Values on_edge;
    const auto add_values_of = [&](Node node) {
      on_edge.insert(on_edge.end(), node.inputs().begin(), node.inputs().end());
      for (const Value& result : node.results()) on_edge.push_back(result);
    };
    for (const Node node : graph_.nodes()) {
      if (lanes_[node.id()] != lane && !is_copied(node)) add_values_of(node);
    }
    for (const NamedValue& output : graph_.outputs()) on_edge.push_back(output.value);

    std::vector<bool> seen(graph_.value_count());
    while (!on_edge.empty()) {
      const Value value = on_edge.back();
      on_edge.pop_back();
      if (seen[value.id()] || is_copied(value.producer())) continue;
      seen[value.id()] = true;
      const std::optional<std::string> blocker = offer.edge_blocker(value.type());
      if (!blocker) continue;

      const auto withdraw = [&](Node node) {
        if (lanes_[node.id()] != lane) return;
        lanes_[node.id()] = kNoLane;
        offer.blockers[node.id()] = edge_reason(lane, *blocker);
        add_values_of(node);
      };
      withdraw(value.producer());
      for (const Node user : users_[value.id()]) withdraw(user);
    }
  }

  // The same holds between two partitions on one delegate, which only the order shows.
  bool block_split_values(const std::vector<Phase>& phases) {
    std::vector<const Phase*> phase_of(lanes_.size());
    for (const Phase& phase : phases) {
      for (const int id : phase.nodes) phase_of[id] = &phase;
    }
    bool blocked = false;
    for (const Node node : graph_.nodes()) {
      const int lane = lanes_[node.id()];
      if (lane == kNoLane || lane == cpu_lane_) continue;
      for (const Value& value : node.inputs()) {
        const int producer = value.producer().id();
        if (lanes_[producer] != lane || phase_of[producer] == phase_of[node.id()]) continue;
        if (const auto blocker = offers_[lane].edge_blocker(value.type())) {
          offers_[lane].blockers[node.id()] = edge_reason(lane, *blocker);
          blocked = true;
        }
      }
    }
    return blocked;
  }

  // Stays in a lane until it has nothing left that can run. After any number of turns this has done
  // all that any other order could have, so for two lanes only the first turn is a choice.
  std::vector<Phase> schedule(int lane) const {
    std::vector<int> waiting_for(lanes_.size());
    std::vector<std::vector<int>> ready(cpu_lane_ + 1);
    size_t left = 0;
    for (int id = 0; id < std::ssize(lanes_); ++id) {
      if (!listed_[id]) continue;
      for (const Node needed : needs_[id]) waiting_for[id] += listed_[needed.id()] ? 1 : 0;
      if (waiting_for[id] == 0) ready[lanes_[id]].push_back(id);
      ++left;
    }
    std::vector<Phase> phases;
    for (; left > 0; lane = (lane + 1) % (cpu_lane_ + 1)) {
      std::vector<int>& queue = ready[lane];
      for (size_t next = 0; next < queue.size(); ++next) {
        for (const int user : needed_by_[queue[next]]) {
          if (--waiting_for[user] == 0) ready[lanes_[user]].push_back(user);
        }
      }
      left -= queue.size();
      if (!queue.empty()) phases.push_back({lane, std::exchange(queue, {})});
    }
    return phases;
  }

  std::vector<Phase> fewest_phases() const {
    const auto cost = [&](const std::vector<Phase>& phases) {
      const auto is_delegated = [&](const Phase& phase) { return phase.lane != cpu_lane_; };
      return std::pair(std::count_if(phases.begin(), phases.end(), is_delegated), phases.size());
    };
    std::vector<Phase> best = schedule(0);
    for (int first = 1; first <= cpu_lane_; ++first) {
      std::vector<Phase> phases = schedule(first);
      if (cost(phases) < cost(best)) best = std::move(phases);
    }
    return best;
  }

  bool is_copied(Node node) const { return !listed_[node.id()] && !node.as<Input>(); }

  std::string edge_reason(int lane, const std::string& blocker) const {
    return format_text("one of its values would have to enter or leave {}: {}",
                       display_name(offers_[lane].backend), blocker);
  }

  std::string reason_for(int id) const {
    std::vector<std::string> reasons;
    for (const Offer& offer : offers_) {
      const std::string& reason = offer.blockers[id].value();
      if (reasons.empty() || reasons.back() != reason) reasons.push_back(reason);
    }
    return join(reasons, "; and ");
  }

  const Graph& graph_;
  std::vector<Offer> offers_;
  const int cpu_lane_;
  const std::vector<std::vector<Node>> needs_;
  std::vector<std::vector<int>> needed_by_;
  std::vector<std::vector<Node>> users_;  // By value.
  std::vector<bool> listed_;              // Whether a node belongs in a partition.
  std::vector<int> lanes_;
};

}  // namespace

Partitions partition(const Graph& graph, std::vector<Offer> offers) {
  return Partitioner(graph, std::move(offers)).run();
}

void drop_small_partitions(const Graph& graph, const Bindings& sizes, Partitions& partitions) {
  if (partitions.size() < 2) return;
  const Stages stages = split_into_stages(graph, partitions);
  for (size_t i = 0; i < partitions.size(); ++i) {
    Partition& partition = partitions[i];
    if (partition.backend == Backend::kCpu) continue;
    double gain = -kFlopsPerCall;
    for (const int id : partition.nodes) gain += estimate_flops(graph.nodes()[id], sizes);
    for (const Values* edge : {&stages.partitions[i].inputs, &stages.partitions[i].outputs}) {
      for (const Value& value : *edge) {
        gain -= kFlopsPerCopiedElement * estimate_elements(value.shape(), sizes);
      }
    }
    if (gain >= 0) continue;
    move_to_cpu(partition, format_text("too little work to pay for the copies to and from {}",
                                       display_name(partition.backend)));
  }
  merge_cpu_partitions(partitions);
}

void move_to_cpu(Partition& partition, const std::string& reason) {
  partition.backend = Backend::kCpu;
  partition.reasons.assign(partition.nodes.size(), reason);
  partition.variants.clear();
}

void merge_cpu_partitions(Partitions& partitions) {
  Partitions merged;
  for (auto first = partitions.begin(); first != partitions.end();) {
    const auto last = std::find_if(first, partitions.end(),
                                   [](const Partition& p) { return p.backend != Backend::kCpu; });
    if (last - first <= 1) {
      merged.push_back(std::move(*first++));
      continue;
    }
    std::vector<std::pair<int, std::string>> nodes;
    for (; first != last; ++first) {
      for (size_t i = 0; i < first->nodes.size(); ++i) {
        nodes.emplace_back(first->nodes[i], std::move(first->reasons.at(i)));
      }
    }
    std::sort(nodes.begin(), nodes.end());
    Partition& partition = merged.emplace_back();
    for (auto& [id, reason] : nodes) {
      partition.nodes.push_back(id);
      partition.reasons.push_back(std::move(reason));
    }
  }
  partitions = std::move(merged);
}

}  // namespace pippin
