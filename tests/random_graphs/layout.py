"""Ops that move and index elements."""

from dataclasses import replace

import numpy as np

from random_graphs.draft import (
    BOOL,
    F32,
    I32,
    I64,
    NUMBERS,
    count,
    need,
    onnx_type,
    with_size,
)
from random_graphs.drawing import RANKED, any_axis, draw, number, some_axes

INT64_MAX = 2**63 - 1


@draw(3)
def transpose(g):
    x = g.pick(ranks=range(2, 7))
    perm = g.random.sample(range(x.rank), x.rank)
    return g.add("Transpose", [x], {"shape": [x.shape[axis] for axis in perm]}, perm=perm)


@draw(3)
def reshape(g):
    x = g.pick()
    rest, shape = count([x.shape[axis] for axis in x.static_axes]), []
    while len(shape) < 5 and g.chance(0.7):
        shape.append(g.choice([size for size in range(1, 7) if rest % size == 0]))
        rest //= shape[-1]
    is_static = len(x.static_axes) == x.rank
    if rest > 1 or not is_static:
        shape.append(rest if is_static and g.chance(0.5) else -1)
    g.random.shuffle(shape)
    inferred = rest if is_static else g.name("d")
    y = g.add(
        "Reshape", [x, g.constant(shape)], {"shape": [s if s > 0 else inferred for s in shape]}
    )
    if is_static and g.chance(0.7):
        return y
    # An unnamed size could be large, so a dynamic tensor goes back to the shape that it had.
    y = g.add("Neg", [y]) if y.dtype in NUMBERS else y
    return g.add("Reshape", [y, g.add("Shape", [x])], {"shape": x.shape})


@draw(2)
def squeeze_or_unsqueeze(g):
    x = g.pick()
    if g.chance(0.5):
        axes = some_axes(g, [axis for axis in range(x.rank) if x.shape[axis] == 1])
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        spelt = g.constant([g.spelt(axis, x.rank) for axis in axes])
        return g.add("Squeeze", [x, spelt], {"shape": shape})
    need(x.rank < 6)
    axis = g.random.randint(0, x.rank)
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return g.add("Unsqueeze", [x, g.constant([g.spelt(axis, x.rank + 1)])], {"shape": shape})


@draw(3)
def slice_(g):
    x = g.pick(ranks=RANKED)
    shape, rows = list(x.shape), []
    for axis in some_axes(g, range(x.rank)):
        size, step = x.shape[axis], g.choice([1, 1, 1, 2, 3, -1, -2])
        beyond = g.choice([INT64_MAX, 2**31 - 2, 99]) if step > 0 else g.choice([-INT64_MAX, -99])
        if isinstance(size, int):
            start = g.random.randint(-size, size + 1)
            end = beyond if g.chance(0.5) else g.random.randint(-size - 1, size + 1)
            shape[axis] = len(range(size)[start:end:step])
            need(shape[axis])
        else:
            start, end = g.choice([0, -1, -2] if step > 0 else [-1, 0, 99]), beyond
            shape[axis] = g.name("d")
        rows.append((start, end, g.spelt(axis, x.rank), step))
    return g.add("Slice", [x, *map(g.constant, zip(*rows))], {"shape": shape})


@draw(2)
def concat(g):
    x = g.pick(ranks=RANKED)
    axis = any_axis(g, x)
    outline = with_size(x.shape, axis, None)
    fitting = [
        y
        for y in g.tensors
        if (y.dtype, y.rank) == (x.dtype, x.rank) and with_size(y.shape, axis, None) == outline
    ]
    parts = [x, *g.random.choices(fitting, k=g.random.randint(0, 2))]
    if g.chance(0.3):  # An empty part: exporters leave these behind.
        bounds = [g.constant([value]) for value in (1, 1, axis)]
        parts.append(g.add("Slice", [x, *bounds], {"shape": with_size(x.shape, axis, 0)}))
    g.random.shuffle(parts)
    sizes = [y.shape[axis] for y in parts]
    size = sum(sizes) if all(isinstance(size, int) for size in sizes) else g.name("d")
    result = {"shape": with_size(x.shape, axis, size), "exact": all(y.exact for y in parts)}
    result["bound"] = max(y.bound for y in parts)
    return g.add("Concat", parts, result, axis=g.spelt(axis, x.rank))


@draw()
def split(g):
    x = g.pick(ranks=RANKED)
    axis = g.choice([axis for axis in x.static_axes if x.shape[axis] > 1])
    first = g.random.randrange(1, x.shape[axis])
    sizes = [first, x.shape[axis] - first]
    head, tail = (with_size(x.shape, axis, size) for size in sizes)
    rest = replace(x, name=g.name("t"), shape=tail)
    return g.add(
        "Split", [x, g.constant(sizes)], {"shape": head}, [rest], axis=g.spelt(axis, x.rank)
    )


@draw()
def expand_or_tile(g):
    x = g.pick([F32, I32, I64, BOOL], ranks=range(6))
    if x.rank and g.chance(0.5):
        repeats = [g.choice([1, 1, 2, 3]) for _ in x.shape]
        shape = [
            s * r if isinstance(s, int) or r == 1 else g.name("d") for s, r in zip(x.shape, repeats)
        ]
        return g.add("Tile", [x, g.constant(repeats)], {"shape": shape})
    lead = [g.size()] * g.chance(0.5)
    target = [g.size() if size == 1 else 1 for size in x.shape]
    shape = [new if size == 1 else size for size, new in zip(x.shape, target)]
    return g.add("Expand", [x, g.constant(lead + target)], {"shape": lead + shape})


@draw(2)
def pad(g):
    x = g.pick(NUMBERS, RANKED)
    mode = g.choice(["constant", "constant", "reflect", "edge"])
    shape, pads = list(x.shape), [0] * (2 * x.rank)
    for axis in some_axes(g, x.static_axes if mode == "reflect" else range(x.rank))[:2]:
        size = x.shape[axis]
        most = min(2, size - 1) if mode == "reflect" else 2
        pads[axis], pads[x.rank + axis] = amounts = [g.random.randint(0, most) for _ in range(2)]
        shape[axis] = size + sum(amounts) if isinstance(size, int) else g.name("d")
    value = number(g, g.choice([0, 1]), x.dtype) if mode == "constant" else None
    return g.add(
        "Pad", [x, g.constant(pads), value], {"shape": shape, "bound": x.bound + 1}, mode=mode
    )


@draw()
def shuffle_pixels(g):
    x = g.pick([F32], [4])
    need({1, 2, 3} <= set(x.static_axes))
    n, c, h, w = x.shape
    if c % 4 == 0:
        shape, mode = (n, c // 4, h * 2, w * 2), g.choice(["DCR", "CRD"])
        return g.add("DepthToSpace", [x], {"shape": shape}, blocksize=2, mode=mode)
    need(h % 2 == w % 2 == 0)
    return g.add("SpaceToDepth", [x], {"shape": (n, c * 4, h // 2, w // 2)}, blocksize=2)


@draw()
def triangle(g):
    need(g.opset >= 14)
    x = g.pick([F32, I64], range(2, 6))
    return g.add("Trilu", [x, g.constant(g.random.randint(-2, 2))], upper=g.choice([0, 1]))


@draw()
def size_as_data(g):
    x = g.pick(NUMBERS, RANKED)
    sizes = g.add("Shape", [x], {"dtype": I64, "shape": [x.rank]})
    size = g.add("Gather", [sizes, g.constant(-1)], {"shape": ()})
    size = g.add("Range", [g.constant(0), size, g.constant(1)]) if g.chance(0.5) else size
    size = g.add("Cast", [size], to=onnx_type(x.dtype))
    return g.add("Add", [x, size], {"bound": x.bound + count(x.shape[-1:])})


def indices(g, size, shape, dtype=I64):
    size = size if isinstance(size, int) else 1
    return g.constant(g.arrays.integers(-size, size, shape), dtype)


@draw(2)
def gather(g):
    x = g.pick(ranks=range(1, 6))
    axis = any_axis(g, x)
    if axis in x.static_axes and g.chance(0.4):
        index = g.pick([I32, I64], range(3))
        limits = [number(g, limit, I64) for limit in (-x.shape[axis], x.shape[axis] - 1)]
        index = g.add("Clip", [g.add("Cast", [index], to=onnx_type(I64)), *limits])
    else:
        shape = [g.size() for _ in range(g.random.randint(0, 2))]
        index = indices(g, x.shape[axis], shape, g.choice([I32, I64]))
    shape = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    return g.add("Gather", [x, index], {"shape": shape}, axis=g.spelt(axis, x.rank))


@draw()
def gather_or_scatter_elements(g):
    x = g.pick(NUMBERS, range(1, 6))
    axis = any_axis(g, x)
    shape = [size if isinstance(size, int) and g.chance(0.8) else 1 for size in x.shape]
    spelt = g.spelt(axis, x.rank)
    if g.chance(0.5):
        shape[axis] = g.size()
        index = indices(g, x.shape[axis], shape)
        return g.add("GatherElements", [x, index], {"shape": shape}, axis=spelt)
    shape[axis] = 1  # So that no two updates meet.
    operands = [x, indices(g, x.shape[axis], shape), g.weight(shape, x.dtype)]
    reduction = {"reduction": g.choice(["none", "add", "max"])} if g.opset >= 18 else {}
    return g.add("ScatterElements", operands, {"bound": x.bound + 2}, axis=spelt, **reduction)


@draw()
def gather_or_scatter_nd(g):
    x = g.pick(NUMBERS, range(1, 6))
    depth = g.random.randint(1, x.rank)
    gathers = g.chance(0.5)
    sizes = [size if isinstance(size, int) else 1 for size in x.shape[:depth]]
    points = g.size() if gathers else 1
    index = g.constant(np.stack([g.arrays.integers(-s, s, points) for s in sizes], -1))
    shape = (points, *x.shape[depth:])
    if gathers:
        return g.add("GatherND", [x, index], {"shape": shape})
    need(all(isinstance(size, int) for size in shape))
    return g.add("ScatterND", [x, index, g.weight(shape, x.dtype)], {"bound": x.bound + 2})
