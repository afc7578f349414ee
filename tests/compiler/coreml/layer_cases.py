"""Graphs of matrix products, norms, reductions, windows, resampling and quantization."""

import numpy as np
from compiler.coreml.cases import IMAGE, calls, case, each
from support.onnx_models import floats

# Matrices and norms
each(
    "matmul",
    "float[n,m,5] a, float[5,h] b, float[5] v",
    [
        "MatMul(a, b)",
        "MatMul(a, k)",
        "MatMul(a, v)",
        "MatMul(v, b)",
        "MatMul(left, b)",
        "MatMul(a, stack)",
    ],
    k=floats(5, 7),
    left=floats(2, 5),
    stack=floats(2, 1, 5, 3),
)
each(
    "gemm",
    "float[n,5] a, float[4,5] b, float[4] c",
    [
        "Gemm<transB=1>(a, k, bias)",
        "Gemm<transB=1>(a, k, c)",
        "Gemm<transB=1, alpha=0.5>(a, b, c)",
        "Gemm<transB=1>(a, k)",
    ],
    k=floats(4, 5),
    bias=floats(4),
)
each("softmax", "float[n,m,5] x", ["Softmax(x)", "Softmax<axis=1>(x)", "LogSoftmax<axis=0>(x)"])
each(
    "layer norm",
    "float[n,m,8] x, float[8] s",
    [
        "LayerNormalization(x, scale, bias)",
        "LayerNormalization(x, scale)",
        "LayerNormalization(x, s, bias)",
    ],
    scale=floats(8),
    bias=floats(8, seed=1),
)
each(
    "channel norms",
    IMAGE,
    [
        "InstanceNormalization(x, a, b)",
        "GroupNormalization<num_groups=2>(x, a, b)",
        "BatchNormalization(x, a, b, b, v)",
        "LRN<size=3>(x)",
    ],
    a=floats(4),
    b=floats(4, seed=1),
    v=[0.5, 1.0, 2.0, 4.0],
)
QKV = "float[n,2,h,8] q, float[n,2,w,8] k, float[n,2,w,4] v"
each(
    "attention",
    f"{QKV}, float[h,w] bias, bool[h,w] keep",
    [
        "Attention(q, k, v)",
        "Attention<scale=0.1>(q, k, v, bias)",
        "Attention<is_causal=1>(q, k, v)",
        "Attention<is_causal=1>(q, k, v, bias)",
    ],
    opset=23,
)

# Reductions
each(
    "reduce",
    "float[n,m,5] x",
    [
        *calls(
            "ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceL2 ReduceLogSumExp",
            "x, axes",
        ),
        "ReduceSum<keepdims=0>(x)",
        "ReduceMean<keepdims=0>(x, axes)",
    ],
    axes=[0, 2],
)
each(
    "reduce integers",
    "int32[n,m] x, bool[n,m] b",
    [
        *calls("ReduceSum ReduceMean ReduceProd ReduceMin", "x, axes"),
        *calls("ReduceMin ReduceMax", "b, axes"),
    ],
    axes=[1],
)
each(
    "arg reduce",
    "float[n,m,5] x, int32[m] i",
    [
        "ArgMax<axis=1>(x)",
        "ArgMin<axis=2, keepdims=0>(x)",
        "ArgMax<keepdims=0>(i)",
        "ArgMax<select_last_index=1>(i)",
    ],
)
each(
    "cumsum",
    "float[n,m] x, int64[m] i",
    ["CumSum(x, one)", "CumSum<exclusive=1, reverse=1>(x, zero)", "CumSum(i, zero)"],
    zero=0,
    one=1,
)
case(
    "top k",
    "float[n,h] x",
    "a, b = TopK(x, k) c, d = TopK<axis=0, largest=0>(x, k)",
    "a, b, c, d",
    k=[2],
)
case("top k of a size", "float[2,9] x, float[n] z", "k = Shape(z) a, b = TopK(x, k)", "a, b")

# Windows
CONVS = [
    "<pads=[1,1,1,1]>",
    "<strides=[2,2], pads=[0,1,2,1]>",
    "<dilations=[2,1]>",
    '<auto_pad="SAME_LOWER", strides=[2,3]>',
]
each(
    "conv",
    IMAGE,
    [f"Conv{a}(x, k, b)" for a in CONVS] + ["Conv<group=4>(x, d)"],
    k=floats(6, 4, 3, 2),
    b=floats(6),
    d=floats(4, 1, 3, 3),
)
each(
    "conv by a computed weight",
    f"{IMAGE}, float[6,2,3,2] k, float[6] b",
    [f"Conv<group=2, {a[1:]}(x, k, b)" for a in CONVS],
)
each(
    "conv in 1 and 3 dimensions",
    "float[n,2,h] x, float[1,2,m,h,w] v",
    ["Conv<strides=[2]>(x, k)", "Conv<pads=[1,0,1,1,0,1]>(v, c)"],
    k=floats(3, 2, 3),
    c=floats(3, 2, 3, 2, 3),
)
DECONVS = [
    "strides=[2,2]",
    "strides=[2,3], pads=[1,1,1,1]",
    "strides=[2,2], pads=[0,1,1,0], output_padding=[1,1]",
    "dilations=[2,1]",
]
each(
    "conv transpose",
    IMAGE,
    [f"ConvTranspose<group=2, {a}>(x, k, b)" for a in DECONVS],
    k=floats(4, 3, 3, 2),
    b=floats(6),
)
each(
    "conv transpose by a computed weight",
    f"{IMAGE}, float[4,3,3,2] k",
    [f"ConvTranspose<group=2, {a}>(x, k, b)" for a in DECONVS],
    b=floats(6),
)
POOLS = [
    "strides=[2,2]",
    "pads=[1,1,1,0]",
    "strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
    "strides=[3,4], ceil_mode=1",
    "dilations=[2,2], pads=[1,1,1,1]",
]
for name, op in [
    ("max pool", "MaxPool<"),
    ("average pool", "AveragePool<"),
    ("average pool with its padding", "AveragePool<count_include_pad=1, "),
]:
    each(
        name,
        IMAGE,
        [f"{op}kernel_shape=[3,2], {a}>(x)" for a in POOLS]
        + [f"{op}kernel_shape=[4,3], {POOLS[2]}>(x)"],
    )
# From opset 19, ONNX Runtime miscounts the padding of an average if it differs between the axes.
SAME = 'kernel_shape=[3,2], auto_pad="SAME_UPPER", strides=[2,2]>(x)'
each(
    "pools with same padding",
    IMAGE,
    [f"MaxPool<{SAME}", f"AveragePool<{SAME}", f"AveragePool<count_include_pad=1, {SAME}"],
    opset=18,
)
each(
    "other pools",
    f"{IMAGE}, float[n,2,h] r, float[1,2,m,h,w] v",
    [
        "GlobalAveragePool(x)",
        "GlobalMaxPool(x)",
        "MaxPool<kernel_shape=[2]>(r)",
        "AveragePool<kernel_shape=[2,2,2]>(v)",
    ],
)

# Resampling
for coordinates in [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
]:
    for mode in ['"nearest"', '"nearest", nearest_mode="floor"', '"linear"', '"cubic"']:
        resize = f'Resize<coordinate_transformation_mode="{coordinates}", mode={mode}>'
        each(
            f"resize {coordinates} {mode}",
            "float[2,3,h,w] x",
            [f"{resize}(x, , double)", f"{resize}(x, , odd)", f"{resize}(x, , , sizes)"],
            double=[1.0, 1, 2, 2],
            odd=[1.0, 1, 1.25, 0.75],
            sizes=[2, 3, 10, 4],
        )
each(
    "resize other ranks",
    "float[2,3,h] r, float[1,2,3,h,w] v",
    ['Resize<mode="linear">(r, , row)', "Resize(v, , volume)"],
    row=[1.0, 1, 3],
    volume=[1.0, 1, 2, 2, 2],
)
case(
    "resize with antialiasing",
    "float[1,2,12,9] x",
    'y = Resize<mode="linear", antialias=1>(x, , , sizes)',
    sizes=[1, 2, 5, 4],
)
for mode in ["linear", "nearest"]:
    each(
        f"grid sample {mode}",
        f"{IMAGE}, float[n,5,m,2] grid",
        [
            f'GridSample<mode="{mode}", padding_mode="{outside}", align_corners={align}>(x, grid)'
            for outside in ["zeros", "border", "reflection"]
            for align in [0, 1]
        ],
    )

# Quantization
each(
    "quantize",
    "float[n,4] x",
    ["QuantizeLinear(x, scale, zero)", "QuantizeLinear(x, scales, zeros)"],
    scale=1 / 64,
    zero=np.uint8(128),
    scales=[1 / 8, 1 / 16, 1 / 32, 1 / 64],
    zeros=np.int8([0, -3, 5, 9]),
)
each(
    "dequantize",
    "int8[n,4] q, int16[n] s, float[4] given",
    [
        "DequantizeLinear(q, scale)",
        "DequantizeLinear(q, scales, zeros)",
        "DequantizeLinear(s, scale)",
        "DequantizeLinear(q, given, zeros)",
    ],
    scale=1 / 64,
    scales=[0.1, 0.2, 0.3, 0.4],
    zeros=np.int8([0, -3, 5, 9]),
)
BYTES = (floats(8, 4) * 30).astype(np.int8)
each(
    "quantized weights",
    "float[n,8] x",
    ["MatMul(x, a)", "MatMul(x, b)", "MatMul(x, c)"],
    "a = DequantizeLinear(q, scale) b = DequantizeLinear(q, scales, zeros) "
    "c = DequantizeLinear<axis=0, block_size=4>(q, blocks)",
    q=BYTES,
    scale=0.02,
    scales=[0.1, 0.2, 0.3, 0.4],
    zeros=np.int8([0, -3, 5, 9]),
    blocks=np.abs(floats(2, 4)),
)
