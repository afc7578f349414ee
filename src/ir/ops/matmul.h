#pragma once

#include "ir/op.h"

namespace pippin {

// [..., M, K] x [..., K, N], on floats or integers. Both have rank 2 or more; batch axes broadcast.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  bool transpose_b = false;  // b is [..., N, K].
  static void fields(auto& op, auto&& visit) { visit("transpose_b", op.transpose_b); }
  TensorType infer(const TensorType& a, const TensorType& b) const;
};

// x [..., K] times a weight [N, K], plus a bias [N], on floats.
struct Linear {
  static constexpr std::string_view kName = "linear";
  bool transposed = false;  // The weight is [K, N], as ONNX stores it: this saves a copy.
  // If the weight is quantized, a back end may round x to 8 bits as it runs, with a scale for each
  // run of at most 128 features.
  bool may_round_input = false;
  static void fields(auto& op, auto&& visit) {
    visit("transposed", op.transposed), visit("may_round_input", op.may_round_input);
  }
  TensorType infer(const TensorType& x, const TensorType& weight, const TensorType& bias) const;
};

// softmax(scale * q k^T + mask) v. Inputs: q [..., L, E], k [..., S, E] and v [..., S, V] with the
// same batch axes, and perhaps a float mask that broadcasts to [..., L, S]. A row whose scores are
// all -inf gives zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";
  float scale = 1;
  bool causal = false;  // Query i sees keys 0 to i.
  static void fields(auto& op, auto&& visit) {
    visit("scale", op.scale), visit("causal", op.causal);
  }
  TensorType infer(TypeSpan inputs) const;
};

}  // namespace pippin
