#include "ir/compose/einsum.h"

#include <algorithm>
#include <initializer_list>

#include "base/require.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/matmul.h"

namespace pippin {
namespace {

// One per axis: a letter's code, or for the axes of an ellipsis -1, -2, ... from its right.
using Labels = Ints;

struct Operand {
  Value value;
  Labels labels;

  int axis(int64_t label) const {
    return static_cast<int>(std::find(labels.begin(), labels.end(), label) - labels.begin());
  }
  Shape sizes(const Labels& of) const {
    Shape shape;
    for (const int64_t label : of) shape.push_back(value.dim(axis(label)));
    return shape;
  }
};

Labels joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// The labels that are in `set`, or those that are not.
Labels filtered(Labels labels, const Labels& set, bool wanted) {
  std::erase_if(labels, [&](int64_t label) { return contains(set, label) != wanted; });
  return labels;
}

Labels parse_letters(std::string_view text) {
  for (const char c : text) {
    require(('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z'), "{} is not a letter",
            quote(std::string(1, c)));
  }
  return Labels(text.begin(), text.end());
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  const size_t dots = term.find("...");
  if (dots == std::string_view::npos) return parse_letters(term);
  return joined({parse_letters(term.substr(0, dots)), axis_range(-ellipsis_rank, 0),
                 parse_letters(term.substr(dots + 3))});
}

std::vector<Operand> parse_operands(std::string_view terms, const Values& values) {
  require(std::count(terms.begin(), terms.end(), ',') + 1 == std::ssize(values),
          "it does not have one term for each of {}", count_of(std::ssize(values), "operand"));
  std::vector<Operand> operands;
  for (const Value value : values) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const Labels labels =
        parse_term(term, std::max<int64_t>(value.rank() - std::ssize(term) + 3, 0));
    require(std::ssize(labels) == value.rank(), "term {} does not fit {}", quote(term),
            value.type());
    operands.push_back({value, labels});
  }
  return operands;
}

// The ellipsis, then the letters that occur once, in order.
Labels implicit_result(const Labels& all, int64_t ellipsis_rank) {
  Labels result = axis_range(-ellipsis_rank, 0);
  for (int64_t letter = 'A'; letter <= 'z'; ++letter) {
    if (std::count(all.begin(), all.end(), letter) == 1) result.push_back(letter);
  }
  return result;
}

Value arranged(Builder& b, const Operand& x, const Labels& order) {
  Ints perm;
  for (const int64_t label : order) perm.push_back(x.axis(label));
  return b.transpose(x.value, perm);
}

Operand take_diagonals(Builder& b, Operand x) {
  for (int second = x.value.rank() - 1; second > 0; --second) {
    const int first = x.axis(x.labels[second]);
    if (first == second) continue;
    const Dim size = x.value.dim(first);
    require(may_equal(size, x.value.dim(second)), "axes {} and {} of {} have one label but differ",
            first, second, x.value.type());
    // With `size` more elements, the square is rows of size + 1, which start on its diagonal.
    const Value square = flatten(b, move_axis(b, x.value, second, first + 1), first, first + 1);
    const Shape none(square.rank(), Dim(0));
    const Shape rows = square.shape().with(first, size + 1).inserting(first, size);
    x.value = take(b, b.reshape(pad(b, square, none, none.with(first, size)), rows), first + 1, 0);
    x.labels.erase(x.labels.begin() + second);
  }
  return x;
}

Operand keep_only(Builder& b, const Operand& x, const Labels& needed) {
  Ints axes;
  for (const int64_t label : filtered(x.labels, needed, false)) axes.push_back(x.axis(label));
  if (axes.empty()) return x;
  return {reduce(b, ReduceKind::kSum, x.value, axes, false), filtered(x.labels, needed, true)};
}

Operand contract(Builder& b, Operand left, Operand right, const Labels& needed) {
  left = keep_only(b, left, joined({needed, right.labels}));
  right = keep_only(b, right, joined({needed, left.labels}));
  const Labels shared = filtered(left.labels, right.labels, true);
  const Labels batch = filtered(shared, needed, true), summed = filtered(shared, needed, false);
  const Labels rows = filtered(left.labels, shared, false);
  const Labels columns = filtered(right.labels, shared, false);

  const Shape depth = broadcast_shapes(left.sizes(summed), right.sizes(summed));
  const auto as_matrices = [&](const Operand& x, const Labels& own) {
    const Value full = b.broadcast(arranged(b, x, joined({batch, own, summed})),
                                   concat(x.sizes(joined({batch, own})), depth));
    return b.reshape(full,
                     concat(x.sizes(batch), {x.sizes(own).element_count(), depth.element_count()}));
  };
  const Value first = as_matrices(left, rows), second = as_matrices(right, columns);
  const Value product = summed.empty()
                            ? b.add(Binary{BinaryKind::kMul}, first, swap_axes(b, second, -1, -2))
                            : b.add(MatMul{.transpose_b = true}, first, second);
  const Shape shape = concat(product.shape().before(product.rank() - 2),
                             concat(left.sizes(rows), right.sizes(columns)));
  return {b.reshape(product, shape), joined({batch, rows, columns})};
}

Value build(Builder& b, std::string equation, const Values& values) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Operand> operands = parse_operands(equation.substr(0, arrow), values);
  Labels all;
  for (const Operand& x : operands) all = joined({all, x.labels});
  int64_t ellipsis_rank = 0;
  for (const int64_t label : all) ellipsis_rank = std::max(ellipsis_rank, -label);
  const Labels result = arrow == std::string::npos
                            ? implicit_result(all, ellipsis_rank)
                            : parse_term(equation.substr(arrow + 2), ellipsis_rank);
  for (const int64_t label : result) {
    require(contains(all, label) && std::count(result.begin(), result.end(), label) == 1,
            "the result's label '{}' is repeated, or is in no operand", static_cast<char>(label));
  }

  Operand total = take_diagonals(b, operands[0]);
  auto later = all.begin() + operands[0].value.rank();
  for (size_t i = 1; i < operands.size(); ++i) {
    later += operands[i].value.rank();
    total = contract(b, total, take_diagonals(b, operands[i]),
                     joined({result, Labels(later, all.end())}));
  }
  return arranged(b, keep_only(b, total, result), result);
}

}  // namespace

Value einsum(Builder& b, std::string_view equation, const Values& operands) {
  return with_place([&] { return "equation " + quote(equation); },
                    [&] { return build(b, std::string(equation), operands); });
}

}  // namespace pippin
