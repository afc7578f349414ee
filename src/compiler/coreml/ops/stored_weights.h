// Weights that are dequantized or depalettized from constants. Each takes the smallest form that
// the target has, and a note says if that is larger or slower than the source's.
#pragma once

#include "compiler/coreml/ops/table.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/quantize.h"

namespace pippin::coreml {

Lowered lower_affine_weight(const Dequantize& op, const Site& site);

// A palettized weight, less a constant or times one, as one weight that Core ML expands in two
// steps. Nothing for any other operands.
std::optional<Lowered> adjust_palettized(const Site& site, BinaryKind kind, const Var& x,
                                         const Var& y);

// The rows of a gather's table at `indices`, if looking them up in its codes keeps the file or the
// work smaller. Otherwise nothing.
std::optional<Var> gather_from_codes(const Site& site, int axis, const Var& indices, bool validate);

// (x - zero) * scale in ordinary operations, where `block` is as a Dequantize has it.
Var scale_blocks(const Var& x, const Var& scale, const Var& zero, const Ints& block);

// `tensor` repeated along the axes on which it has size 1.
Tensor broadcast_tensor(const Tensor& tensor, const Ints& shape);

}  // namespace pippin::coreml
