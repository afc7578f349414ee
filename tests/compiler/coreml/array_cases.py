"""Graphs of element-wise, layout and indexing ops."""

import numpy as np
from compiler.coreml.cases import IMAGE, calls, case, each
from support.onnx_models import floats

ALL = 2**63 - 1
RANK_6 = "float[2,3,2,3,2,3] x"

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
