// Tensors that have served their purpose, kept for the next results of the same type.
#pragma once

#include <map>
#include <utility>

#include "base/tensor.h"

namespace pippin {

// Repeated runs allocate nothing, and yet hold little more memory than is live at one time.
class SpareTensors {
 public:
  // Makes `tensor` one of this type that nothing else refers to. Its elements are arbitrary.
  void provide(Tensor& tensor, DType dtype, const Ints& shape);

  // Empties `tensor`, and keeps its memory unless something else refers to that.
  void recycle(Tensor& tensor);
  void recycle(Tensors& tensors);

 private:
  struct ByType {
    using is_transparent = void;
    bool operator()(const auto& a, const auto& b) const {
      return a.first != b.first ? a.first < b.first : a.second < b.second;
    }
  };

  Tensor take(DType dtype, const Ints& shape);
  void make_room(int64_t bytes);

  std::map<std::pair<DType, Ints>, Tensors, ByType> shelves_;
  int64_t bytes_ = 0;
};

}  // namespace pippin
