// Comparisons, selection, and arithmetic on integers and bools: the stuff of masks and positions.
// These tensors are small, so plain loops do.
#include <functional>
#include <type_traits>

#include "ir/ops/elementwise.h"
#include "runtime/cpu/steps/blocks.h"
#include "runtime/cpu/steps/elementwise.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// The first operand is the result.
using ScalarKernel = void (*)(const Frame&, const BlockOperand* operands, const BlockPlace&);

template <class T>
struct Elements {
  T* data;
  int64_t row_stride, column_stride;

  Elements(const Frame& frame, const BlockOperand& operand, const BlockPlace& at)
      : data(operand.address<T>(frame, at)),
        row_stride(operand.row_stride),
        column_stride(operand.column_stride) {}
  T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

template <class Function, class Out, class... In>
void for_elements(const Frame& frame, const BlockOperand* operands, const BlockPlace& at) {
  const auto loop = [rows = at.rows, columns = at.columns](Elements<Out> out, Elements<In>... in) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i) out(row, i) = Function()(in(row, i)...);
    }
  };
  [&]<size_t... I>(std::index_sequence<I...>) {
    loop({frame, operands[0], at}, {frame, operands[I + 1], at}...);
  }(std::index_sequence_for<In...>());
}

struct Choose {
  template <class T>
  T operator()(uint8_t condition, T if_true, T if_false) const {
    return condition ? if_true : if_false;
  }
};

template <class T>
ScalarKernel comparison(BinaryKind kind) {
  switch (kind) {
    case BinaryKind::kEqual: return for_elements<std::equal_to<>, bool, T, T>;
    case BinaryKind::kNotEqual: return for_elements<std::not_equal_to<>, bool, T, T>;
    case BinaryKind::kLess: return for_elements<std::less<>, bool, T, T>;
    case BinaryKind::kLessEqual: return for_elements<std::less_equal<>, bool, T, T>;
    case BinaryKind::kGreater: return for_elements<std::greater<>, bool, T, T>;
    case BinaryKind::kGreaterEqual: return for_elements<std::greater_equal<>, bool, T, T>;
    default: return nullptr;
  }
}

// In an unsigned type, which wraps.
template <class T>
ScalarKernel scalar_arithmetic(BinaryKind kind) {
  switch (kind) {
    case BinaryKind::kAdd: return for_elements<std::plus<>, T, T, T>;
    case BinaryKind::kSub: return for_elements<std::minus<>, T, T, T>;
    case BinaryKind::kMul: return for_elements<std::multiplies<>, T, T, T>;
    default: return nullptr;
  }
}

ScalarKernel binary_kernel(BinaryKind kind, DType dtype) {
  const bool compares = is_comparison(kind);
  switch (storage_type(dtype)) {
    case DType::kF32: return comparison<float>(kind);
    case DType::kI32:
      return compares ? comparison<int32_t>(kind) : scalar_arithmetic<uint32_t>(kind);
    case DType::kI64:
      return compares ? comparison<int64_t>(kind) : scalar_arithmetic<uint64_t>(kind);
    case DType::kBool:
      if (kind == BinaryKind::kAnd) return for_elements<std::logical_and<>, bool, uint8_t, uint8_t>;
      if (kind == BinaryKind::kOr) return for_elements<std::logical_or<>, bool, uint8_t, uint8_t>;
      return nullptr;
    default: return nullptr;
  }
}

bool plan_scalar(Planner& planner, Node node, ScalarKernel kernel) {
  if (!kernel) return false;
  const Ints order = elementwise_order(planner, node);
  std::vector<View> views = {planner.dense_result(node.result(), order)};
  for (const Value& value : node.inputs()) {
    views.push_back(planner.view(value).broadcast(views[0].shape));
  }
  Step step{.kernel = std::string(node.op().name())};
  const Loops loops(views, order, 2);
  std::vector<BlockOperand> operands;
  for (int i = 0; i < views.size(); ++i) {
    operands.emplace_back(loops, i, views[i]);
    step.use(views[i]);
  }
  const Blocks blocks(loops);
  const int64_t tasks = planner.tasks(blocks.count(), 2 * views[0].size());
  step.run = [=](const Frame& frame) {
    blocks.visit(frame, tasks, [&](const BlockPlace& at) { kernel(frame, operands.data(), at); });
  };
  planner.add(std::move(step));
  return true;
}

bool plan_binary(Planner& planner, const Binary& op, Node node) {
  return plan_scalar(planner, node, binary_kernel(op.kind, node.input(0).dtype()));
}

bool plan_not(Planner& planner, const Unary& op, Node node) {
  return op.kind == UnaryKind::kNot && node.result().dtype() == DType::kBool &&
         plan_scalar(planner, node, for_elements<std::logical_not<>, bool, uint8_t>);
}

template <class T>
constexpr ScalarKernel kSelect = for_elements<Choose, T, uint8_t, T, T>;

bool plan_select(Planner& planner, const Select&, Node node) {
  switch (storage_type(node.result().dtype())) {
    case DType::kF32: return plan_scalar(planner, node, kSelect<float>);
    case DType::kI32: return plan_scalar(planner, node, kSelect<int32_t>);
    case DType::kI64: return plan_scalar(planner, node, kSelect<int64_t>);
    default: return false;
  }
}

}  // namespace

void add_scalar_rules(RuleTable& rules) {
  rules.add(plan_binary);
  rules.add(plan_not);
  rules.add(plan_select);
}

}  // namespace pippin::cpu
