#include "ir/ops/matmul.h"

#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

bool plan_product(Planner& planner, Node node, bool depth_first, Value bias) {
  if (!is_held_as_f32(node.result())) return false;
  const Value a = node.input(0), b = node.input(1);
  const Ints shape = sizes_of(node.result());
  const int rank = static_cast<int>(shape.size());
  View left = planner.view(a);
  if (!left.is_contiguous(left.rank() - 1)) left = planner.dense(a);
  const int64_t depth = left.shape.back();
  Ints left_shape = shape;
  left_shape.back() = depth;
  left = left.broadcast(left_shape);

  Ints packed_shape = b.shape().before(b.rank() - 2).to_ints();
  const int64_t matrices = element_count(packed_shape);
  auto [gemm, packed] =
      pack_for_gemm(planner, b, {matrices, depth_first}, {{0, depth}},
                    {.batches = matrices,
                     .rows = matrices == 1 ? element_count(shape) / shape.back() : shape[rank - 2],
                     .depth = depth,
                     .columns = shape.back(),
                     .row_stride = Walk::over(left, 0, rank - 1).strides.back()});
  const int64_t matrix_floats = packed.shape.back();
  packed_shape.push_back(matrix_floats);
  packed = planner.reshape(packed, packed_shape);

  // With one right operand for all, the batch axes are only more rows.
  const int batch_rank = matrices == 1 ? 0 : rank - 2;
  if (batch_rank > 0) {
    packed_shape.assign(shape.begin(), shape.begin() + batch_rank);
    packed_shape.push_back(matrix_floats);
    packed = packed.broadcast(packed_shape);
  }

  Step step{.kernel = "gemm"};
  const Epilogue epilogue(planner, node, axis_range(0, rank), Epilogue::InRegisters::kAddAndClamp,
                          bias ? planner.dense(bias) : View(), step);
  run_product(planner,
              {gemm, left, Walk::over(left, 0, batch_rank), Walk::over(left, batch_rank, rank - 1),
               packed, Walk::over(packed, 0, batch_rank)},
              epilogue, step);
  planner.add(std::move(step));
  return true;
}

bool plan_matmul(Planner& planner, const MatMul& op, Node node) {
  return plan_product(planner, node, !op.transpose_b, {});
}

bool plan_linear(Planner& planner, const Linear& op, Node node) {
  return plan_product(planner, node, op.transposed, node.input(2));
}

}  // namespace

void add_matmul_rules(RuleTable& rules) {
  rules.add(plan_matmul);
  rules.add(plan_linear);
}

}  // namespace pippin::cpu
