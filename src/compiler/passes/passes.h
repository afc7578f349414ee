// The target-neutral passes. Each is one sweep over a graph, leaves regions alone, and returns
// whether it changed anything.
#pragma once

#include "ir/graph.h"

namespace pippin::passes {

// Evaluates ops on constants, and shape arithmetic.
bool fold_constants(Graph& graph);

// Keeps one of each set of equal constants, and of equal ops on the same inputs.
bool merge_duplicates(Graph& graph);

// Drops what does nothing: x * 1, a whole slice, a cast that is undone, a needless broadcast.
bool remove_identities(Graph& graph);

// Spelt-out layers become one node, which takes the source of their most telling part.
bool recognize_activations(Graph& graph);
bool recognize_norms(Graph& graph);  // Layer norm and softmax.
bool recognize_attention(Graph& graph);
bool recognize_quantize_pairs(Graph& graph);

// A matmul absorbs a transposed right operand, and becomes a linear layer if that is a weight.
bool simplify_matmuls(Graph& graph);

// Per-channel constants that scale or shift a layer's result, as batch norm does, move into its
// weight and bias. The new weight is left as a product, for `fold_constants` to evaluate once.
bool fold_affine(Graph& graph);

// Layout ops move onto the codes of quantized tensors, a quantize that undoes a dequantize goes,
// and quantized biases become floats.
bool simplify_quantization(Graph& graph);

// A layer that multiplies codes and scales its sums afterwards gets real values to multiply.
bool restore_quantized_scales(Graph& graph);

// Zero padding moves into the convolution that reads it.
bool fold_padding(Graph& graph);

// These merge neighbours, and move the op past element-wise ones so that more become neighbours.
bool simplify_reshapes(Graph& graph);
bool simplify_transposes(Graph& graph);

// A transpose that moves only axes of size 1 becomes a reshape.
bool reshape_trivial_transposes(Graph& graph);

}  // namespace pippin::passes
