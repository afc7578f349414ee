"""Element-wise ops and reductions."""

from dataclasses import replace

import numpy as np

from random_graphs.draft import (
    ANY,
    BOOL,
    F16,
    F32,
    I32,
    I64,
    NUMBERS,
    U8,
    count,
    need,
    onnx_type,
    with_size,
)
from random_graphs.drawing import RANKED, any_axis, at_least_one, draw, number, rounded, some_axes


@draw(3)
def smooth_unary(g):
    x = g.pick([F32])
    ops = ["Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "Atan", "Elu", "Selu", "Celu", "Asinh"]
    ops += ["LeakyRelu", "HardSigmoid", "Sin", "Cos", "Exp", "Cosh", "Sqrt", "Log", "Reciprocal"]
    op = g.choice(ops + ["HardSwish"] * (g.opset >= 14) + ["Mish", "Gelu"] * (g.opset >= 20))
    if op in ("Sqrt", "Log", "Reciprocal"):
        x = at_least_one(g, x)
    grows = op in ("Exp", "Cosh")
    need(x.bound <= 5 or not grows)
    attributes = {}
    if op in ("Elu", "LeakyRelu", "HardSigmoid", "Celu") and g.chance(0.5):
        attributes["alpha"] = g.choice([0.125, 0.3, 1.5])
    if op == "Gelu":
        attributes["approximate"] = g.choice(["none", "tanh"])
    return g.add(op, [x], rounded(np.exp(x.bound) if grows else 2 * x.bound + 1), **attributes)


@draw(2)
def sharp_unary(g):
    op = g.choice(["Abs", "Neg", "Relu", "Sign", "Floor", "Ceil", "Round"])
    dtypes = NUMBERS if op in ("Abs", "Neg", "Sign") else [F32]
    x = g.pick(dtypes, exact=op not in ("Abs", "Neg", "Relu"))
    return g.add(op, [x], {"bound": x.bound + 1})


@draw()
def clip(g):
    x = g.pick([F32, I64])
    low, high = (number(g, limit, x.dtype) if g.chance(0.7) else None for limit in (-1, 1))
    return g.add("Clip", [x, low, high])


@draw(4)
def arithmetic(g):
    x = g.pick(NUMBERS)
    y = g.partner(x)
    op = g.choice(["Add", "Sub", "Mul", "Min", "Max"])
    result = {
        "shape": x.shape,
        "bound": x.bound * y.bound + 1 if op == "Mul" else x.bound + y.bound,
        "exact": x.exact and y.exact and (op != "Mul" or x.dtype != F32),
    }
    return g.add(op, g.random.sample([x, y], 2), result)


@draw(2)
def division(g):
    x = g.pick(NUMBERS)
    divisor = at_least_one(g, g.partner(x))
    if g.chance(0.5):
        divisor = g.add("Neg", [divisor])
    if x.dtype != F32 and g.chance(0.5):
        return g.add("Mod", [x, divisor], {"bound": divisor.bound}, fmod=g.choice([0, 1]))
    return g.add("Div", [x, divisor], {"exact": x.dtype != F32})


@draw()
def power_or_prelu(g):
    x = g.pick([F32])
    if g.chance(0.5):
        slope = g.partner(x)
        return g.add("PRelu", [x, slope], rounded(x.bound * (slope.bound + 1)))
    exponent = g.choice([1, 2, 3, 0.5, -1.5])
    base = x if isinstance(exponent, int) else at_least_one(g, x)
    return g.add("Pow", [base, number(g, exponent)], rounded(max(base.bound**exponent, 1)))


@draw(2)
def compare(g):
    x = g.pick(NUMBERS, exact=True)
    op = g.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
    return g.add(op, [x, g.partner(x, exact=True)], {"dtype": BOOL, "bound": 1})


@draw()
def logic(g):
    x = g.pick([BOOL])
    op = g.choice(["And", "Or", "Xor", "Not"])
    return g.add(op, [x] if op == "Not" else [x, g.partner(x)])


@draw(2)
def where(g):
    x = g.pick(NUMBERS)
    y = g.partner(x)
    result = {"dtype": x.dtype, "shape": x.shape, "bound": max(x.bound, y.bound)}
    operands = [g.partner(x, BOOL), *g.random.sample([x, y], 2)]
    return g.add("Where", operands, result | {"exact": x.exact and y.exact})


@draw(2)
def cast(g):
    x = g.pick(exact=True)
    to = g.choice(ANY)
    need(x.bound < 128 or to not in (U8, F16))
    # ONNX Runtime drops the first of two casts that end in bool, and with it the truncation.
    need(to != BOOL or not any(n.op_type == "Cast" and x.name in n.output for n in g.nodes))
    if to == U8 and x.dtype.kind in "fi":
        need(x.dtype != F16)
        x = g.add("Abs", [x])
    return g.add("Cast", [x], {"dtype": to}, to=onnx_type(to))


@draw()
def fake_quantize(g):
    x = g.pick([F32], exact=True)
    dtype = g.choice([U8, np.dtype("i1")])
    scale, zero = number(g, g.choice([0.25, 1 / 64])), number(g, g.choice([0, 100]), dtype)
    quantized = g.add("QuantizeLinear", [x, scale, zero], {"dtype": dtype})
    return g.add("DequantizeLinear", [quantized, scale, zero], {"dtype": F32, "bound": x.bound + 1})


@draw(4)
def reduce(g):
    kind = g.choice(
        ["Sum", "Sum", "Max", "Min", "Mean", "L1", "L2", "LogSumExp", "SumSquare", "Prod"]
    )
    x = g.pick(NUMBERS if kind in ("Sum", "Max", "Min") else [F32], RANKED)
    axes, keep = some_axes(g, range(x.rank)), g.chance(0.5)
    terms = count([x.shape[axis] for axis in axes])
    need(kind != "Prod" or terms <= 6)
    bounds = {
        "Max": x.bound,
        "Min": x.bound,
        "Mean": x.bound,
        "Prod": (x.bound + 1) ** min(terms, 6),
    }
    result = {
        "shape": [1 if a in axes else s for a, s in enumerate(x.shape) if keep or a not in axes],
        "bound": bounds.get(kind, terms * x.bound ** (1 + (kind == "SumSquare"))),
        "exact": x.exact and kind in ("Sum", "Max", "Min"),
    }
    axes = [g.spelt(axis, x.rank) for axis in axes]
    if g.opset >= 18 or kind == "Sum":
        return g.add(f"Reduce{kind}", [x, g.constant(axes)], result, keepdims=keep)
    return g.add(f"Reduce{kind}", [x], result, keepdims=keep, axes=axes)


@draw(2)
def arg_extreme(g):
    x = g.pick([F32, I32], RANKED, exact=True)
    axis, keep = any_axis(g, x), g.chance(0.5)
    shape = with_size(x.shape, axis, 1) if keep else x.shape[:axis] + x.shape[axis + 1 :]
    result = {"dtype": I64, "shape": shape, "bound": count([x.shape[axis]])}
    attributes = {
        "axis": g.spelt(axis, x.rank),
        "keepdims": keep,
        "select_last_index": g.chance(0.2),
    }
    return g.add(g.choice(["ArgMax", "ArgMin"]), [x], result, **attributes)


@draw()
def top_k(g):
    x = g.pick(NUMBERS, RANKED, exact=True)
    axis = g.choice(x.static_axes)
    k = g.random.randint(1, x.shape[axis])
    shape = with_size(x.shape, axis, k)
    order = replace(x, name=g.name("t"), dtype=I64, shape=shape, bound=x.shape[axis])
    attributes = {"axis": g.spelt(axis, x.rank), "largest": g.chance(0.5)}
    return g.add("TopK", [x, g.constant([k])], {"shape": shape}, [order], **attributes)


@draw()
def cumulative_sum(g):
    x = g.pick(NUMBERS, RANKED)
    axis = any_axis(g, x)
    result = {"bound": x.bound * count([x.shape[axis]])}
    attributes = {"exclusive": g.chance(0.5), "reverse": g.chance(0.5)}
    return g.add("CumSum", [x, g.constant(g.spelt(axis, x.rank))], result, **attributes)


@draw(2)
def softmax(g):
    x = g.pick([F32], RANKED)
    op, axis = g.choice(["Softmax", "LogSoftmax"]), g.spelt(any_axis(g, x), x.rank)
    return g.add(op, [x], rounded(1 if op == "Softmax" else 2 * x.bound + 9), axis=axis)
