#include "ir/compose/arithmetic.h"

#include "ir/ops/core.h"

namespace pippin {

Term Term::apply(UnaryKind kind, float alpha, float beta) const {
  return {builder, builder.add(Unary{kind, alpha, beta}, value)};
}

Term Term::apply(BinaryKind kind, Value right) const {
  return {builder, builder.add(Binary{kind}, value, right)};
}

Term Term::apply(BinaryKind kind, double right) const { return apply(kind, number(right)); }

Term Term::number(double number) const { return {builder, builder.scalar(number, value.dtype())}; }

Term Term::cast(DType dtype) const { return {builder, builder.cast(value, dtype)}; }

Term Term::select(Value if_true, Value if_false) const {
  return {builder, builder.add(Select{}, value, if_true, if_false)};
}

Term operator-(Term x) { return x.apply(UnaryKind::kNeg); }

Term iota(Builder& b, const Dim& count, DType dtype) { return {b, b.add(Iota{count, dtype})}; }

}  // namespace pippin
