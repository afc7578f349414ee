// Branches, loops, lists and state.
#include "ir/compose/control.h"

#include "frontends/coreml/call.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/index.h"

namespace pippin::coreml {
namespace {

void import_cond(Call& call, Builder& b) {
  call.bind(build_if(
      b, b.reshape(call.input("pred"), {}),
      [&](Builder& branch) { return call.import_block(0, branch); },
      [&](Builder& branch) { return call.import_block(1, branch); }));
}

void import_while_loop(Call& call, Builder& b) {
  const auto go_on = [&](Builder& builder, const Values& variables) {
    const Values results = call.import_block(0, builder, variables);
    require(results.size() == 1, "its condition has {} results, not one", results.size());
    return builder.reshape(results[0], {});
  };
  const Values initial = call.inputs("loop_vars");
  call.bind(build_loop(b, {}, go_on(b, initial), initial,
                       [&](Builder& body, Value, const Values& variables) {
                         Values next = call.import_block(1, body, variables);
                         next.insert(next.begin(), go_on(body, next));
                         return next;
                       }));
}

// A size that the list leaves open is 0 until an element is written.
void import_make_list(Call& call, Builder& b) {
  Shape shape = {call.has("init_length") ? call.sizes("init_length").element_count() : 1};
  for (const Operand& size : call.operands("elem_shape")) {
    const std::optional<Shape> known = size.value ? known_dims(size.value) : std::nullopt;
    shape.push_back(known ? known->element_count() : 0);
  }
  call.ignore("dynamic_length");  // Every list can grow here.
  call.bind(b.full(shape, 0, call.dtype("dtype", "fp32")));
}

Value read_list(Call& call) {
  const Value list = call.input("ls");
  require(list.rank() > 0, "'ls' must be a list, not {}", list.type());
  return list;
}

// Writes rows at a vector of positions, growing the list to hold them.
Value write_rows(Builder& b, Value list, Value positions, Value rows) {
  require(rows.rank() == list.rank() && positions.rank() == 1,
          "a list of {} cannot take the elements {}", list.shape().from(1), rows.type());
  const Term last{b, reduce(b, ReduceKind::kMax, positions, {0}, false)};
  const Shape needed = rows.shape().with(0, read_dims(b, last.apply(BinaryKind::kMax, -1) + 1)[0]);
  Shape growth;
  for (int axis = 0; axis < list.rank(); ++axis) {
    growth.push_back(max(needed[axis] - list.dim(axis), 0));
  }
  const Value grown = pad(b, list, Shape(list.rank(), Dim(0)), growth);
  return b.add(ScatterNd{}, grown, unsqueeze(b, positions, {1}), rows);
}

Importer list_lookup(const char* parameter) {
  return [=](Call& call, Builder& b) {
    call.bind(b.add(Gather{}, read_list(call), call.input(parameter)));
  };
}

}  // namespace

void add_control_importers(ImporterTable& table) {
  table.add("cond", import_cond);
  table.add("while_loop", import_while_loop);

  table.add("make_list", import_make_list);
  table.add("list_length",
            [](Call& call, Builder& b) { call.bind(b.dim(read_list(call).dim(0), DType::kI32)); });
  table.add("list_read", list_lookup("index"));
  table.add("list_gather", list_lookup("indices"));
  table.add("list_write", [](Call& call, Builder& b) {
    call.bind(write_rows(b, read_list(call), b.reshape(call.input("index"), {1}),
                         unsqueeze(b, call.input("value"), {0})));
  });
  table.add("list_scatter", [](Call& call, Builder& b) {
    call.bind(write_rows(b, read_list(call), call.input("indices"), call.input("value")));
  });

  table.add("read_state", mil::Opset::kCoreML8, [](Call& call, Builder&) {
    const Operand state = call.operand("input");
    require(state.is_state, "'input' must be a state");
    call.bind(state.value);
  });
  table.add("write_state", mil::Opset::kCoreML8,
            [](Call& call, Builder&) { call.write_state("input", call.input("data")); });
}

}  // namespace pippin::coreml
