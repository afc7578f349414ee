#pragma once

#include "ir/op.h"

namespace pippin {

// The same bits as another type of the same width, which is not bool.
struct Bitcast {
  static constexpr std::string_view kName = "bitcast";
  DType to = DType::kF32;
  static void fields(auto& op, auto&& visit) { visit("to", op.to); }
  TensorType infer(const TensorType& x) const;
};

}  // namespace pippin
