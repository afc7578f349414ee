#include "runtime/spare_tensors.h"

#include <algorithm>
#include <functional>

namespace pippin {
namespace {

constexpr int64_t kAllowance = 16 << 20;  // Up to this much is kept, whether or not it is wanted.
constexpr int64_t kShelfBytes = 1024;     // So that sizes which never return cannot pile up.

using TypeRef = std::pair<DType, const Ints&>;

// A shelf is a heap that gives the lowest address first, so each run finds a value where the last
// one had it.
bool lies_later(const Tensor& a, const Tensor& b) {
  return std::greater()(a.stored_bytes(), b.stored_bytes());
}

}  // namespace

void SpareTensors::provide(Tensor& tensor, DType dtype, const Ints& shape) {
  if (tensor.defined() && tensor.is_unique() && tensor.dtype() == dtype &&
      tensor.shape() == shape) {
    return;
  }
  recycle(tensor);
  tensor = take(dtype, shape);
}

void SpareTensors::recycle(Tensor& tensor) {
  Tensor spare = std::exchange(tensor, Tensor());
  if (!spare.defined() || !spare.is_unique()) return;
  auto shelf = shelves_.find(TypeRef(spare.dtype(), spare.shape()));
  if (shelf == shelves_.end()) {
    shelf = shelves_.try_emplace({spare.dtype(), spare.shape()}).first;
    bytes_ += kShelfBytes;
  }
  shelf->second.push_back(std::move(spare));
  bytes_ += shelf->second.back().byte_size();
  std::ranges::push_heap(shelf->second, lies_later);
}

void SpareTensors::recycle(Tensors& tensors) {
  for (Tensor& tensor : tensors) recycle(tensor);
}

Tensor SpareTensors::take(DType dtype, const Ints& shape) {
  const auto shelf = shelves_.find(TypeRef(dtype, shape));
  if (shelf == shelves_.end() || shelf->second.empty()) {
    make_room(element_count(shape) * size_of(dtype) + kShelfBytes);
    return Tensor::empty(dtype, shape);
  }
  std::ranges::pop_heap(shelf->second, lies_later);
  Tensor spare = std::move(shelf->second.back());
  shelf->second.pop_back();
  bytes_ -= spare.byte_size();
  return spare;
}

// Beyond the allowance, a new tensor takes the place of spare ones, so the total does not grow.
void SpareTensors::make_room(int64_t bytes) {
  for (const int64_t goal = std::max(kAllowance, bytes_ - bytes); bytes_ > goal;) {
    Tensors& shelf = shelves_.begin()->second;
    if (shelf.empty()) {
      shelves_.erase(shelves_.begin());
      bytes_ -= kShelfBytes;
    } else {
      bytes_ -= shelf.back().byte_size();
      shelf.pop_back();
    }
  }
}

}  // namespace pippin
