#include "runtime/cpu/steps/chain.h"

#include "ir/builder.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/layout.h"
#include "runtime/cpu/steps/blocks.h"

namespace pippin::cpu {
namespace {

std::optional<Link> unary_link(const Kernels& kernels, const Unary& op) {
  const Unary same = op.kind == UnaryKind::kRelu ? Unary{UnaryKind::kClamp, 0, kInfinity} : op;
  const UnaryKernel kernel = kernels.unary(same.kind);
  if (!kernel) return std::nullopt;
  return Link{to_string(op.kind), kernel, same.alpha, same.beta};
}

std::optional<Link> binary_link(Planner& planner, const Binary& op, Node node, Value x) {
  const bool x_is_first = node.input(0) == x;
  const Value other = node.input(x_is_first ? 1 : 0);
  if (op.kind == BinaryKind::kPow && x_is_first && uniform_value(other) == 2.0) {
    return Link{"square", planner.kernels().square};
  }
  const BinaryKernel kernel = planner.kernels().binary(op.kind);
  if (!kernel || !planner.is_ready(other)) return std::nullopt;
  return Link{.name = to_string(op.kind),
              .binary = kernel,
              .operand = other,
              .operand_is_first = !x_is_first};
}

// `operand` as a matrix whose elements match those of another, of which `layout` is a dense view.
// Nothing if its rows are not evenly spaced, or its columns neither adjacent nor repeated.
std::optional<View> as_matrix_like(const View& operand, const View& layout, int64_t columns) {
  const View in_order = operand.broadcast(layout.shape).transposed(layout.order());
  const std::optional<View> matrix = in_order.reshaped({layout.size() / columns, columns});
  return matrix && (matrix->is_contiguous(1) || matrix->strides[1] == 0) ? matrix : std::nullopt;
}

}  // namespace

bool append_links(Planner& planner, Node node, Value x, std::vector<Link>& links) {
  if (node.result_count() != 1) return false;
  const Value result = node.result();
  if (!is_held_as_f32(x) || !is_held_as_f32(result)) return false;
  std::optional<Link> link;
  if (const Unary* op = node.as<Unary>()) link = unary_link(planner.kernels(), *op);
  if (const Binary* op = node.as<Binary>()) link = binary_link(planner, *op, node, x);
  if (!link && !node.as<Cast>()) return false;
  if (link) links.push_back(*link);
  if (!link || link->name != "relu") append_rounding(planner.kernels(), result.dtype(), links);
  return true;
}

void append_rounding(const Kernels& kernels, DType dtype, std::vector<Link>& links) {
  if (dtype == DType::kF16) links.push_back({"f16", kernels.round_to_f16});
  if (dtype == DType::kBF16) links.push_back({"bf16", kernels.round_to_bf16});
}

Epilogue::Epilogue(Planner& planner, Node node, const Ints& order, InRegisters in_registers,
                   const View& bias, Step& step)
    : columns_(sizes_of(node.result())[order.back()]), bias_(step.use(bias)) {
  const View own_layout = View::dense(-1, DType::kF32, sizes_of(node.result()), order);
  append_rounding(planner.kernels(), node.result().dtype(), links_);
  operands_.resize(links_.size());
  View layout = own_layout;
  const Value last = follow(planner, node.result(), layout);
  matrix_ = layout == own_layout
                ? planner.result(last, order).transposed(order).as_matrix().value()
                : *as_matrix_like(planner.dense_result(last, layout.order()), layout, columns_);

  for (const Link& link : links_) step.kernel += " + " + std::string(link.name);
  move_to_registers(planner.kernels(), in_registers);
  step.use(matrix_);
  step.use(addend_.view);
  for (const Operand& operand : operands_) step.use(operand.view);
  if (addend_.view.defined()) step.allow_in_place(matrix_, addend_.view);
}

// Returns the last value that it takes over, and leaves in `layout` how that lies in the matrix.
// Transposes and reshapes are taken over only if arithmetic follows them.
Value Epilogue::follow(Planner& planner, Value value, View& layout) {
  Value last = value;
  std::optional<View> current = layout;
  std::vector<Node> passed;
  while (const Node node = current ? planner.sole_consumer(value) : Node()) {
    passed.push_back(node);
    if (const Transpose* transpose = node.as<Transpose>()) {
      current = current->transposed(transpose->perm);
    } else if (node.as<Reshape>()) {
      current = current->reshaped(sizes_of(node.result()));
    } else {
      std::vector<Link> links;
      if (!append_links(planner, node, value, links) || node.result().shape() != value.shape())
        break;
      if (!links.empty() && links[0].binary) {
        const Value other = links[0].operand;
        const std::optional<View> matrix = as_matrix_like(planner.view(other), *current, columns_);
        if (!matrix) break;
        operands_.push_back({*matrix});
      }
      links_.insert(links_.end(), links.begin(), links.end());
      operands_.resize(links_.size());
      for (const Node& taken : std::exchange(passed, {})) planner.absorb(taken);
      last = node.result();
      layout = *current;
    }
    value = node.result();
  }
  return last;
}

void Epilogue::move_to_registers(const Kernels& kernels, InRegisters in_registers) {
  size_t moved = 0;
  if (in_registers == InRegisters::kAddAndClamp && !links_.empty() &&
      links_[0].binary == kernels.binary(BinaryKind::kAdd) && operands_[0].view.is_contiguous(1)) {
    addend_ = operands_[moved++];
  }
  if (in_registers != InRegisters::kNothing && moved < links_.size() &&
      links_[moved].unary == kernels.unary(UnaryKind::kClamp)) {
    low_ = links_[moved].alpha;
    high_ = links_[moved++].beta;
  }
  links_.erase(links_.begin(), links_.begin() + moved);
  operands_.erase(operands_.begin(), operands_.begin() + moved);
}

Rows Epilogue::Operand::at(const Frame& frame, int64_t row, int64_t column) const {
  if (!view.defined()) return {};
  return {frame.at(view.ref()) + row * view.strides[0] + column * view.strides[1], view.strides[0],
          view.strides[1] == 0};
}

Block Epilogue::output(const Frame& frame, int64_t row, int64_t rows) const {
  return {frame.at(matrix_.ref()) + row * matrix_.strides[0], matrix_.strides[0], rows, columns_};
}

Finish Epilogue::finish(const Frame& frame) const {
  return {frame.at(bias_), addend_.at(frame, 0, 0), low_, high_};
}

void Epilogue::apply(const Frame& frame, const Block& block, int64_t row, int64_t column) const {
  const int64_t band = links_.size() > 1 ? ceil_div(Blocks::kElements, block.columns) : block.rows;
  for (int64_t first = 0; first < block.rows; first += band) {
    const Block part{block.data + first * block.stride, block.stride,
                     std::min(band, block.rows - first), block.columns};
    for (size_t i = 0; i < links_.size(); ++i) {
      links_[i].apply(part.as_rows(), operands_[i].at(frame, row + first, column), part);
    }
  }
}

}  // namespace pippin::cpu
