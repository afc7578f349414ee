#include "ir/compose/control.h"

#include <algorithm>

#include "base/require.h"
#include "ir/limits.h"
#include "ir/ops/control.h"

namespace pippin {
namespace {

Region finish_region(Builder& b, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) b.output(format_text("result{}", i), results[i]);
  b.graph().remove_dead_nodes();
  return std::make_shared<Graph>(std::move(b.graph()));
}

void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

bool same_kind(const TensorType& a, const TensorType& b) {
  return a.dtype == b.dtype && a.rank() == b.rank();
}

bool is_true(Value condition) { return uniform_value(condition).value_or(0) != 0; }

// A symbol from `fresh_dim` may have been bound inside the region, and mean nothing outside it.
Dim visible_outside(Builder& b, const Dim& size) {
  std::vector<Dim> symbols;
  size.collect_symbols(symbols);
  const auto is_fresh = [](const Dim& symbol) { return symbol.name().starts_with('?'); };
  return std::any_of(symbols.begin(), symbols.end(), is_fresh) ? b.fresh_dim() : size;
}

// Gives a symbol to each axis of a carried value whose size the body changes.
bool widen_carried_types(Builder& b, Types& types, const Values& initial, const Values& results) {
  bool widened = false;
  for (size_t i = 0; i < types.size(); ++i) {
    const TensorType& next = results[1 + i].type();
    require(same_kind(types[i], next), "carried value {} changes from {} to {}", i, types[i], next);
    for (int axis = 0; axis < next.rank(); ++axis) {
      Dim& size = types[i].shape[axis];
      if (size == next.shape[axis] || size != initial[i].dim(axis)) continue;
      size = b.fresh_dim();
      widened = true;
    }
  }
  return widened;
}

// Counts the bodies built for an outermost loop and all that it holds.
class LoopNest {
 public:
  LoopNest() {
    if (depth_++ == 0) bodies_ = 0;
  }
  LoopNest(const LoopNest&) = delete;
  LoopNest& operator=(const LoopNest&) = delete;
  ~LoopNest() { --depth_; }

  static void count_body() {
    require(++bodies_ <= kMaxLoopBodiesInNest,
            "its nested loops expand past the limit of {} bodies\n"
            "  help: flatten the control flow and export again",
            kMaxLoopBodiesInNest);
  }

 private:
  static inline thread_local int64_t depth_ = 0;
  static inline thread_local int64_t bodies_ = 0;
};

}  // namespace

Values build_if(Builder& b, Value condition, const BranchBuilder& then_branch,
                const BranchBuilder& else_branch) {
  Values inputs{b.reshape(condition, {})};
  if (inputs[0].constant()) return is_true(inputs[0]) ? then_branch(b) : else_branch(b);
  const auto build_region = [&](const BranchBuilder& branch) {
    Graph graph;
    Builder inner(graph, b);
    Region region = finish_region(inner, branch(inner));
    append(inputs, inner.captures());
    return region;
  };
  If op{build_region(then_branch), build_region(else_branch), {}};
  const auto& first = op.then_region->outputs();
  const auto& second = op.else_region->outputs();
  require(first.size() == second.size(), "one branch has {} and the other {}",
          count_of(std::ssize(first), "result"), second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    TensorType type = first[i].value.type();
    const TensorType& other = second[i].value.type();
    require(same_kind(type, other), "result {} is {} in one branch and {} in the other", i, type,
            other);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] != other.shape[axis]) type.shape[axis] = b.fresh_dim();
    }
    op.results.push_back(type);
  }
  return b.add_results(op, inputs);
}

Values build_loop(Builder& b, Value limit, Value go_on, const Values& carried,
                  const BodyBuilder& body) {
  Values inputs{limit ? b.reshape(limit, {}) : b.dim(Dim::kUnbounded),
                go_on ? b.reshape(go_on, {}) : b.scalar(1, DType::kBool)};
  append(inputs, carried);
  Types types;
  for (const Value value : carried) types.push_back(value.type());

  Loop op{nullptr, static_cast<int>(carried.size()), {}};
  const LoopNest nest;
  while (!op.body) {
    LoopNest::count_body();
    Graph graph;
    Builder inner(graph, b);
    const Value iteration = inner.input("iteration", {DType::kI64, {}});
    Values state;
    for (const TensorType& type : types) {
      state.push_back(inner.input(format_text("carried{}", state.size()), type));
    }
    Values results = body(inner, iteration, state);
    require(results.size() > carried.size(), "the body has too few results");
    if (widen_carried_types(b, types, carried, results)) continue;
    results[0] = inner.reshape(results[0], {});
    op.body = finish_region(inner, results);
    append(inputs, inner.captures());
  }

  for (size_t i = 0; i < carried.size(); ++i) {
    for (int axis = 0; axis < types[i].rank(); ++axis) {
      if (types[i].shape[axis] != carried[i].dim(axis)) types[i].shape[axis] = b.fresh_dim();
    }
  }
  const auto& outputs = op.body->outputs();
  const std::optional<Shape> known_limit = limit ? known_dims(limit) : std::nullopt;
  const bool runs_to_limit = known_limit && is_true(inputs[1]) && is_true(outputs[0].value);
  const Dim iterations = runs_to_limit ? max(known_limit->front(), 0) : b.fresh_dim();
  for (size_t i = 1 + carried.size(); i < outputs.size(); ++i) {
    TensorType stacked{outputs[i].value.dtype(), {iterations}};
    for (const Dim& size : outputs[i].value.shape())
      stacked.shape.push_back(visible_outside(b, size));
    types.push_back(stacked);
  }
  op.results = std::move(types);
  return b.add_results(op, inputs);
}

}  // namespace pippin
