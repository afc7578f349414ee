"""An ONNX graph under construction, which knows enough about each tensor to stay valid."""

import random
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

F32, F16, I32, I64, U8, BOOL = map(np.dtype, ("f4", "f2", "i4", "i8", "u1", "?"))
NUMBERS = (F32, I32, I64)
ANY = (F32, F16, I32, I64, U8, BOOL)

DYNAMIC_SIZES = range(3, 8)
MAX_ELEMENTS = 4000
MAX_MAGNITUDE = 500


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple  # A dynamic size is a string, and at least 1. Equal strings are equal sizes.
    bound: float = 2  # No element is larger in magnitude.
    # Whether every runtime gets the same bits. Only then may a comparison or a rounding look at it.
    exact: bool = True

    @property
    def rank(self):
        return len(self.shape)

    @property
    def static_axes(self):
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, int)]


class UnfitError(Exception):
    """The op being drawn does not suit the tensors at hand."""


def need(condition):
    if not condition:
        raise UnfitError


def count(shape):
    """The number of elements, taking a dynamic size at its usual largest."""
    return int(np.prod([DYNAMIC_SIZES[-1] if isinstance(size, str) else size for size in shape]))


def with_size(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.random.choice([13, 17, 19, 21])
        self.is_dynamic = self.chance(0.3)
        self.inputs, self.nodes, self.initializers = [], [], []
        self.tensors = []  # Those that later ops may read.
        self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        need(options)
        return self.random.choice(options)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def spelt(self, axis, rank):
        """An axis, counted from either end."""
        return axis - rank if self.chance(0.5) else axis

    def size(self):
        return self.random.choice([1, 1, 2, 2, 3, 4, 5, 6])

    def values(self, dtype, shape):
        """Small multiples of 1/8, so that sums are exact and ties are common."""
        if dtype.kind == "f":
            return np.asarray(self.arrays.integers(-16, 17, shape) / 8, dtype)
        low, high = {"i": (-2, 3), "u": (0, 3), "b": (0, 2)}[dtype.kind]
        return np.asarray(self.arrays.integers(low, high, shape), dtype)

    def constant(self, values, dtype=I64):
        array = np.asarray(values, dtype)
        self.initializers.append(numpy_helper.from_array(array, name := self.name("c")))
        return Tensor(name, dtype, array.shape, float(np.abs(array.astype("f8")).max(initial=0)))

    def weight(self, shape, dtype=F32):
        return self.constant(self.values(dtype, shape), dtype)

    def input(self, dtype, shape):
        self.inputs.append(Tensor(self.name("x"), dtype, tuple(shape)))
        self.tensors.append(self.inputs[-1])
        return self.inputs[-1]

    def pick(self, dtypes=ANY, ranks=range(7), exact=False):
        """A recent tensor that qualifies, or a new input."""
        fitting = [
            x for x in self.tensors if x.dtype in dtypes and x.rank in ranks and x.exact >= exact
        ]
        if fitting and self.chance(0.95):
            return self.choice(fitting[-3:])
        need(len(self.inputs) < 3)
        shape = [self.size() for _ in range(self.choice(ranks))]
        need(count(shape) <= MAX_ELEMENTS)
        if shape and self.is_dynamic:
            shape[self.random.randrange(len(shape))] = "n"
        return self.input(F32 if F32 in dtypes and self.chance(0.6) else self.choice(dtypes), shape)

    def partner(self, x, dtype=None, exact=False):
        """A tensor that broadcasts to `x`."""
        dtype = dtype or x.dtype
        fitting = [
            y
            for y in self.tensors
            if (y.dtype == dtype and y.rank <= x.rank and y.exact >= exact and y is not x)
            and all(a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1]))
        ]
        if fitting and self.chance(0.7):
            return self.choice(fitting)
        tail = x.shape[self.random.randint(0, x.rank) :]
        shape = [size if self.chance(0.6) else 1 for size in tail]
        can_feed = len(self.inputs) < 3 and all(s == "n" or isinstance(s, int) for s in shape)
        if can_feed and self.chance(0.3):
            return self.input(dtype, shape)
        return self.weight([1 if isinstance(size, str) else size for size in shape], dtype)

    def add(self, op, inputs, result=None, extra_results=(), **attributes):
        """Adds a node. Its result is like the first input, but for the fields in `result`."""
        y = replace(inputs[0], name=self.name("t"), **(result or {}))
        y = replace(y, shape=tuple(y.shape))
        need(count(y.shape) <= MAX_ELEMENTS and y.bound <= MAX_MAGNITUDE)
        outputs = [y.name, *(extra.name for extra in extra_results)]
        names = [x.name if x else "" for x in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, f"/{op}_{y.name}", **attributes))
        self.tensors += extra_results
        return y

    def attempt(self, draw):
        """Adds what `draw` makes, or nothing if it does not fit."""
        lists = self.inputs, self.nodes, self.initializers, self.tensors
        lengths = [len(items) for items in lists]
        try:
            self.tensors.append(draw(self))
        except UnfitError:
            for items, length in zip(lists, lengths):
                del items[length:]
            return False
        return True

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [x for x in self.tensors if x.name not in read or self.chance(0.1)]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [
                helper.make_tensor_value_info(x.name, onnx_type(x.dtype), x.shape)
                for x in self.inputs
            ],
            [
                helper.make_tensor_value_info(x.name, onnx_type(x.dtype), [None] * x.rank)
                for x in outputs
            ],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def input_shapes(self, n):
        return {x.name: [n if size == "n" else size for size in x.shape] for x in self.inputs}

    def feed(self, n):
        shapes = self.input_shapes(n)
        return {x.name: self.values(x.dtype, shapes[x.name]) for x in self.inputs}
