"""Every lowering, at fixed and at flexible sizes, for each target and precision."""

import numpy as np
import pytest
from support.lowering import SIZES, TARGETS
from support.onnx_models import floats

CASES = {}
ALL = 2**63 - 1
IMAGE = "float[n,4,h,w] x"
RANK_6 = "float[2,3,2,3,2,3] x"


def case(name, inputs, body, outputs="y", **constants):
    assert name not in CASES
    CASES[name] = (f"({inputs}) => ({outputs}) {{ {body} }}", constants)


def each(name, inputs, calls, prelude="", **constants):
    """One graph with an output for each call."""
    body = " ".join(f"y{i} = {call}" for i, call in enumerate(calls))
    case(
        name,
        inputs,
        f"{prelude} {body}",
        ", ".join(f"y{i}" for i in range(len(calls))),
        **constants,
    )


def calls(ops, operands):
    return [f"{op}({operands})" for op in ops.split()]


# Element-wise
each(
    "unary",
    "float[n,5] x",
    calls("Abs Neg Sign Relu Floor Ceil Round Exp Erf Sin Cos Atan Sinh Cosh Tanh Asinh", "x"),
)
each(
    "activations",
    "float[n,5] x",
    calls("Sigmoid Softplus Softsign Mish HardSwish HardSigmoid Elu Selu LeakyRelu Gelu", "x")
    + ['Gelu<approximate="tanh">(x)'],
)
each(
    "unary on (0, 1)",
    "float[n,5] x",
    calls("Sqrt Log Reciprocal Tan Asin Acos Atanh", "s"),
    "s = Sigmoid(x)",
)
each("acosh", "float[n,5] x", ["Acosh(b)"], "a = Exp(x) b = Add(a, c)", c=1.1)
each(
    "float tests", "float[n,5] x", ["IsNaN(l)", "IsInf(d)"], "l = Log(x) r = Relu(x) d = Div(x, r)"
)
each(
    "clip",
    "float[n,5] x",
    ["Clip(x, a, b)", "Clip(x, a)", "Clip(x, , b)", "Clip(x, z, six)"],
    a=-0.5,
    b=0.25,
    z=0.0,
    six=6.0,
)
each(
    "binary",
    "float[n,1,5] a, float[m,1] b",
    calls("Add Sub Mul Min Max PRelu", "s, b"),
    "s = Add(a, b)",
)
each(
    "division", "float[n,5] a", ["Div(a, c)", "Mod<fmod=1>(a, c)"], c=[0.5, -0.75, 2.0, -1.0, 0.25]
)
each(
    "powers",
    "float[n,5] x",
    ["Pow(x, two)", "Pow(x, three)", "Pow(s, half)", "Pow(s, x)", "Pow(three, x)"],
    "s = Sigmoid(x)",
    two=2.0,
    three=3.0,
    half=0.5,
)
each(
    "comparisons",
    "float[n,5] a, float[5] b",
    calls("Equal Less LessOrEqual Greater GreaterOrEqual", "a, b"),
)
each("logic", "bool[n,5] a, bool[5] b", [*calls("And Or Xor Equal", "a, b"), "Not(a)"])
each(
    "select",
    "bool[n,5] c, float[5] a, int64[n,1] i",
    ["Where(c, a, z)", "Where(c, one, z)", "Where(c, i, k)"],
    z=0.0,
    one=1.0,
    k=7,
)
each(
    "integers",
    "int32[n,5] a, int32[5] b",
    [
        *calls("Add Sub Mul Min Max Less", "a, b"),
        *calls("Abs Neg Sign Relu BitwiseNot", "a"),
        "Pow(a, three)",
    ],
    three=3,
)
for dtype in ["int8", "uint8", "int16", "uint16"]:
    each(
        f"{dtype} wraps",
        f"{dtype}[n,5] a, {dtype}[5] b",
        [*calls("Add Sub Mul", "a, b"), "BitwiseNot(a)", "Cast<to=3>(a)", "Cast<to=1>(a)"],
    )
each(
    "shifts",
    "uint8[n,5] a",
    ['BitShift<direction="LEFT">(a, k)', 'BitShift<direction="RIGHT">(a, k)'],
    k=np.uint8(3),
)
each(
    "casts",
    "float[n,5] x, bool[4] b, int64[4] i",
    [
        "Cast<to=6>(s)",
        "Cast<to=7>(s)",
        "Cast<to=3>(s)",
        "Cast<to=9>(r)",
        "Cast<to=1>(b)",
        "Cast<to=7>(b)",
        "Cast<to=9>(i)",
        "Cast<to=10>(x)",
        "Cast<to=11>(x)",
    ],
    "s = Mul(x, c) r = Relu(x)",
    c=4.0,
)
each(
    "scalars",
    "float x, int64 i, bool b",
    [
        "Exp(x)",
        "Where(b, x, c)",
        "Add(i, i)",
        "Cast<to=1>(i)",
        "Unsqueeze(x, axis)",
        "Expand(x, shape)",
    ],
    c=2.0,
    axis=[0],
    shape=[2, 3],
)
each(
    "per-channel prelu",
    IMAGE,
    ["PRelu(x, slope)", "PRelu(x, one)"],
    slope=floats(4, 1, 1),
    one=[0.25],
)

# Layout
each(
    "reshape",
    IMAGE,
    ["Reshape(x, rows)", "Reshape(x, split)", "Flatten<axis=2>(x)", "Unsqueeze(x, axes)"],
    rows=[0, -1],
    split=[0, 2, 2, -1],
    axes=[1],
)
each("transpose", f"{IMAGE}, bool[n,m] b", ["Transpose<perm=[3,1,0,2]>(x)", "Transpose(b)"])
each(
    "expand and tile",
    "float[n,1,m] x, int32[n,1] i",
    ["Expand(x, shape)", "Tile(x, repeats)", "Expand(i, s)"],
    "s = Shape(x)",
    shape=[2, 1, 5, 1],
    repeats=[2, 3, 2],
)
each(
    "fill",
    "float[n,m] x",
    ["ConstantOfShape<value=float[1]{1.5}>(s)", "Shape(x)", "Size(x)"],
    "s = Shape(x)",
)
each(
    "range",
    "float[n,m] x",
    ["Range(one, size, two)", "Cast<to=1>(size)"],
    "size = Size(x)",
    one=1,
    two=2,
)
each(
    "concat",
    "float[n,2] a, float[n,m] b, bool[n] c",
    ["Concat<axis=1>(a, b, a)", "Concat<axis=0>(c, c)"],
)
each(
    "slice",
    IMAGE,
    [
        "Slice(x, one, all, two)",
        "Slice(x, last, none, three, back)",
        "Slice(x, one, last, three, two)",
        "Slice(x, last, all, two)",
        "Slice(x, last, none, two, leap)",
    ],
    one=[1],
    two=[2],
    three=[3],
    last=[-1],
    all=[ALL],
    none=[-ALL],
    back=[-1],
    leap=[-3],
)
case("split", "float[n,6] x", "a, b = Split<axis=1>(x, sizes)", "a, b", sizes=[2, 4])
for mode in ["constant", "reflect", "edge", "wrap"]:
    each(
        f"pad {mode}",
        f"{IMAGE}, int32[n,m] i",
        [f'Pad<mode="{mode}">({operands})' for operands in ["x, plane", "x, every", "i, both"]],
        plane=[0, 0, 1, 2, 0, 0, 2, 0],
        every=[1, 1, 1, 0, 0, 2, 1, 2],
        both=[1, 0, 2, 1],
    )
    case(
        f"pad {mode} by a size",
        "float[m,h] x, float[n] k",
        f's = Shape(k) p = Concat<axis=0>(z, s, z, s) y = Pad<mode="{mode}">(x, p)',
        z=[0],
    )
each(
    "pad with a value",
    "float[n,m] x, float v",
    ["Pad(x, pads, v)", "Pad(x, pads, c)", "Pad(x, crop)"],
    pads=[1, 0, 2, 1],
    crop=[-1, 1, 0, -1],
    c=2.5,
)
each(
    "depth and space",
    "float[n,8,4,6] x",
    [
        "DepthToSpace<blocksize=2>(x)",
        'DepthToSpace<blocksize=2, mode="CRD">(x)',
        "SpaceToDepth<blocksize=2>(x)",
    ],
)
each("triangle", "float[n,h,w] x", ["Trilu(x)", "Trilu<upper=0>(x, k)"], k=-1)

# Indexing
each(
    "one element of a flexible axis",
    "float[2,h,w] x, float[n] v",
    ["Gather<axis=1>(x, zero)", "Gather(v, zero)"],
    zero=0,
)
each(
    "gather",
    "float[n,m,5] x, int64[2,h] i, int32 k",
    [
        "Gather<axis=2>(x, i)",
        "Gather<axis=1>(x, k)",
        "Gather<axis=1>(x, last)",
        "Gather(x, some)",
        "Gather(table, i)",
    ],
    last=-1,
    some=[0, -1, 1],
    table=floats(9, 4),
)
each("gather bools", "bool[m,2] x, int64[h] i", ["Gather(x, i)"])
each(
    "gather elements",
    "float[n,m,5] x, int64[2,m,3] i",
    ["GatherElements<axis=2>(x, i)", "GatherElements(x, i)"],
)
each(
    "gather nd",
    "float[n,m,5] x, int64[n,w,2] i, int64[2,1] j",
    ["GatherND(x, i)", "GatherND<batch_dims=1>(x, i)", "GatherND(x, j)"],
)
for mode in ["add", "mul", "min", "max"]:
    each(
        f"scatter {mode}",
        "float[n,m] x, int64[n,2] i, float[n,2] u, float[n] v, int64[2,3] j, float[2,3] t",
        [
            f'ScatterElements<axis=1, reduction="{mode}">(x, i, u)',
            f'ScatterElements<reduction="{mode}">(x, j, t)',
            f'ScatterND<reduction="{mode}">(x, i, v)',
        ],
    )
each(
    "scatter",
    "float[n,m] x, float[2,m] u, float[1,2] v",
    ["ScatterND(x, rows, u)", "ScatterElements<axis=1>(x, at, v)"],
    rows=[[-1], [0]],
    at=[[2, -1]],
)
case("one hot", "int64[n] i", "y = OneHot(i, depth, values)", depth=5, values=[0.0, 2.0])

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

# Ranks above five. Each result is flattened, as a model's would be before it left.
for name, call in {
    "transpose": "Transpose<perm=[5,3,1,4,2,0]>(x)",
    "add": "Add(x, alternate)",
    "select": "Where(mask, x, alternate)",
    "exp": "Exp(x)",
    "softmax": "Softmax<axis=2>(x)",
    "reduce": "ReduceMean(x, axes)",
    "argmax": "ArgMax<axis=1>(x)",
    "cumsum": "CumSum(x, one)",
    "concat": "Concat<axis=3>(x, x)",
    "slice": "Slice(x, starts, ends, axes)",
    "pad": "Pad(x, pads)",
    "reflect": 'Pad<mode="reflect">(x, pads)',
    "gather": "Gather<axis=1>(x, indices)",
    "tile": "Tile(x, repeats)",
    "matmul": "MatMul(x, matrices)",
    "layer norm": "LayerNormalization<axis=4>(x, scale)",
}.items():
    constants = {
        "alternate": floats(3, 1, 3, 1, 3),
        "mask": floats(3, 1, 1, 2, 3) > 0,
        "axes": [1, 3, 5],
        "one": 1,
        "starts": [1, 0, 1],
        "ends": [3, 2, 2],
        "pads": [0, 1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 2],
        "indices": [[0, 2], [1, 1]],
        "repeats": [2, 1, 2, 1, 2, 2],
        "matrices": floats(3, 1, 3, 3, 4),
        "scale": floats(2, 3),
    }
    used = {key: value for key, value in constants.items() if key in call}
    case(
        f"rank 6 {name}",
        "float[n,3,2,3,6] flat",
        f"x = Reshape(flat, six) r = {call} y = Flatten(r)",
        six=[0, 3, 2, 3, 2, 3],
        **used,
    )
each("rank 6 at the edge", RANK_6, ["Relu(x)", "ReduceSum<keepdims=0>(x, axes)"], axes=[0, 4])


def check(graph, name, target, precision, flexible):
    text, constants = CASES[name]
    model = graph(text, **constants)
    sizes = {axis: f"{size}..9" for axis, size in SIZES.items()} if flexible else SIZES
    package = model.lowered(*model.shape_options(**sizes), target=target, precision=precision)
    if flexible:
        model.compare(package.path, model.inputs(n=4, m=5, h=8, w=9), precision)


@pytest.mark.parametrize("name", CASES)
def test_at_fixed_sizes_on_the_oldest_target(graph, name):
    check(graph, name, "ios15", "fp32", flexible=False)


@pytest.mark.parametrize("name", CASES)
def test_at_flexible_sizes_on_the_default_target(graph, name):
    check(graph, name, "ios17", "fp32", flexible=True)


@pytest.mark.parametrize("name", CASES)
def test_in_fp16_on_the_newest_target(graph, name):
    check(graph, name, "ios26", "fp16", flexible=False)


OTHER_TARGETS = [
    (target, precision)
    for target in TARGETS
    for precision in ["fp16", "fp32"]
    if (target, precision) not in [("ios15", "fp32"), ("ios17", "fp32"), ("ios26", "fp16")]
]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "precision"), OTHER_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_on_the_other_targets(graph, name, target, precision):
    check(graph, name, target, precision, flexible=target in ("ios16", "ios18"))
