// Pack and Unpack. Codes are gathered into groups, as the digits of one number, and the groups'
// bits are laid end to end in words. Both go from the least significant end.
#include <bit>
#include <numeric>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"

namespace pippin::onnx {
namespace {

struct Grouping {
  int64_t radix = 0;
  Ints place_values;  // Of each code in a group.
  int64_t bits = 0;   // Of a group.

  int64_t size() const { return std::ssize(place_values); }
};

Grouping read_grouping(OnnxNode& n) {
  require(n.has("bits") != (n.has("radix") || n.has("group_size")),
          "it needs either 'bits', or 'radix' and 'group_size'");
  if (n.has("bits")) {
    const int64_t bits = n.count("bits");
    require(bits <= 8, "attribute 'bits' must be from 1 to 8, but is {}", bits);
    return {.radix = int64_t{1} << bits, .place_values = {1}, .bits = bits};
  }
  Grouping grouping{.radix = n.count("radix")};
  require(2 <= grouping.radix && grouping.radix <= 256,
          "attribute 'radix' must be from 2 to 256, but is {}", grouping.radix);
  int64_t power = 1;
  for (int64_t left = n.count("group_size"); left > 0; --left) {
    grouping.place_values.push_back(power);
    require(!__builtin_mul_overflow(power, grouping.radix, &power),
            "a group of {} codes does not fit in 63 bits", n.count("group_size"));
  }
  grouping.bits = std::bit_width(static_cast<uint64_t>(power - 1));
  return grouping;
}

int64_t word_bits(DType dtype) {
  require(dtype == DType::kU8 || dtype == DType::kU32, "words must be u8 or u32, not {}", dtype);
  return 8 * size_of(dtype);
}

// The last axis, cut or filled with zeros to `rows` runs of `length`, as two axes.
Term in_runs(Builder& b, Value x, const Dim& rows, int64_t length) {
  const Shape none(x.rank(), Dim(0));
  const Value fitted = pad(b, x, none, none.with(x.rank() - 1, rows * length - x.dim(-1)));
  return {b, b.reshape(fitted, concat(x.shape().before(x.rank() - 1), {rows, length}))};
}

Value sum_of_runs(Builder& b, Value runs) { return reduce(b, ReduceKind::kSum, runs, {-1}, false); }

// Reads the bits of the last axis, whose elements have `from` each, as `count` elements of `to`.
// It moves the widest fields that divide both, which are whole codes at the usual widths.
Value regroup(Builder& b, Value x, int64_t from, int64_t to, const Dim& count) {
  const int64_t field = std::gcd(from, to);
  const auto offsets = [&](int64_t bits, DType dtype) {
    return (iota(b, bits / field) * static_cast<double>(field)).cast(dtype);
  };
  if (field < from) {
    const Term shifted =
        Term{b, unsqueeze(b, x, {-1})}.apply(BinaryKind::kShiftRight, offsets(from, x.dtype()));
    x = flatten(b, shifted & b.dim((int64_t{1} << field) - 1, x.dtype()), -2);
  }
  const Term fields = in_runs(b, x, count, to / field);
  if (field == to) return squeeze(b, fields, {-1});
  return sum_of_runs(
      b, fields.cast(DType::kI64).apply(BinaryKind::kShiftLeft, offsets(to, DType::kI64)));
}

Value place_values(Builder& b, const Grouping& grouping) {
  return b.constant(Tensor::of({grouping.size()}, grouping.place_values));
}

void import_pack(OnnxNode& n, Builder& b) {
  require(n.input(0).dtype() == DType::kU8, "codes must be u8, not {}", n.input(0).dtype());
  const Grouping grouping = read_grouping(n);
  const DType storage = n.dtype("output_type", DType::kU8);
  const int axis = n.axis("axis", -1, n.input(0));
  const Value codes = move_axis(b, n.input(0), axis, -1);
  const Dim count = ceil_div(codes.dim(-1), grouping.size());
  const Value groups = sum_of_runs(
      b, in_runs(b, codes, count, grouping.size()).cast(DType::kI64) * place_values(b, grouping));
  const Value words = regroup(b, groups, grouping.bits, word_bits(storage),
                              ceil_div(count * grouping.bits, word_bits(storage)));
  n.bind(0, move_axis(b, b.cast(words, storage), -1, axis));
}

void import_unpack(OnnxNode& n, Builder& b) {
  const Grouping grouping = read_grouping(n);
  const int axis = n.axis("axis", -1, n.input(0));
  const Value words = move_axis(b, n.input(0), axis, -1);
  const Dim count = read_size(b, n.input(1)), group_count = ceil_div(count, grouping.size());
  const int64_t width = word_bits(words.dtype());
  const Term needed{b, b.dim(ceil_div(group_count * grouping.bits, width))};
  require_at_run_time(b, needed.apply(BinaryKind::kEqual, b.dim(words.dim(-1))),
                      "its count does not match the number of words");
  Value codes = regroup(b, words, width, grouping.bits, group_count);
  if (grouping.size() > 1) {
    const Term groups = Term{b, unsqueeze(b, codes, {-1})}.cast(DType::kI64);
    const Term digits =
        (groups / place_values(b, grouping)).apply(BinaryKind::kMod, b.dim(grouping.radix));
    codes = slice_axis(b, flatten(b, digits, -2), -1, {0, count});
  }
  n.bind(0, move_axis(b, b.cast(codes, DType::kU8), -1, axis));
}

}  // namespace

void add_packing_importers(ImporterTable& table) {
  table.add("Pack", import_pack);
  table.add("Unpack", import_unpack);
}

}  // namespace pippin::onnx
