#include "ir/ops/matmul.h"

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/einsum.h"
#include "ir/compose/linear_systems.h"
#include "ir/ops/index.h"
#include "ir/ops/quantize.h"

namespace pippin::onnx {
namespace {

bool is_weight(Value value) {
  return value.constant() ||
         (value.producer().as<Dequantize>() && value.producer().input(0).constant());
}

// Gaussian elimination with partial pivoting, unrolled: each step leaves a smaller matrix.
void import_det(OnnxNode& n, Builder& b) {
  constexpr int64_t kMaxSize = 256;
  const Value x = n.input(0);
  require(x.rank() >= 2 && may_equal(x.dim(-1), x.dim(-2)), "it needs square matrices, but got {}",
          x.type());
  const int64_t size = static_size(x.dim(-1), "the size of the matrix");
  require(size <= kMaxSize, "matrices larger than {0} by {0} are not supported", kMaxSize);
  const Shape batch = x.shape().before(x.rank() - 2);
  Value matrix = b.reshape(widen({b, x}), {batch.element_count(), size, size});
  Value determinant = b.full({matrix.dim(0), 1, 1}, 1, matrix.dtype());
  for (int64_t left = size; left > 0; --left) {
    const auto head = [&](Value v, int axis) { return Term{b, slice_axis(b, v, axis, {0, 1})}; };
    const auto tail = [&](Value v, int axis) {
      return Term{b, slice_axis(b, v, axis, {1, left - 1})};
    };
    const Term best{
        b, b.add(ArgReduce{ArgKind::kMax, 1, true}, head(matrix, 2).apply(UnaryKind::kAbs).value)};
    const Value top =
        b.add(GatherElements{1}, matrix, b.broadcast(best, matrix.shape().with(1, 1)));
    const Term pivot = head(top, 2);
    determinant = (best > 0).select(-pivot, pivot) * determinant;
    if (left == 1) break;
    const Term is_best = best.apply(BinaryKind::kEqual, along_axis(b, iota(b, left), 1, 3));
    const Term rest = tail(is_best.select(head(matrix, 1), matrix), 1);
    const Term divisor = pivot.apply(BinaryKind::kEqual, 0.0).select(pivot.number(1), pivot);
    matrix = tail(rest, 2) - head(rest, 2) / divisor * tail(top, 2);
  }
  n.bind(0, b.cast(b.reshape(determinant, batch), x.dtype()));
}

// With few tokens, each selection fetches its matrix. With many, those copies would dwarf the
// weights, so every group multiplies every token and the selections pick from the results.
void import_grouped_matmul(OnnxNode& n, Builder& b) {
  const Value x = n.input(0, 2), weights = n.input(1, 3), selections = n.input(2, 2);
  const MatMul multiply{n.flag("transB")};
  Value y;
  if (provably_less(selections.shape().element_count(), weights.dim(0))) {
    const Value chosen = b.add(Gather{}, weights, selections);
    y = squeeze(b, b.add(multiply, unsqueeze(b, x, {1, 2}), chosen), {2});
  } else {
    const Value all = swap_axes(b, b.add(multiply, x, weights), 0, 1);
    y = b.add(GatherNd{1}, all, unsqueeze(b, selections, {2}));
  }
  if (n.optional_input(3)) y = Term{b, y} + b.add(Gather{}, n.input(3, 2), selections);
  n.bind(0, y);
}

}  // namespace

Value gemm(OnnxNode& n, Builder& b, Value x, Value weight, Value bias) {
  const bool takes_any_rank = n.opset() >= 29;
  require((takes_any_rank ? x.rank() >= 1 : x.rank() == 2) && weight.rank() == 2,
          "it needs {}, but got {} and {}", takes_any_rank ? "rows and a matrix" : "two matrices",
          x.type(), weight.type());
  if (n.flag("transA") && x.rank() > 1) x = swap_axes(b, x, -1, -2);
  const bool transpose_b = n.flag("transB");
  const float alpha = n.real("alpha", 1), beta = n.real("beta", 1);
  n.ignore("broadcast");  // Before opset 7, this allowed what is now always allowed.
  if (bias && beta != 1) bias = beta == 0 ? Value{} : Term{b, bias} * beta;

  const Dim& width = weight.dim(transpose_b ? 0 : 1);
  const bool bias_is_row =
      !bias || bias.rank() < 2 || bias.shape().before(bias.rank() - 1).element_count() == 1;
  if (alpha == 1 && bias_is_row && is_float(x.dtype()) && is_weight(weight)) {
    const Value row = bias ? b.broadcast(b.reshape(bias, {bias.shape().element_count()}), {width})
                           : b.full({width}, 0, x.dtype());
    return b.add(Linear{.transposed = !transpose_b}, x, weight, row);
  }
  const Value rows = b.add(MatMul{transpose_b}, x.rank() > 1 ? x : unsqueeze(b, x, {0}), weight);
  const Term product{b, x.rank() > 1 ? rows : squeeze(b, rows, {0})};
  return add_if_present(alpha == 1 ? product : product * alpha, bias);
}

void add_matmul_importers(ImporterTable& table) {
  table.add("Gemm", [](OnnxNode& n, Builder& b) {
    n.bind(0, gemm(n, b, n.input(0), n.input(1), n.optional_input(2)));
  });
  table.add("GroupedMatMul", import_grouped_matmul);
  table.add("Det", import_det);
  table.add("com.microsoft.Inverse",
            [](OnnxNode& n, Builder& b) { n.bind(0, inverse(b, n.input(0))); });
  table.add("Einsum",
            [](OnnxNode& n, Builder& b) { n.bind(0, einsum(b, n.text("equation"), n.inputs())); });
  table.add("MatMul",
            [](OnnxNode& n, Builder& b) { n.bind(0, matmul(b, n.input(0), n.input(1))); });
}

}  // namespace pippin::onnx
