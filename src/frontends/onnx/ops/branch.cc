// Where a graph forks: If, and a Squeeze whose result's rank depends on sizes.
#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/control.h"
#include "ir/rewrite.h"

namespace pippin::onnx {
namespace {

Values tensors_in(const Data& data) {
  Values values;
  for (const Datum& datum : data) {
    if (datum.tensor) values.push_back(datum.tensor);
    if (datum.true_rank) values.push_back(datum.true_rank);
    if (datum.stacked) values.push_back(datum.stacked);
    if (datum.sequence) values.insert(values.end(), datum.sequence->begin(), datum.sequence->end());
  }
  return values;
}

// `data`, with `values` in place of those that `tensors_in` lists.
Data with_tensors(Data data, const Values& values) {
  auto next = values.begin();
  for (Datum& datum : data) {
    datum.as_float = {};
    if (datum.tensor) datum.tensor = *next++;
    if (datum.true_rank) datum.true_rank = *next++;
    if (datum.stacked) datum.stacked = *next++;
    if (!datum.sequence) continue;
    datum.sequence = std::make_shared<Values>(*datum.sequence);
    for (Value& item : *datum.sequence) item = *next++;
  }
  return data;
}

// What two branches must agree in: "f32 of rank 2, (i64 of rank 1, i64 of rank 1)".
std::string form_of(const Data& data) {
  std::vector<std::string> forms;
  for (const Datum& datum : data) {
    if (const Value x = datum.tensor) {
      forms.push_back(
          format_text("{} of rank {}{}", x.dtype(), datum.true_rank ? "up to " : "", x.rank()));
    } else if (datum.stacked) {
      forms.push_back(format_text("a sequence stacked as {}", form_of({{datum.stacked}})));
    } else if (datum.sequence) {
      const std::string start =
          datum.appends_to ? format_text("carried value {} and ", *datum.appends_to) : "";
      forms.push_back(format_text("{}({})", start, form_of(as_data(*datum.sequence))));
    } else {
      forms.emplace_back("nothing");
    }
  }
  return join(forms);
}

// One side of an If, built once, apart from the graph, so that it can fail without harm.
class Branch {
 public:
  Branch(OnnxNode& n, Builder& outer, const std::function<Data(Builder&)>& build) {
    Builder b(region_, outer);
    try {
      results_ = build(b);
    } catch (const Error& error) {
      n.check_limits();
      failure_ = error.what();
      return;
    }
    form_ = form_of(results_);
    for (const Value value : tensors_in(results_)) b.output("", value);
    captures_ = b.captures();
    region_.remove_dead_nodes();
  }

  const std::optional<std::string>& failure() const { return failure_; }
  const std::string& form() const { return form_; }
  const Data& layout() const { return results_; }  // Its values are not the caller's to use.

  Values tensors(Builder& b) const {
    Bindings bindings;
    return inline_graph(b, region_, captures_, bindings);
  }
  Data results(const Values& tensors) const { return with_tensors(results_, tensors); }

 private:
  Graph region_;
  Values captures_;
  Data results_;  // Only their layout is used.
  std::string form_;
  std::optional<std::string> failure_;
};

bool can_merge(const Branch& then_branch, const Branch& else_branch) {
  return then_branch.failure() || else_branch.failure() || then_branch.form() == else_branch.form();
}

// Only the branch taken has to fit the shapes: one that cannot becomes an error at run time.
Data merge(Builder& b, Term condition, const Branch& then_branch, const Branch& else_branch) {
  if (!then_branch.failure() && !else_branch.failure()) {
    return then_branch.results(build_if(
        b, condition, [&](Builder& region) { return then_branch.tensors(region); },
        [&](Builder& region) { return else_branch.tensors(region); }));
  }
  if (then_branch.failure() && else_branch.failure()) throw Error(*then_branch.failure());
  const bool takes_then = !then_branch.failure();
  require_at_run_time(b, takes_then ? condition : condition.apply(UnaryKind::kNot),
                      format_text("these inputs take the {} branch, which cannot run: {}",
                                  takes_then ? "else" : "then",
                                  *(takes_then ? else_branch : then_branch).failure()));
  const Branch& taken = takes_then ? then_branch : else_branch;
  return taken.results(taken.tensors(b));
}

// A branch's results, each in a form that can also hold that of the other branch.
Data in_common_ranks(Builder& b, const Branch& own, const Branch& other) {
  Data results = own.results(own.tensors(b));
  for (size_t i = 0; i < results.size(); ++i) {
    const Value x = results[i].tensor;
    const Datum& theirs = other.layout()[i];
    if (!x || !theirs.tensor) continue;
    const int missing = theirs.tensor.rank() - x.rank();
    if (missing == 0 && !theirs.true_rank) continue;
    if (!results[i].true_rank) results[i].true_rank = b.dim(x.rank());
    results[i].tensor = unsqueeze(b, x, axis_range(0, std::max(missing, 0)));
  }
  return results;
}

// Joins two builds of the rest of a graph. Only the model's own outputs may differ in rank.
std::optional<Data> merge_rests(OnnxNode& n, Builder& b, Term condition, const Branch& then_rest,
                                const Branch& else_rest) {
  if (can_merge(then_rest, else_rest)) return merge(b, condition, then_rest, else_rest);
  if (!n.ends_model()) return std::nullopt;
  const Branch then_raised(n, b,
                           [&](Builder& r) { return in_common_ranks(r, then_rest, else_rest); });
  const Branch else_raised(n, b,
                           [&](Builder& r) { return in_common_ranks(r, else_rest, then_rest); });
  if (!can_merge(then_raised, else_raised)) return std::nullopt;
  return merge(b, condition, then_raised, else_raised);
}

void import_if(OnnxNode& n, Builder& b) {
  const Term condition = as_scalar(b, n.input(0));
  if (const std::optional<double> known = uniform_value(condition)) {
    n.ignore(*known ? "else_branch" : "then_branch");
    return n.bind_all(n.subgraph(*known ? "then_branch" : "else_branch", b, {}));
  }
  const Branch then_branch(n, b, [&](Builder& r) { return n.subgraph("then_branch", r, {}); });
  const Branch else_branch(n, b, [&](Builder& r) { return n.subgraph("else_branch", r, {}); });
  if (can_merge(then_branch, else_branch)) {
    for (const Branch* branch : {&then_branch, &else_branch}) {
      if (branch->failure())
        n.note(make_note("dead-branch",
                         "only one branch can run; in the other, " + *branch->failure()));
    }
    return n.bind_all(merge(b, condition, then_branch, else_branch));
  }

  // Every value has one rank, so the rest of the graph is built once for each branch. Typically the
  // If is PyTorch's squeeze of a dynamic axis, and what follows fits only one of the two.
  const auto continued = [&](const Branch& branch) {
    return Branch(
        n, b, [&](Builder& r) { return n.rest_of_graph(r, branch.results(branch.tensors(r))); });
  };
  const Branch then_rest = continued(then_branch), else_rest = continued(else_branch);
  const std::optional<Data> outputs = merge_rests(n, b, condition, then_rest, else_rest);
  require(outputs.has_value(),
          "its graph gives {} after one branch and {} after the other\n"
          "  help: export the model with the sizes that decide the branch fixed",
          then_rest.form(), else_rest.form());
  n.end_graph(*outputs);
}

// Each fork doubles what follows it, so beyond these a size of 1 stops the run instead.
constexpr int kMaxSqueezeForks = 4;

bool may_be_one(const Dim& size) { return may_equal(size, 1); }

Term is_one(Builder& b, const Dim& size) {
  return size_as(b, size, DType::kI64).apply(BinaryKind::kEqual, 1.0);
}

std::string cannot_drop(Value x, const Dim& size) {
  return format_text(
      "a Squeeze without axes would change the rank of {} where {} is 1\n"
      "  help: name the axes to squeeze, or fix that size to 1 in the model",
      x.type(), size);
}

// Where an output's shape for a size of 1 is just its general shape, the latter says more than the
// new symbols of an If do.
void restore_shapes(Builder& b, Data& outputs, const Dim& size, const Branch& dropped,
                    const Branch& kept) {
  if (!size.is_symbol() || dropped.failure() || kept.failure()) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].tensor) continue;
    const Shape& general = kept.layout()[i].tensor.shape();
    const Shape& special = dropped.layout()[i].tensor.shape();
    if (special.rank() > general.rank()) continue;
    const Shape raised = concat(Shape(general.rank() - special.rank(), Dim(1)), special);
    if (general.substitute({{size.name(), 1}}) == raised) {
      outputs[i].tensor = b.reshape(outputs[i].tensor, general);
    }
  }
}

// The rest of the graph, built with and without each axis of x, from `axis` on, that may be 1.
Data squeeze_and_continue(OnnxNode& n, Builder& b, Value x, int axis) {
  while (axis < x.rank() && !may_be_one(x.dim(axis))) ++axis;
  if (axis == x.rank()) return n.rest_of_graph(b, {{x}});
  const Dim size = x.dim(axis);
  const Branch dropped(
      n, b, [&](Builder& r) { return squeeze_and_continue(n, r, squeeze(r, x, {axis}), axis); });
  const Branch kept(n, b, [&](Builder& r) { return squeeze_and_continue(n, r, x, axis + 1); });
  if (dropped.failure() && kept.failure()) throw Error(*kept.failure());
  const Term drops = is_one(b, size);
  if (!dropped.failure()) {
    if (std::optional<Data> outputs = merge_rests(n, b, drops, dropped, kept)) {
      restore_shapes(b, *outputs, size, dropped, kept);
      return *outputs;
    }
  }
  require_at_run_time(b, drops.apply(UnaryKind::kNot), cannot_drop(x, size));
  return kept.results(kept.tensors(b));
}

}  // namespace

void squeeze_unit_axes(OnnxNode& n, Builder& b, Value x) {
  Shape shape = x.shape();
  std::erase(shape, Dim(1));
  x = b.reshape(x, shape);
  const auto open_axes = std::ranges::count_if(shape, may_be_one);
  if (open_axes > 0 && n.forks() + open_axes <= kMaxSqueezeForks) {
    return n.end_graph(squeeze_and_continue(n, b, x, 0));
  }
  for (const Dim& size : shape) {
    if (!may_be_one(size)) continue;
    require_at_run_time(b, is_one(b, size).apply(UnaryKind::kNot), cannot_drop(x, size));
  }
  n.bind(0, x);
}

void add_branch_importers(ImporterTable& table) { table.add("If", import_if); }

}  // namespace pippin::onnx
