// Writing formulas as formulas: Term{b, x} * 0.5 + y adds the nodes. A number takes the element
// type of the tensor beside it.
#pragma once

#include "ir/builder.h"
#include "ir/ops/elementwise.h"

namespace pippin {

struct Term {
  Builder& builder;
  Value value;

  operator Value() const { return value; }

  Term apply(UnaryKind kind, float alpha = 0, float beta = 0) const;
  Term apply(BinaryKind kind, Value right) const;
  Term apply(BinaryKind kind, double right) const;
  Term number(double number) const;  // A scalar of this term's type.
  Term cast(DType dtype) const;
  Term select(Value if_true, Value if_false) const;  // This is the condition.
};

Term operator-(Term x);

Term iota(Builder& b, const Dim& count, DType dtype = DType::kI64);  // 0, 1, 2 and so on.

#define PIPPIN_TERM_OPERATOR(symbol, kind)                                               \
  inline Term operator symbol(Term a, Value b) { return a.apply(BinaryKind::kind, b); }  \
  inline Term operator symbol(Term a, double b) { return a.apply(BinaryKind::kind, b); } \
  inline Term operator symbol(double a, Term b) { return b.number(a).apply(BinaryKind::kind, b); }
PIPPIN_TERM_OPERATOR(+, kAdd)
PIPPIN_TERM_OPERATOR(-, kSub)
PIPPIN_TERM_OPERATOR(*, kMul)
PIPPIN_TERM_OPERATOR(/, kDiv)
PIPPIN_TERM_OPERATOR(<, kLess)
PIPPIN_TERM_OPERATOR(<=, kLessEqual)
PIPPIN_TERM_OPERATOR(>, kGreater)
PIPPIN_TERM_OPERATOR(>=, kGreaterEqual)
PIPPIN_TERM_OPERATOR(&, kAnd)
PIPPIN_TERM_OPERATOR(|, kOr)
#undef PIPPIN_TERM_OPERATOR

}  // namespace pippin
