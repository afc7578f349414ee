// Sequences and optionals, which are resolved while importing.
#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/limits.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

void bind_sequence(OnnxNode& n, int output, Values items) {
  n.bind(output, Datum{.sequence = std::make_shared<Values>(std::move(items))});
}

// The position in an input, or `last` without one.
int64_t position_in(OnnxNode& n, Builder& b, int input, int64_t last) {
  const int64_t length = std::ssize(n.sequence(0));
  int64_t position = last;
  if (const Value given = n.optional_input(input)) {
    const std::optional<Ints> known = known_ints(as_scalar(b, given));
    require(known.has_value(), "a position in a sequence must be fixed");
    position = known->front();
  }
  require(-length <= position && position <= last, "position {} is outside a sequence of {}",
          position, count_of(length, "tensor"));
  return position < 0 ? position + length : position;
}

bool is_all_ones(Value sizes) {
  return uniform_value(sizes.producer().as<Broadcast>() ? sizes.producer().input(0) : sizes) == 1.0;
}

void import_split_to_sequence(OnnxNode& n, Builder& b) {
  const Value x = n.input(0), given = n.optional_input(1);
  const int axis = n.axis("axis", 0, x);
  const bool drops_axis = !n.flag("keepdims", true) && !given;
  if (!x.dim(axis).is_static() && (!given || is_all_ones(given))) {
    const Value items = move_axis(b, x, axis, 0);
    return n.bind(0, Datum{.stacked = drops_axis ? items : unsqueeze(b, items, {axis + 1})});
  }
  Shape sizes;
  if (given && given.rank() > 0) {
    const std::optional<Ints> known = known_ints(given);
    sizes = known ? Shape(*known) : read_sizes(b, given);
  } else {
    const Dim part = given ? read_size(b, given, 1) : 1;
    const int64_t count = static_size(ceil_div(x.dim(axis), part), "the length of a sequence");
    require(count <= kMaxSplitPieces, "a sequence of {} tensors is too long; the limit is {}",
            count, kMaxSplitPieces);
    for (int64_t i = 0; i < count; ++i) sizes.push_back(min(part, x.dim(axis) - part * i));
  }
  Values parts = split(b, x, axis, sizes);
  for (Value& part : parts) part = drops_axis ? squeeze(b, part, {axis}) : part;
  bind_sequence(n, 0, parts);
}

void import_concat_from_sequence(OnnxNode& n, Builder& b) {
  const bool stacks = n.flag("new_axis");
  if (const Value stacked = n.datum(0).stacked) {
    const int axis = normalize_axis(n.integer("axis"), stacked.rank() - 1 + stacks);
    const Value moved = move_axis(b, stacked, 0, axis);
    return n.bind(0, stacks ? moved : flatten(b, moved, axis, axis + 1));
  }
  const Values& items = n.sequence(0);
  require(!items.empty(), "the sequence is empty");
  const int axis = normalize_axis(n.integer("axis"), items[0].rank() + stacks);
  n.bind(0, stacks ? stack(b, items, axis) : concatenate(b, items, axis));
}

void import_sequence_at(OnnxNode& n, Builder& b) {
  const Value position = as_scalar(b, n.input(1));
  if (const Value stacked = n.datum(0).stacked)
    return n.bind(0, b.add(Gather{}, stacked, position));
  const Values& items = n.sequence(0);
  if (items.empty() || known_ints(position)) {
    return n.bind(0, items[position_in(n, b, 1, std::ssize(items) - 1)]);
  }
  n.bind(0, b.add(Gather{}, stack(b, items, 0), position));
}

void import_sequence_insert(OnnxNode& n, Builder& b) {
  // Only appending is possible without knowing what a loop's earlier turns have added.
  const Datum& given = n.datum(0);
  const int64_t position = given.sequence && !n.optional_input(2)
                               ? std::ssize(*given.sequence)
                               : position_in(n, b, 2, std::ssize(n.sequence(0)));
  Datum result = n.take_sequence();
  result.sequence->insert(result.sequence->begin() + position, n.input(1));
  n.bind(0, std::move(result));
}

void import_sequence_erase(OnnxNode& n, Builder& b) {
  const int64_t position = position_in(n, b, 1, std::ssize(n.sequence(0)) - 1);
  Datum result = n.take_sequence();
  result.sequence->erase(result.sequence->begin() + position);
  n.bind(0, std::move(result));
}

void import_sequence_map(OnnxNode& n, Builder& b) {
  const size_t length = n.sequence(0).size();
  std::vector<Values> outputs(n.output_count());
  n.ignore("body");
  for (size_t item = 0; item < length; ++item) {
    Data arguments;
    for (int i = 0; i < n.input_count(); ++i) {
      const Datum& given = n.datum(i);
      require(given.tensor || n.sequence(i).size() == length, "its sequences differ in length");
      arguments.push_back(given.sequence ? Datum{(*given.sequence)[item]} : given);
    }
    const Data results = n.subgraph("body", b, arguments);
    for (size_t i = 0; i < outputs.size(); ++i) {
      require(i < results.size() && results[i].tensor, "its body must give a tensor per output");
      outputs[i].push_back(results[i].tensor);
    }
  }
  for (int i = 0; i < n.output_count(); ++i) bind_sequence(n, i, outputs[i]);
}

}  // namespace

void add_sequence_importers(ImporterTable& table) {
  table.add("SplitToSequence", import_split_to_sequence);
  table.add("ConcatFromSequence", import_concat_from_sequence);
  table.add("SequenceAt", import_sequence_at);
  table.add("SequenceMap", import_sequence_map);
  table.add("SequenceConstruct", [](OnnxNode& n, Builder&) { bind_sequence(n, 0, n.inputs()); });
  table.add("SequenceEmpty", [](OnnxNode& n, Builder&) {
    n.ignore("dtype");
    bind_sequence(n, 0, {});
  });
  table.add("SequenceLength", [](OnnxNode& n, Builder& b) {
    const Value stacked = n.datum(0).stacked;
    n.bind(0, b.dim(stacked ? stacked.dim(0) : std::ssize(n.sequence(0))));
  });
  table.add("SequenceInsert", import_sequence_insert);
  table.add("SequenceErase", import_sequence_erase);
  table.add("Optional", [](OnnxNode& n, Builder&) {
    n.ignore("type");
    n.bind(0, n.datum(0));
  });
  table.add("OptionalHasElement", [](OnnxNode& n, Builder& b) {
    n.bind(0, b.scalar(n.datum(0).exists(), DType::kBool));
  });
  table.add("OptionalGetElement", [](OnnxNode& n, Builder&) {
    require(n.datum(0).exists(), "the optional is empty");
    n.bind(0, n.datum(0));
  });
}

}  // namespace pippin::onnx
