#include "ir/ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "eval/kernels/table.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

// Separate partial sums round less than one running sum, and let the compiler use SIMD.
template <class T>
T dot(const T* a, const T* b, int64_t size) {
  constexpr int kLanes = 16;
  T sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  T total = std::accumulate(sums, sums + kLanes, T{0});
  for (; i < size; ++i) total += a[i] * b[i];
  return total;
}

template <class T>
T logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
class Cell {
 public:
  Cell(const Recurrent& op, Inputs inputs)
      : op_(op),
        depth_(inputs[1].shape()[1]),
        width_(inputs[2].shape()[1]),
        input_weight_(inputs[1]),
        hidden_weight_(inputs[2]),
        input_bias_(inputs[3]),
        hidden_bias_(inputs[4]),
        previous_(width_),
        reset_(width_) {}

  // Advances the states of one sequence.
  void step(const T* x, T* hidden, T* cell) {
    std::copy_n(hidden, width_, previous_.begin());
    if (op_.kind == RecurrentKind::kGru) return step_gru(x, hidden);
    for (int64_t j = 0; j < width_; ++j) {
      if (op_.kind == RecurrentKind::kLstm) {
        cell[j] =
            logistic(gate(x, 2, j)) * cell[j] + logistic(gate(x, 0, j)) * std::tanh(gate(x, 3, j));
        hidden[j] = logistic(gate(x, 1, j)) * std::tanh(cell[j]);
      } else {
        const T sum = gate(x, 0, j);
        hidden[j] = op_.kind == RecurrentKind::kTanh ? std::tanh(sum) : larger(sum, T{0});
      }
    }
  }

 private:
  void step_gru(const T* x, T* hidden) {
    for (int64_t j = 0; j < width_; ++j) {
      reset_[j] = logistic(gate(x, 1, j)) * (op_.reset_after ? 1 : previous_[j]);
    }
    for (int64_t j = 0; j < width_; ++j) {
      const int64_t row = 2 * width_ + j;
      const T recalled =
          op_.reset_after ? reset_[j] * from_hidden(previous_, row) : from_hidden(reset_, row);
      const T update = logistic(gate(x, 0, j));
      hidden[j] = (1 - update) * std::tanh(from_input(x, row) + recalled) + update * previous_[j];
    }
  }

  T from_input(const T* x, int64_t row) const {
    return dot<T>(x, input_weight_ + row * depth_, depth_) + input_bias_[row];
  }
  T from_hidden(const std::vector<T>& state, int64_t row) const {
    return dot<T>(state.data(), hidden_weight_ + row * width_, width_) + hidden_bias_[row];
  }
  T gate(const T* x, int index, int64_t j) const {
    return from_input(x, index * width_ + j) + from_hidden(previous_, index * width_ + j);
  }

  const Recurrent& op_;
  int64_t depth_, width_;
  Elements<T> input_weight_, hidden_weight_, input_bias_, hidden_bias_;
  std::vector<T> previous_, reset_;
};

template <class T>
void run(const Recurrent& op, Inputs inputs, Outputs outputs) {
  const int64_t steps = inputs[0].shape()[0], batch = inputs[0].shape()[1];
  const int64_t depth = inputs[0].shape()[2], width = outputs[0].shape()[1];
  const Elements<T> x(inputs[0]);
  const Result<T> hidden(outputs[0]), all(outputs[1]);
  inputs[5].read(0, batch * width, kDTypeOf<T>, hidden);
  std::vector<T> cells(batch * width);
  if (inputs.size() > 6) inputs[6].read(0, batch * width, kDTypeOf<T>, cells.data());

  Cell<T> cell(op, inputs);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t time = op.reverse ? steps - 1 - i : i;
    for (int64_t n = 0; n < batch; ++n) {
      cell.step(x + (time * batch + n) * depth, hidden + n * width, &cells[n * width]);
    }
    std::copy_n<T*>(hidden, batch * width, all + time * batch * width);
  }
  if (outputs.size() > 2)
    std::copy<const T*, T*>(cells.data(), cells.data() + cells.size(), Result<T>(outputs[2]));
}

void recurrent(const Recurrent& op, Inputs inputs, Outputs outputs) {
  (inputs[0].dtype() == DType::kF64 ? run<double> : run<float>)(op, inputs, outputs);
}

}  // namespace

void add_recurrent_kernels(KernelTable& table) { table.add<recurrent>(); }

}  // namespace pippin::eval
