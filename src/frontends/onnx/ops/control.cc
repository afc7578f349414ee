// Loop and Scan.
#include "ir/compose/control.h"

#include <algorithm>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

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
  Values tensors;
  for (const Datum& datum : data) {
    require(bool(datum.tensor), "its body must give only tensors");
    tensors.push_back(datum.tensor);
  }
  return tensors;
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
      arguments.push_back(carried[i].tensor
                              ? Datum{*value++}
                              : Datum{.sequence = std::make_shared<Values>(), .appends_to = i});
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
  table.add("Loop", import_loop);
  table.add("Scan", import_scan);
}

}  // namespace pippin::onnx
