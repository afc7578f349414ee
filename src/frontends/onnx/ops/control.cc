// If, Loop and Scan.
#include "ir/compose/control.h"

#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"
#include "ir/rewrite.h"

namespace pippin::onnx {
namespace {

Values tensors_in(const Data& data) {
  Values values;
  for (const Datum& datum : data) {
    if (datum.tensor) values.push_back(datum.tensor);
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
    if (datum.stacked) datum.stacked = *next++;
    if (!datum.sequence) continue;
    for (Value& item : *datum.sequence) item = *next++;
  }
  return data;
}

Data as_data(const Values& values) {
  Data data;
  for (const Value value : values) data.push_back({value});
  return data;
}

// What two branches must agree in: "f32 of rank 2, (i64 of rank 1, i64 of rank 1)".
std::string form_of(const Data& data) {
  std::vector<std::string> forms;
  for (const Datum& datum : data) {
    if (const Value x = datum.tensor) {
      forms.push_back(fmt::format("{} of rank {}", x.dtype(), x.rank()));
    } else if (datum.stacked) {
      forms.push_back(fmt::format("a sequence stacked as {}", form_of({{datum.stacked}})));
    } else if (datum.sequence) {
      const std::string start =
          datum.appends_to ? fmt::format("carried value {} and ", *datum.appends_to) : "";
      forms.push_back(fmt::format("{}({})", start, form_of(as_data(*datum.sequence))));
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
                      fmt::format("these inputs take the {} branch, which cannot run: {}",
                                  takes_then ? "else" : "then",
                                  *(takes_then ? else_branch : then_branch).failure()));
  const Branch& taken = takes_then ? then_branch : else_branch;
  return taken.results(taken.tensors(b));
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
      if (branch->failure()) n.note("only one branch can run; in the other, " + *branch->failure());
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
  require(can_merge(then_rest, else_rest),
          "its graph gives {} after one branch and {} after the other\n"
          "  help: export the model with the sizes that decide the branch fixed",
          then_rest.form(), else_rest.form());
  n.end_graph(merge(b, condition, then_rest, else_rest));
}

// The body's results: the condition as a scalar, the carried values, then the scanned ones.
Data run_loop_body(OnnxNode& n, Builder& b, Value iteration, Data carried) {
  const size_t carried_count = carried.size();
  carried.insert(carried.begin(), {{iteration}, {b.scalar(1, DType::kBool)}});
  Data results = n.subgraph("body", b, carried);
  require(results.size() > carried_count && results[0].tensor,
          "its body must give a condition and {}", count_of(carried_count, "carried value"));
  for (size_t i = carried_count + 1; i < results.size(); ++i) {
    require(bool(results[i].tensor), "its scan outputs must be tensors");
  }
  results[0].tensor = as_scalar(b, results[0].tensor);
  return results;
}

constexpr std::string_view kNeedsFixedTrips =
    "must run a fixed number of times\n"
    "  help: export the model with the sizes that decide that number fixed";

// Unrolled, a loop can do anything with the sequences that it carries.
Data unroll_loop(OnnxNode& n, Builder& b, Value limit, Value go_on, Data carried) {
  const auto is_true = [](Value condition) {
    require(condition.constant(), "a Loop that carries a sequence {}", kNeedsFixedTrips);
    return condition.constant()->at(0) != 0;
  };
  const int64_t trips = limit.constant()->to_ints()[0];
  std::vector<Values> scanned;
  n.ignore("body");
  for (int64_t i = 0; i < trips && (!go_on || is_true(go_on)); ++i) {
    const Data results = run_loop_body(n, b, b.dim(i), carried);
    go_on = results[0].tensor;
    std::copy_n(results.begin() + 1, carried.size(), carried.begin());
    scanned.resize(results.size() - 1 - carried.size());
    for (size_t k = 0; k < scanned.size(); ++k) {
      scanned[k].push_back(results[1 + carried.size() + k].tensor);
    }
  }
  for (const Values& parts : scanned) carried.push_back({stack(b, parts, 0)});
  return carried;
}

Values only_tensors(const Data& data) {
  for (const Datum& datum : data) require(bool(datum.tensor), "its body must give only tensors");
  return tensors_in(data);
}

// A sequence that the body only appends to becomes a scanned value, and one that it leaves alone
// is passed by.
Data build_rolled_loop(OnnxNode& n, Builder& b, Value limit, Value go_on, Data carried) {
  Values initial;
  for (const Datum& datum : carried) {
    require(!datum.stacked && datum.exists(),
            "a Loop that carries an empty optional or a sequence of unknown length {}",
            kNeedsFixedTrips);
    if (datum.tensor) initial.push_back(datum.tensor);
  }
  std::vector<bool> grows(carried.size());
  const auto body = [&](Builder& region, Value iteration, const Values& values) {
    Data arguments;
    auto value = values.begin();
    for (int i = 0; i < std::ssize(carried); ++i) {
      arguments.push_back(carried[i].tensor ? Datum{*value++}
                                            : Datum{.sequence = Values{}, .appends_to = i});
    }
    const Data results = run_loop_body(n, region, iteration, arguments);
    Values outputs = {results[0].tensor}, scanned;
    for (int i = 0; i + 1 < std::ssize(results); ++i) {
      const Datum& result = results[i + 1];
      if (i >= std::ssize(carried)) {
        scanned.push_back(result.tensor);
      } else if (carried[i].tensor) {
        outputs.push_back(only_tensors({result})[0]);
      } else {
        require(result.appends_to == i, "a Loop that replaces a sequence {}", kNeedsFixedTrips);
        grows[i] = !result.sequence->empty();
        if (grows[i]) scanned.push_back(stack(region, *result.sequence, 0));
      }
    }
    outputs.insert(outputs.end(), scanned.begin(), scanned.end());
    return outputs;
  };

  const Values results = build_loop(b, limit, go_on, initial, body);
  auto last = results.begin(), scanned = last + std::ssize(initial);
  for (size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].tensor) carried[i] = {*last++};
    if (!grows[i]) continue;
    require(!carried[i].appends_to, "a Loop that appends to an outer loop's sequence {}",
            kNeedsFixedTrips);
    Values parts;
    for (const Value item : *carried[i].sequence) parts.push_back(unsqueeze(b, item, {0}));
    parts.push_back(flatten(b, *scanned++, 0, 1));
    carried[i] = {.stacked = concatenate(b, parts, 0)};
  }
  while (scanned != results.end()) carried.push_back({*scanned++});
  return carried;
}

void import_loop(OnnxNode& n, Builder& b) {
  constexpr double kMaxUnrolled = 4096;
  const auto scalar = [&](Value given) { return given ? as_scalar(b, given).value : given; };
  const Value limit = scalar(n.optional_input(0)), go_on = scalar(n.optional_input(1));
  Data carried;
  for (int i = 2; i < n.input_count(); ++i) carried.push_back(n.datum(i));
  const bool unrolls =
      std::any_of(carried.begin(), carried.end(), [](const Datum& d) { return !d.tensor; }) &&
      limit && limit.constant() && limit.constant()->at(0) <= kMaxUnrolled;
  n.bind_all((unrolls ? unroll_loop : build_rolled_loop)(n, b, limit, go_on, carried));
}

// Steps along the first axis of `scanned`. `step` takes the states and one item of each, and gives
// the new states and one item of each output.
Values scan(Builder& b, const Values& states, const Values& scanned,
            const std::function<Values(Builder&, const Values&)>& step) {
  for (const Value x : scanned) {
    require(x.rank() > 0 && may_equal(x.dim(0), scanned[0].dim(0)),
            "it cannot scan {} together with {}", x.type(), scanned[0].type());
  }
  const Dim length = scanned[0].dim(0);
  Values results = build_loop(
      b, b.dim(length), {}, states, [&](Builder& body, Value iteration, Values arguments) {
        for (const Value x : scanned) arguments.push_back(body.add(Gather{}, x, iteration));
        Values outputs = step(body, arguments);
        require(outputs.size() >= states.size(), "its body must give every state");
        outputs.insert(outputs.begin(), body.scalar(1, DType::kBool));
        return outputs;
      });
  for (size_t i = states.size(); i < results.size(); ++i) {
    results[i] = b.reshape(results[i], results[i].shape().with(0, length));
  }
  return results;
}

Values scan_one_sequence(OnnxNode& n, Builder& b, const Values& inputs) {
  const int64_t scanned_count = n.count("num_scan_inputs");
  require(scanned_count <= std::ssize(inputs), "num_scan_inputs is more than its inputs");
  const auto per_tensor = [&](std::string_view name, size_t count) {
    const Ints values = n.integers(name, Ints(count, 0));
    require(values.size() == count, "{} must have {} entries", name, count);
    return values;
  };
  const Values states(inputs.begin(), inputs.end() - scanned_count);
  Values scanned(inputs.end() - scanned_count, inputs.end());
  const Ints axes = per_tensor("scan_input_axes", scanned.size());
  const Ints reversed =
      per_tensor(n.opset() < 9 ? "directions" : "scan_input_directions", scanned.size());
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = move_axis(b, scanned[i], normalize_axis(axes[i], scanned[i].rank()), 0);
    if (reversed[i]) scanned[i] = flip(b, scanned[i], {0});
  }

  Values results = scan(b, states, scanned, [&](Builder& body, const Values& arguments) {
    return only_tensors(n.subgraph("body", body, as_data(arguments)));
  });
  const Ints output_axes = per_tensor("scan_output_axes", results.size() - states.size());
  const Ints prepended = per_tensor("scan_output_directions", output_axes.size());
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Value& y = results[states.size() + i];
    y = move_axis(b, prepended[i] ? flip(b, y, {0}) : y, 0,
                  normalize_axis(output_axes[i], y.rank()));
  }
  return results;
}

// In opset 8, every input and output also had a batch axis.
void import_scan(OnnxNode& n, Builder& b) {
  const auto one = [&](Builder& body, const Values& inputs) {
    return scan_one_sequence(n, body, inputs);
  };
  n.bind_all(as_data(n.opset() < 9 ? scan(b, {}, n.inputs(1), one) : one(b, n.inputs())));
}

}  // namespace

void add_control_importers(ImporterTable& table) {
  table.add("If", import_if);
  table.add("Loop", import_loop);
  table.add("Scan", import_scan);
}

}  // namespace pippin::onnx
