// Recurrent layers. One matrix product gives the input's share of the gates for all time steps;
// only the hidden state's share is computed step by step.
#include "ir/ops/recurrent.h"

#include <algorithm>

#include "runtime/cpu/steps/copy.h"
#include "runtime/cpu/steps/elementwise.h"
#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kMaxSequences = 48;  // Advanced together, so that they share the weights.

// One time step of some sequences, with a row for each.
struct TimeStep {
  Block gates;  // Holds the input's share, and is then worked on in place.
  Block previous;
  Block hidden;
  Block cell;
  Block scratch;  // As large as `gates`.
};

class Cell {
 public:
  Cell(Planner& planner, const Recurrent& op, Node node, Step& step)
      : kernels_(planner.kernels()),
        op_(op),
        width_(node.input(2).dim(1).value()),
        gemm_(kernels_, {{0, width_}},
              choose_gemm(kernels_, {.rows = Gemm::kMaxRows,
                                     .depth = width_,
                                     .columns = gate_count(op.kind) * width_})),
        weights_(step.use(pack_weight(planner, node.input(2), gemm_.panels(), {}))),
        bias_(step.use(planner.dense(node.input(4)))) {}

  void advance(const Frame& frame, const TimeStep& t) const {
    if (op_.kind == RecurrentKind::kGru) return advance_gru(frame, t);
    recall(frame, t.previous, 0, gate_count(op_.kind), t.gates, t.gates.as_rows());
    if (op_.kind == RecurrentKind::kTanh) return apply(UnaryKind::kTanh, t.gates, t.hidden);
    if (op_.kind == RecurrentKind::kRelu) {
      return kernels_.unary(UnaryKind::kClamp)(t.gates.as_rows(), t.hidden, 0, kInfinity);
    }
    const Block input = gates(t.gates, 0), output = gates(t.gates, 1), forget = gates(t.gates, 2);
    const Block candidate = gates(t.gates, 3);
    apply(UnaryKind::kSigmoid, gates(t.gates, 0, 3), gates(t.gates, 0, 3));
    apply(UnaryKind::kTanh, candidate, candidate);
    apply(BinaryKind::kMul, input, candidate, candidate);
    apply(BinaryKind::kMul, forget, t.cell, t.cell);
    apply(BinaryKind::kAdd, candidate, t.cell, t.cell);
    apply(UnaryKind::kTanh, t.cell, t.hidden);
    apply(BinaryKind::kMul, output, t.hidden, t.hidden);
  }

 private:
  void advance_gru(const Frame& frame, const TimeStep& t) const {
    const Block update = gates(t.gates, 0), reset = gates(t.gates, 1), both = gates(t.gates, 0, 2);
    const Block candidate = gates(t.gates, 2), recalled = gates(t.scratch, 2);
    recall(frame, t.previous, 0, op_.reset_after ? 3 : 2, t.scratch, {});
    apply(BinaryKind::kAdd, both, gates(t.scratch, 0, 2), both);
    apply(UnaryKind::kSigmoid, both, both);
    if (op_.reset_after) {
      apply(BinaryKind::kMul, reset, recalled, recalled);
    } else {
      apply(BinaryKind::kMul, reset, t.previous, reset);
      recall(frame, reset, 2, 3, t.scratch, {});
    }
    apply(BinaryKind::kAdd, candidate, recalled, candidate);
    apply(UnaryKind::kTanh, candidate, candidate);
    // (1 - update) candidate + update previous
    apply(BinaryKind::kSub, t.previous, candidate, t.hidden);
    apply(BinaryKind::kMul, update, t.hidden, t.hidden);
    apply(BinaryKind::kAdd, candidate, t.hidden, t.hidden);
  }

  // The share of `state` in gates [first, end), and in any neighbours that are in the same panels.
  void recall(const Frame& frame, const Block& state, int first, int end, const Block& out,
              Rows addend) const {
    const float* rows[kMaxSequences];
    for (int64_t i = 0; i < state.rows; ++i) rows[i] = state.data + i * state.stride;
    const Panels& panels = gemm_.panels();
    gemm_.multiply(rows, frame.at(weights_),
                   std::min(first * width_ / panels.width, panels.count - 1),
                   std::min(ceil_div(end * width_, panels.width), panels.count), out,
                   {frame.at(bias_), addend}, nullptr);
  }

  Block gates(const Block& all, int first, int count = 1) const {
    return {all.data + first * width_, all.stride, all.rows, count * width_};
  }
  void apply(UnaryKind kind, const Block& x, const Block& out) const {
    kernels_.unary(kind)(x.as_rows(), out, 0, 0);
  }
  void apply(BinaryKind kind, const Block& a, const Block& b, const Block& out) const {
    kernels_.binary(kind)(a.as_rows(), b.as_rows(), out);
  }

  const Kernels& kernels_;
  Recurrent op_;
  int64_t width_;
  Gemm gemm_;
  Ref weights_, bias_;
};

// As [steps * batch, gates * width].
View input_shares(Planner& planner, Node node) {
  const View x = planner.dense(node.input(0));
  const int64_t columns = node.input(1).dim(0).value();
  const auto [gemm, packed] = pack_for_gemm(planner, node.input(1), {}, {{0, x.shape[2]}},
                                            {.rows = x.shape[0] * x.shape[1],
                                             .depth = x.shape[2],
                                             .columns = columns,
                                             .row_stride = x.shape[2]});
  const View shares = planner.allocate(DType::kF32, {x.shape[0] * x.shape[1], columns});
  Step step{.kernel = "gemm"};
  const Epilogue epilogue(shares, step, planner.dense(node.input(3)));
  run_product(planner, {gemm, x, {}, Walk::over(x, 0, 2), packed, {}}, epilogue, step);
  planner.add(std::move(step));
  return shares;
}

bool plan_recurrent(Planner& planner, const Recurrent& op, Node node) {
  if (!is_held_as_f32(node.result(0))) return false;
  const View shares = input_shares(planner, node), first_hidden = planner.dense(node.input(5));
  const View all = planner.dense_result(node.result(1), {0, 1, 2});
  const int64_t steps = all.shape[0], batch = all.shape[1], width = all.shape[2];
  const int64_t columns = shares.shape[1];
  View cells;
  if (op.kind == RecurrentKind::kLstm) {
    cells = planner.dense_result(node.result(2), {0, 1});
    add_copy(planner, planner.view(node.input(6)), cells);
  }

  Step step{.kernel = std::string(node.op().name()), .flops = 2 * shares.size() * width};
  const Cell cell(planner, op, node, step);
  const int64_t threads = planner.tasks(batch, step.flops / 16) > 1 ? planner.threads() : 1;
  const int64_t tasks = std::min(batch, round_up(ceil_div(batch, kMaxSequences), threads));
  step.scratch_floats = ceil_div(batch, tasks) * columns;
  step.run = [=, gates = step.use(shares), start = step.use(first_hidden), hidden = step.use(all),
              state = step.use(cells)](const Frame& frame) {
    frame.split(batch, tasks, [&](int64_t begin, int64_t end, int thread) {
      const auto rows = [&](Ref ref, int64_t time, int64_t size) {
        return Block{frame.at(ref) + (time * batch + begin) * size, size, end - begin, size};
      };
      TimeStep t{.hidden = rows(start, 0, width),
                 .cell = op.kind == RecurrentKind::kLstm ? rows(state, 0, width) : Block(),
                 .scratch = {frame.scratch(thread), columns, end - begin, columns}};
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t time = op.reverse ? steps - 1 - i : i;
        t.gates = rows(gates, time, columns);
        t.previous = std::exchange(t.hidden, rows(hidden, time, width));
        cell.advance(frame, t);
      }
    });
  };
  planner.add(std::move(step));
  round_result(planner, node.result(1));
  if (cells.defined()) round_result(planner, node.result(2));
  planner.bind(node.result(0),
               planner.reshape(all.sliced(0, op.reverse ? 0 : steps - 1, 1), {batch, width}));
  return true;
}

}  // namespace

void add_recurrent_rules(RuleTable& rules) { rules.add(plan_recurrent); }

}  // namespace pippin::cpu
