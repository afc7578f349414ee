// Helpers that the importers share. ONNX passes axes and sizes as tensors, which are nearly always
// known when importing. When one is not, the importer computes the sizes in the graph and binds
// them to symbols, so ranks stay static and the IR needs no second, dynamic form of each op.
#pragma once

#include "frontends/onnx/node.h"
#include "ir/compose/arithmetic.h"
#include "ir/compose/half.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"

namespace pippin::onnx {

Data as_data(const Values& values);

// The elements of an integer tensor, if they are known numbers.
std::optional<Ints> known_ints(Value values);

// The size of an axis that has to be known when importing.
int64_t static_size(const Dim& size, std::string_view what);

// The length of a list with at most an entry or two per axis, such as a shape.
int list_length(Value list, std::string_view what);

// Each element of a list, where it is known. A list may be known in part if it was concatenated.
std::vector<std::optional<Dim>> known_elements(Value list);

// Like `read_dims`, but it binds symbols only for the elements that are not known.
Shape read_sizes(Builder& b, Value list, int64_t min = 0);
Dim read_size(Builder& b, Value single, int64_t min = 0);

Term as_scalar(Builder& b, Value single);
Term as_list(Builder& b, Value values);  // Rank 1, as i64.
Term size_as(Builder& b, const Dim& size, DType dtype);
Term clamp(Term x, Value low, Value high);
Term add_if_present(Term x, Value addend);
Value concatenate(Builder& b, const Values& parts, int axis);

// Axes in [0, rank), in the order given. Throws if one is out of range or repeated.
Ints normalize_axes(const Ints& axes, int rank);

// bool[rank], true at each of `axes`.
Term axis_mask(Builder& b, Value axes, int rank);

// `defaults`, which has an entry per axis, with `values` at `axes`; just `values` without `axes`.
Value spread_over_axes(Builder& b, Value values, Value axes, Value defaults);

// The `count` entries of a list where `mask` is false.
Value drop_masked(Builder& b, Value list, Value mask, int count);

// x as [before, size, after] around an axis that is known only at run time.
Value isolate_axis(Builder& b, Value x, Value axis);

// Stops the run, naming the node, unless `condition` holds. Throws now if it is known not to.
void require_at_run_time(Builder& b, Value condition, std::string message);

// The strides, dilations and pads of a convolution or pool, `auto_pad` included.
Window read_window(OnnxNode& n, Value x, const Shape& kernel);
Conv read_conv(OnnxNode& n, Value x, Value weight);

// These read the attributes of the operator that they are named after.
Value average_pool(OnnxNode& n, Builder& b, Value x);
Value gemm(OnnxNode& n, Builder& b, Value x, Value weight, Value bias);

// Drops the axes of x that are 1 when the model runs, and binds the result or ends the graph.
void squeeze_unit_axes(OnnxNode& n, Builder& b, Value x);

Value global_pool(Builder& b, ReduceKind kind, Value x);
Term swish(Term x, float alpha);

// To f32. The scale and the optional zero point are for all of x, or for each index along `axis`.
Value dequantize(Builder& b, Value x, Value scale, Value zero, int axis);

// To the type of the scales, which have x's rank, with one for each `block` indices along `axis`.
Value dequantize_blocks(Builder& b, Value x, Value scale, Value zero, int axis, int64_t block);

}  // namespace pippin::onnx
