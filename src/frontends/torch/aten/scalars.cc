// Python numbers in a graph: sizes, arithmetic on them, and assertions. Integers stay Dims.
#include "frontends/torch/aten/common.h"
#include "ir/ops/core.h"

namespace pippin::torch {
namespace {

using enum BinaryKind;

Operand size(Call& c) {
  const Shape& shape = c.variable("self").shape();
  return Operand::integer(shape[normalize_axis(c.integer("dim"), shape.rank())]);
}

Operand stride(Call& c) {
  const Shape strides = c.variable("self").layout().strides;
  return Operand::integer(strides[normalize_axis(c.integer("dim"), strides.rank())]);
}

Operand numel(Call& c) { return Operand::integer(c.variable("self").shape().element_count()); }
Operand storage_offset(Call& c) { return Operand::integer(c.variable("self").layout().offset); }
Operand item(Call& c) { return Operand::computed(c.b, c.tensor("self")); }

std::optional<Dim> combine_dims(BinaryKind kind, const Dim& a, const Dim& b) {
  require(b != 0 || (kind != kFloorDiv && kind != kMod), "division by zero");
  switch (kind) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kFloorDiv: return floor_div(a, b);
    case kMod: return floor_mod(a, b);
    case kMin: return min(a, b);
    case kMax: return max(a, b);
    case kPow: return b == 2 ? std::optional(a * a) : std::nullopt;
    default: return std::nullopt;
  }
}

// The answer, if the bounds of the symbols settle it.
std::optional<bool> compare_dims(BinaryKind kind, const Dim& a, const Dim& b) {
  const auto settle = [](bool is_true, bool is_false) {
    return is_true || is_false ? std::optional(is_true) : std::nullopt;
  };
  switch (kind) {
    case kEqual: return settle(a == b, !may_equal(a, b));
    case kNotEqual: return settle(!may_equal(a, b), a == b);
    case kLess: return settle(provably_less(a, b), provably_at_most(b, a));
    case kLessEqual: return settle(provably_at_most(a, b), provably_less(b, a));
    case kGreater: return compare_dims(kLess, b, a);
    case kGreaterEqual: return compare_dims(kLessEqual, b, a);
    default: return std::nullopt;
  }
}

Operand calculate(Call& c, BinaryKind kind) {
  if (c["a"].is_integer() && c["b"].is_integer()) {
    if (const auto result = combine_dims(kind, c.dim("a"), c.dim("b"))) {
      return Operand::integer(*result);
    }
    if (const auto result = compare_dims(kind, c.dim("a"), c.dim("b"))) {
      return Operand::boolean(*result);
    }
  }
  DType dtype = result_type({c["a"], c["b"]});
  if (is_float(dtype) || kind == kDiv) dtype = DType::kF64;
  if (dtype == DType::kBool && kind != kAnd && kind != kOr) dtype = DType::kI64;
  return Operand::computed(c.b, c.value("a", dtype).apply(kind, c.value("b", dtype)));
}

template <BinaryKind kKind>
Operand on_numbers(Call& c) {
  return calculate(c, kKind);
}

template <UnaryKind kRounding>
Operand to_integer(Call& c) {
  if (c["a"].is_integer()) return c["a"];
  return Operand::computed(c.b, c.value("a", DType::kF64).apply(kRounding).cast(DType::kI64));
}

Operand negate(Call& c) {
  if (c["a"].is_integer()) return Operand::integer(0 - c.dim("a"));
  return Operand::computed(c.b, -c.value("a", DType::kF64));
}

Operand to_float(Call& c) { return Operand::computed(c.b, c.value("a", DType::kF64)); }

Operand square_root(Call& c) {
  return Operand::computed(c.b, c.value("a", DType::kF64).apply(UnaryKind::kSqrt));
}

Operand sym_not(Call& c) {
  return Operand::computed(c.b, c.value("a", DType::kBool).apply(UnaryKind::kNot));
}

Operand choose(Call& c) {
  const DType dtype = c["t"].is_real() ? DType::kF64 : c["t"].dtype();
  return Operand::computed(
      c.b, c.value("b", DType::kBool).select(c.value("t", dtype), c.value("f", dtype)));
}

Operand assert_true(Call& c) {
  const Value condition = c.value("self", DType::kBool);
  if (uniform_value(condition) != 1.0) {
    const std::string message =
        c.has("assert_msg") ? c["assert_msg"].as_text() : "assertion failed";
    c.b.add_results(Assert{printable(message)}, {condition});
  }
  return {};
}

// These restate what the exporter knew: types, which are checked anyway, and the symbols' ranges.
Operand nothing(Call& /*call*/) { return {}; }

constexpr Importer kScalarsImporters[] = {
    {"sym_size.int", "self, dim", size},
    {"sym_stride.int", "self, dim", stride},
    {"sym_numel", "self", numel},
    {"sym_storage_offset", "self", storage_offset},
    {"item _local_scalar_dense", "self", item},
    {"_operator::add executorch_prim::add.Scalar", "a, b", on_numbers<kAdd>},
    {"_operator::sub executorch_prim::sub.Scalar", "a, b", on_numbers<kSub>},
    {"_operator::mul executorch_prim::mul.Scalar", "a, b", on_numbers<kMul>},
    {"_operator::truediv executorch_prim::truediv.Scalar", "a, b", on_numbers<kDiv>},
    {"_operator::floordiv executorch_prim::floordiv.Scalar", "a, b", on_numbers<kFloorDiv>},
    {"_operator::mod executorch_prim::mod.Scalar", "a, b", on_numbers<kMod>},
    {"_operator::pow", "a, b", on_numbers<kPow>},
    {"_operator::lshift", "a, b", on_numbers<kShiftLeft>},
    {"_operator::rshift", "a, b", on_numbers<kShiftRight>},
    {"torch::sym_ite executorch_prim::sym_ite.Scalar", "b, t, f", choose},
    {"_operator::and_", "a, b", on_numbers<kAnd>},
    {"_operator::or_", "a, b", on_numbers<kOr>},
    {"_operator::eq executorch_prim::eq.Scalar", "a, b", on_numbers<kEqual>},
    {"_operator::ne", "a, b", on_numbers<kNotEqual>},
    {"_operator::lt executorch_prim::lt.Scalar", "a, b", on_numbers<kLess>},
    {"_operator::le executorch_prim::le.Scalar", "a, b", on_numbers<kLessEqual>},
    {"_operator::gt executorch_prim::gt.Scalar", "a, b", on_numbers<kGreater>},
    {"_operator::ge executorch_prim::ge.Scalar", "a, b", on_numbers<kGreaterEqual>},
    {"torch::sym_min executorch_prim::sym_min.Scalar", "a, b", on_numbers<kMin>},
    {"torch::sym_max executorch_prim::sym_max.Scalar", "a, b", on_numbers<kMax>},
    {"_operator::neg executorch_prim::neg.Scalar", "a", negate},
    {"torch::sym_not executorch_prim::sym_not.Scalar", "a", sym_not},
    {"torch::sym_float executorch_prim::sym_float.Scalar", "a", to_float},
    {"torch::_sym_sqrt torch::sym_sqrt", "a", square_root},
    {"torch::sym_int math::trunc executorch_prim::sym_int.Scalar executorch_prim::trunc.Scalar",
     "a", to_integer<UnaryKind::kTrunc>},
    {"executorch_prim::ceil.Scalar", "a", to_integer<UnaryKind::kCeil>},
    {"executorch_prim::round.Scalar", "a", to_integer<UnaryKind::kRound>},
    {"_assert_scalar _assert_async.msg", "self, assert_msg", assert_true},
    {"_assert_async", "self", assert_true},
    {"_assert_tensor_metadata", "a, size, stride, dtype", nothing},
    {"sym_constrain_range sym_constrain_range_for_size", "size, min, max", nothing},
};

}  // namespace

Importers scalar_importers() { return kScalarsImporters; }

}  // namespace pippin::torch
