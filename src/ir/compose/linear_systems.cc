#include "ir/compose/linear_systems.h"

#include "base/require.h"
#include "ir/compose/arithmetic.h"
#include "ir/ops/core.h"
#include "ir/ops/solve.h"

namespace pippin {
namespace {

int batch_rank(Value matrices) {
  require(matrices.rank() >= 2, "it needs matrices, but got {}", matrices.type());
  return matrices.rank() - 2;
}

}  // namespace

Value solve(Builder& b, Value matrices, Value right) {
  const Shape batch = broadcast_shapes(matrices.shape().before(batch_rank(matrices)),
                                       right.shape().before(batch_rank(right)));
  Values operands;
  for (const Value x : {matrices, right}) {
    operands.push_back(b.broadcast(x, concat(batch, x.shape().from(batch_rank(x)))));
  }
  return b.add(Solve{}, operands);
}

Value inverse(Builder& b, Value matrices) {
  const Dim& size = matrices.dim(batch_rank(matrices));
  const Value columns = b.add(Iota{size}, Values{});
  const Term rows{b, b.reshape(columns, {size, 1})};
  return solve(b, matrices, rows.apply(BinaryKind::kEqual, columns).cast(matrices.dtype()));
}

}  // namespace pippin
