// What the precision rules share. Each rule is a sweep or two over the graph that keeps some nodes
// in fp32, and none returns a node to fp16.
#pragma once

#include <algorithm>

#include "compiler/coreml/op_kinds.h"
#include "compiler/coreml/precision.h"

namespace pippin::coreml::precision {

inline constexpr double kSmallestNormalHalf = 0x1p-14;
inline constexpr double kLargestExactHalf = 2048;  // Beyond it, fp16 skips whole numbers.

// A yes or no for each value of a graph.
class ValueSet {
 public:
  explicit ValueSet(const Graph& graph) : has_(graph.value_count()) {}

  bool has(Value value) const { return has_[value.id()]; }
  bool has_any(const Values& values) const;
  bool has_all(const Values& values) const;
  void add(Value value) { has_[value.id()] = true; }
  void add(const Values& values);

 private:
  std::vector<bool> has_;
};

// A plan in the making, which starts with every node in fp16.
class Draft {
 public:
  explicit Draft(const Graph& graph);

  void keep(Node node, std::string_view reason = {});
  bool is_kept(Node node) const { return nodes[node.id()].float_type == DType::kF32; }

  // The largest finite magnitude of a float constant, and 0 for any other value.
  double peak(Value value) const { return peaks_[value.id()]; }

  template <class Visit>
  void visit_backwards(const Visit& visit) const {
    for (size_t id = graph.nodes().size(); id-- > 0;) visit(graph.nodes()[id]);
  }

  const Graph& graph;
  std::vector<NodePrecision> nodes;

 private:
  std::vector<double> peaks_;
};

bool makes_floats(Node node);
bool works_on_floats(Node node);  // It computes a float, or reads one that is not constant.
bool is_elementwise(Node node);
bool is_bounded(Node node);    // Its result has an ordinary size, whatever the input's.
bool only_moves(Node node);    // It moves elements, or changes their float type.
bool is_weighted(Node node);   // A layer that does enough arithmetic for fp16 to pay.
Values float_data(Node node);  // The float operands that are not constant.

Value before_layout(Value value);  // What it is a reshape or a transpose of.

// For every fp16 program, from what its constants show.
void find_masks(Draft& draft);
void keep_piled_masks(Draft& draft);
void keep_extreme_values(Draft& draft);
void keep_guarded_values(Draft& draft);
void keep_spoilt_weights(Draft& draft);
void keep_positions(Draft& draft);
void keep_draws(Draft& draft);
void keep_coordinates(Draft& draft, bool for_any_data);

// For any data. The first returns the values that reach their readers unrounded.
ValueSet keep_exact_values(Draft& draft);
void keep_angles(Draft& draft);
void keep_output_scaling(Draft& draft);
void keep_running_values(Draft& draft);
void keep_widened_values(Draft& draft);
void keep_large_values(Draft& draft, const ValueSet& exact);

}  // namespace pippin::coreml::precision
