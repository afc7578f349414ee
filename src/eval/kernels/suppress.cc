#include "ir/ops/suppress.h"

#include <algorithm>

#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"

namespace pippin::eval {
namespace {

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top, left, bottom, right;
};

float intersection_over_union(const Box& a, const Box& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (height <= 0 || width <= 0) return 0;
  return height * width / (a.area() + b.area() - height * width);
}

Ints best_first(std::span<const float> scores, double min_score) {
  Ints order;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > min_score) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](auto a, auto b) { return scores[a] > scores[b]; });
  return order;
}

void non_max_suppression(const NonMaxSuppression&, const Tensor& boxes, const Tensor& scores,
                         const Tensor& limit, const Tensor& max_overlap, const Tensor& min_score,
                         Tensor& y) {
  const int64_t classes = scores.shape()[1], count = scores.shape()[2];
  const int64_t most = limit.data<int64_t>()[0];
  const float threshold = max_overlap.data<float>()[0];
  Ints rows;
  for (int64_t list = 0; list * count < scores.size(); ++list) {
    const int64_t image = list / classes;
    std::vector<Box> kept;
    for (const int64_t i :
         best_first(scores.data<float>().subspan(list * count, count), min_score.at(0))) {
      if (std::ssize(kept) >= most) break;
      const Box box(&boxes.data<float>()[(image * count + i) * 4]);
      const auto covers = [&](const Box& other) {
        return intersection_over_union(box, other) > threshold;
      };
      if (std::any_of(kept.begin(), kept.end(), covers)) continue;
      kept.push_back(box);
      rows.insert(rows.end(), {image, list % classes, i});
    }
  }
  deliver(Tensor::of<int64_t>({std::ssize(rows) / 3, 3}, rows), y);
}

}  // namespace

void add_suppress_kernels(KernelTable& table) { table.add<non_max_suppression>(); }

}  // namespace pippin::eval
