// Layers that source formats share, in terms of the IR. An absent optional operand is Value{}.
#pragma once

#include "ir/builder.h"
#include "ir/ops/reduce.h"
#include "ir/ops/window.h"

namespace pippin {

// Axes may be negative and in any order.
Value reduce(Builder& b, ReduceKind kind, Value x, const Ints& axes, bool keep_dims);
Value log_sum_exp(Builder& b, Value x, const Ints& axes, bool keep_dims);

// NumPy's matmul, where either operand may be a vector.
Value matmul(Builder& b, Value left, Value right);

Value conv(Builder& b, const Conv& op, Value x, Value weight, Value bias);
Value conv_transpose(Builder& b, const ConvTranspose& op, Value x, Value weight, Value bias);

// Sets the pads so that the result has ceil(size / stride) elements on each spatial axis of `x`.
// An odd element of padding goes at the end, unless `extra_first`.
void set_same_padding(Window& window, const Shape& x, const Shape& kernel, bool extra_first);

// Scale, bias, mean and variance are per channel, which is axis 1.
Value batch_norm(Builder& b, Value x, Value scale, Value bias, Value mean, Value variance,
                 float epsilon);
Value instance_norm(Builder& b, Value x, Value scale, Value bias, float epsilon);
Value group_norm(Builder& b, Value x, int64_t groups, Value scale, Value bias, float epsilon);

// Over the axes from `axis` on. Scale and bias broadcast to x.
Value layer_norm(Builder& b, Value x, int axis, Value scale, Value bias, float epsilon);
Value rms_norm(Builder& b, Value x, int axis, Value scale, float epsilon);

// x / (bias + alpha / size * sum of squares over `size` neighbouring channels) ^ beta. An even
// window has its extra channel after the centre, unless `extra_first`.
Value local_response_norm(Builder& b, Value x, int64_t size, float alpha, float beta, float bias,
                          bool extra_first);

}  // namespace pippin
