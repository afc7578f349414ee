"""Norms, products, windows and resampling."""

from dataclasses import replace

import numpy as np

from random_graphs.draft import (
    F32,
    I32,
    count,
    need,
)
from random_graphs.drawing import RANKED, any_axis, draw, number, rounded


@draw(2)
def normalize(g):
    x = g.pick([F32], range(2, 6))
    need(x.bound <= 10)  # With this epsilon, rounding in a flat row is not magnified.
    op = g.choice(["Batch", "Instance", "Layer"])
    attributes = {"epsilon": 0.1}
    if op == "Layer":
        need(g.opset >= 17)
        axis = any_axis(g, x)
        shape, attributes["axis"] = x.shape[axis:], g.spelt(axis, x.rank)
    else:
        need(op == "Batch" or x.rank > 2)
        shape = x.shape[1:2]
    need(all(isinstance(size, int) for size in shape))
    operands = [x, g.weight(shape), g.weight(shape)]
    if op == "Batch":
        operands += [g.weight(shape), g.constant(np.abs(g.values(F32, shape)) + 1, F32)]
    return g.add(f"{op}Normalization", operands, rounded(4 * x.bound + 6), **attributes)


@draw(3)
def matmul(g):
    x = g.pick([F32, F32, I32], RANKED)
    inner, columns = x.shape[-1], g.size()
    if x.rank > 1 and g.chance(0.3):
        perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        y = g.add("Transpose", [x], perm=perm)
        shape = (*x.shape[:-1], x.shape[-2])
    else:
        need(isinstance(inner, int))
        batch = [s if isinstance(s, int) and g.chance(0.5) else 1 for s in x.shape[:-2]]
        sizes = g.choice([[inner], [inner, columns], [*batch, inner, columns]])
        y = g.weight(sizes, x.dtype)
        shape = x.shape[:-1] + (columns,) * (y.rank > 1)
    result = {"shape": shape, "bound": x.bound * y.bound * count([inner]), "exact": x.dtype != F32}
    return g.add("MatMul", [x, y], result)


@draw()
def gemm(g):
    x = g.pick([F32], [2])
    flip_a, flip_b, columns = g.chance(0.3), g.chance(0.5), g.size()
    rows, inner = x.shape[::-1] if flip_a else x.shape
    need(isinstance(inner, int))
    weight = g.weight((columns, inner) if flip_b else (inner, columns))
    bias = g.partner(replace(x, shape=(rows, columns)))
    result = {"shape": (rows, columns)} | rounded(2 * x.bound * inner + 2 * bias.bound)
    scales = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, -2.0])}
    return g.add("Gemm", [x, weight, bias], result, transA=flip_a, transB=flip_b, **scales)


@draw()
def attention(g):
    x = g.pick([F32], range(2, 6))
    need(x.bound <= 4)
    square = {"shape": (*x.shape[:-1], x.shape[-2])} | rounded(x.bound**2 * count(x.shape[-1:]))
    keys = g.add("Transpose", [x], perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.add("Div", [g.add("MatMul", [x, keys], square), number(g, 4)])
    if g.chance(0.5):
        scores = g.add("Add", [scores, g.partner(scores)])
    weights = g.add("Softmax", [scores], axis=-1)
    return g.add("MatMul", [weights, x], {"shape": x.shape} | rounded(x.bound))


def window(g, x, dilates):
    """Attributes of a sliding window that fits `x`, and its count of positions on each axis."""
    rows, positions = [], []
    for size in x.shape[2:]:
        kernel, stride = g.random.randint(1, 3), g.random.randint(1, 2)
        dilation = g.choice([1, 1, 2]) if dilates else 1
        before, after = g.random.randrange(kernel), g.random.randrange(kernel)
        is_static = isinstance(size, int)
        slack = (size if is_static else 1) + before + after - (kernel - 1) * dilation - 1
        need(slack >= 0)
        positions.append(slack // stride + 1 if is_static else g.name("d"))
        rows.append((kernel, stride, dilation, before, after))
    kernel, strides, dilations, before, after = zip(*rows)
    attributes = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
    return attributes | ({"dilations": dilations} if dilates else {}), positions


@draw(5)
def conv(g):
    x = g.pick([F32], [3, 4, 4, 5])
    need(1 in x.static_axes)
    groups = g.choice([n for n in (1, 1, 2, x.shape[1]) if x.shape[1] % n == 0])
    group_in, group_out = x.shape[1] // groups, g.random.randint(1, 3)
    attributes, sizes = window(g, x, dilates=True)
    kernel, op = attributes["kernel_shape"], g.choice(["Conv", "Conv", "ConvTranspose"])
    channels = (groups * group_out, group_in) if op == "Conv" else (x.shape[1], group_out)
    if op == "ConvTranspose":
        attributes["output_padding"] = [g.random.randrange(s) for s in attributes["strides"]]
        for axis, size in enumerate(x.shape[2:]):
            stride, dilation, extra = (
                attributes[name][axis] for name in ("strides", "dilations", "output_padding")
            )
            least = (kernel[axis] - 1) * dilation + 1 + extra
            least -= sum(attributes["pads"][axis :: len(kernel)])
            full = least + (size - 1) * stride if isinstance(size, int) else least
            need(full > 0)
            sizes[axis] = full if isinstance(size, int) else sizes[axis]
    weight = g.constant(g.values(F32, channels + kernel) / 8, F32)
    bias = g.weight([groups * group_out]) if g.chance(0.7) else None
    result = {"shape": (x.shape[0], groups * group_out, *sizes)}
    result |= rounded(x.bound * group_in * count(kernel) / 4 + 2)
    return g.add(op, [x, weight, bias], result, group=groups, **attributes)


@draw(3)
def pool(g):
    x = g.pick([F32], [3, 4, 4, 5])
    op = g.choice(["MaxPool", "AveragePool"])
    exact = x.exact and op == "MaxPool"
    if g.chance(0.25):
        return g.add(
            f"Global{op}", [x], {"shape": x.shape[:2] + (1,) * (x.rank - 2), "exact": exact}
        )
    attributes, sizes = window(g, x, dilates=False)
    if op == "AveragePool":
        # From opset 19, ONNX Runtime mixes up the pads of different axes when it counts them.
        is_even = x.rank == 3 or len(set(attributes["pads"])) == 1
        attributes["count_include_pad"] = g.chance(0.5) and (g.opset < 19 or is_even)
    # Before opset 19, ONNX Runtime also counts the overhang, where PyTorch and the standard do not.
    if g.chance(0.2) and (g.opset >= 19 or not attributes.get("count_include_pad")):
        attributes["ceil_mode"], sizes = True, [g.name("d") for _ in sizes]
    return g.add(op, [x], {"shape": (*x.shape[:2], *sizes), "exact": exact}, **attributes)


@draw(2)
def resize(g):
    x = g.pick([F32], [4])
    mode = g.choice(["nearest", "linear", "linear", "cubic"])
    coordinates = g.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = g.choice(["floor", "ceil", "round_prefer_floor"])
    if len(x.static_axes) == 4 and g.chance(0.5):
        sizes = [g.random.randint(1, 9) for _ in range(2)]
        operands = [x, None, None, g.constant([*x.shape[:2], *sizes])]
    else:
        scales = [g.choice([1, 2, 2, 3]) for _ in range(2)]
        sizes = [s * k if isinstance(s, int) else g.name("d") for s, k in zip(x.shape[2:], scales)]
        operands = [x, None, g.constant([1, 1, *scales], F32)]
    result = {"shape": (*x.shape[:2], *sizes)} | rounded(2 * x.bound)
    return g.add("Resize", operands, result, **attributes)


@draw()
def grid_sample(g):
    need(g.opset >= 20)
    x = g.pick([F32], [4])
    need(0 in x.static_axes and 1 not in x.shape[2:])
    sizes = g.size(), g.size()
    grid = g.constant(g.arrays.uniform(-1.5, 1.5, (x.shape[0], *sizes, 2)), F32)
    attributes = {"padding_mode": g.choice(["zeros", "border"]), "align_corners": g.chance(0.5)}
    result = {"shape": x.shape[:2] + sizes} | rounded(x.bound)
    return g.add(
        "GridSample", [x, grid], result, mode=g.choice(["linear", "nearest"]), **attributes
    )
