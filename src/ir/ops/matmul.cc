#include "ir/ops/matmul.h"

#include "ir/ops/checks.h"

namespace pippin {
namespace {

Shape batch_of(const TensorType& x) { return x.shape.before(x.rank() - 2); }
const Dim& rows_of(const TensorType& x) { return x.shape[x.rank() - 2]; }
const Dim& columns_of(const TensorType& x) { return x.shape.back(); }

}  // namespace

TensorType MatMul::infer(const TensorType& a, const TensorType& b) const {
  require_number(a);
  require_same_dtype(a, b);
  require(a.rank() >= 2 && b.rank() >= 2, "{} and {} must have rank 2 or more", a, b);
  const Dim& inner = transpose_b ? columns_of(b) : rows_of(b);
  require(may_equal(columns_of(a), inner),
          "cannot multiply {} by {}: the inner sizes are {} and {}", a, b, columns_of(a), inner);
  return {a.dtype, concat(broadcast_shapes(batch_of(a), batch_of(b)),
                          {rows_of(a), transpose_b ? rows_of(b) : columns_of(b)})};
}

TensorType Linear::infer(const TensorType& x, const TensorType& weight,
                         const TensorType& bias) const {
  require_float(x);
  require_same_dtype(x, weight);
  require_same_dtype(x, bias);
  require(weight.rank() == 2, "the weight must be a matrix, not {}", weight);
  const Dim& inputs = weight.shape[transposed ? 0 : 1];
  const Dim& outputs = weight.shape[transposed ? 1 : 0];
  require(x.rank() >= 1 && may_equal(x.shape.back(), inputs),
          "the input is {}, but weight {} takes {} features", x, weight, inputs);
  require_shape(bias, {outputs}, "the bias");
  return {x.dtype, x.shape.with(x.rank() - 1, outputs)};
}

TensorType Attention::infer(TypeSpan inputs) const {
  require(inputs.size() == 3 || inputs.size() == 4, "attention takes q, k, v and perhaps a mask");
  const TensorType& q = inputs[0];
  const TensorType& k = inputs[1];
  const TensorType& v = inputs[2];
  require_float(q);
  for (const TensorType& input : inputs) require_same_dtype(q, input);
  require(q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank() &&
              may_equal(batch_of(q), batch_of(k)) && may_equal(batch_of(q), batch_of(v)) &&
              may_equal(columns_of(q), columns_of(k)) && may_equal(rows_of(k), rows_of(v)),
          "q {}, k {} and v {} must be [...,L,E], [...,S,E] and [...,S,V]", q, k, v);
  if (inputs.size() == 4) {
    require_broadcasts_to(inputs[3], q.shape.with(q.rank() - 1, rows_of(k)), "the mask");
  }
  return {q.dtype, q.shape.with(q.rank() - 1, columns_of(v))};
}

}  // namespace pippin
