// What a layer's weights are multiplied by, as far as rounding them needs to know.
//
// If a row of weights is off by e, and meets inputs x, its result is off by e.x, whose mean square
// is e H e with H the mean of x x^T. Inputs move together, so one weight's error can be made up for
// by others. H is kept only within spans of neighbouring inputs, which bounds its size and the
// work.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pippin::compress {

// How to round the weights of one span, each making up for those before it.
struct Feedback {
  std::vector<int> order;  // Positions in the span, those with the strongest inputs first.
  // For steps i < j of the order, carry[i * size + j] is how much of i's error is added to j.
  std::vector<float> carry;
};

class InputMoments {
 public:
  struct Span {
    int64_t first = 0;  // In a row of the weight.
    int size = 0;
    std::vector<float> products;  // The lower triangle of the sum of x x^T, in a square.
  };

  explicit InputMoments(Node layer);  // A `conv` or a `linear`.

  // Takes up to `most` of the places at which the layer is applied to `input`, which is f32.
  void add(const Tensor& input, const Bindings& sizes, int64_t most);

  bool is_usable() const;  // It has seen something, and all of it was finite.

  // Each group of a convolution has inputs of its own.
  int64_t groups() const { return std::ssize(spans_); }
  const std::vector<Span>& spans(int64_t group) const { return spans_[group]; }
  Feedback feedback(const Span& span) const;

  // For each input of each group.
  std::vector<float> means() const;
  std::vector<float> importances() const;

 private:
  void add_rows(const std::vector<float>& rows, int64_t count);

  Node layer_;
  int64_t row_size_ = 0;
  int64_t seen_ = 0;
  std::vector<double> sums_;
  std::vector<std::vector<Span>> spans_;
};

}  // namespace pippin::compress
