"""Shapes, slices, generators, indexing and control flow."""

import numpy as np
import torch
from frontends.coreml.cases import Case, op
from frontends.coreml.op_cases.operands import (
    IMAGE,
    T,
    X,
    Y,
    i32,
)
from frontends.coreml.packages import floats, ints, mb
from torch.nn import functional as F


def shapes():
    yield op("reshape", X, shape=[0, -1, 2])
    yield op("reshape", X, shape=[6, 1, 1, 0], since=17)
    yield op("reshape", {"x": X, "shape": i32(0, -1, 2)}, lambda x, _: x.reshape(2, 6, 2))
    like = {"begins": (1, 0), "ends": (0, 1), "end_masks": (True, False)}
    yield Case(
        "reshape_like",
        lambda x, y: mb.reshape_like(x=x, ref_tensors=(y, x), **like),
        {"x": X, "y": floats(1, 6, 2)},
        lambda x, _: x.reshape(6, 2, 2),
        range(16, 27),
    )
    yield op("squeeze", floats(1, 3, 1))
    yield op("squeeze", floats(1, 3, 1), lambda x: x[..., 0], axes=[1, -1])
    yield op("expand_dims", X, axes=[0, -1])
    yield op("flatten2d", X, axis=-1)
    yield op("transpose", X, perm=[-1, 0, 1])
    yield Case(
        "shape",
        lambda x, n: mb.shape(x=mb.tile(x=x, reps=n)),
        {"x": X, "n": i32(1, 2, 3)},
        lambda *_: i32(2, 6, 12),
    )
    yield op("tile", X, reps=[2, 1, 3])
    yield op("reverse", X)
    yield op("reverse", X, axes=[-2])
    yield op(
        "reverse_sequence",
        {"x": X, "lengths": i32(3, 4)},
        lambda x, _: torch.stack([x[0][:, [2, 1, 0, 3]], x[1].flip(1)]),
        seq_axis=2,
        batch_axis=0,
    )
    yield op(
        "sliding_windows",
        IMAGE,
        lambda x: x.unfold(2, 3, 2).transpose(3, 4),
        axis=-2,
        size=3,
        stride=2,
    )
    yield op("band_part", IMAGE, lower=1, upper=2)
    yield op("band_part", IMAGE, upper=0)

    deep, wide = floats(2, 8, 3, 2), floats(2, 2, 4, 6)
    yield op("pixel_shuffle", deep, torch.nn.PixelShuffle(2), upscale_factor=2)
    yield op(
        "pixel_unshuffle", wide, torch.nn.PixelUnshuffle(2), downscale_factor=np.uint32(2), since=16
    )
    order = torch.arange(8).reshape(4, 2).T.flatten()  # From (block, channel) to (channel, block).
    yield op("depth_to_space", deep, lambda x: F.pixel_shuffle(x[:, order], 2), block_size=2)
    yield op(
        "space_to_depth", wide, lambda x: F.pixel_unshuffle(x, 2)[:, order.argsort()], block_size=2
    )

    def to_batch(x):
        return torch.cat(
            [F.pad(x, (1, 2, 0, 2))[..., i::2, j::3] for i in range(2) for j in range(3)]
        )

    amounts = [[0, 2], [1, 2]]
    yield op("space_to_batch", wide, to_batch, block_shape=[2, 3], paddings=amounts)
    yield op(
        "batch_to_space",
        to_batch(T(wide)).numpy(),
        lambda _: wide,
        block_shape=[2, 3],
        crops=amounts,
    )


def slices():
    yield op("slice_by_index", X, begin=[0, -2, 1], end=[2**31 - 1, 3, -1])
    yield op(
        "slice_by_index",
        X,
        begin=[0, 2, 3],
        end=[0, 0, 0],
        stride=[1, -1, -2],
        begin_mask=[True, False, False],
        end_mask=[True, True, False],
    )
    yield op("slice_by_index", X, begin=[-1, 0, 1], end=[0, 2, 2], squeeze_mask=[True, False, True])
    yield op(
        "slice_by_index",
        {"x": X, "begin": i32(-1, -2, 1), "end": i32(0, 9, -1)},
        lambda x, *_: x[-1, -2:, 1:-1],
        squeeze_mask=[True, False, False],
    )
    yield op("slice_by_size", X, begin=[1, -2, 1], size=[1, 2, -1])
    yield op(
        "slice_by_size",
        {"x": X, "begin": i32(1, -2, 1), "size": i32(1, 2, -1)},
        lambda x, *_: x[1:, 1:, 1:],
    )
    yield op(
        "slice_update",
        {"x": X, "update": floats(3, 2)},
        begin=[1, 0, 0],
        end=[2, 3, 4],
        stride=[1, 1, 2],
        squeeze_mask=[True, False, False],
        since=18,
    )
    yield op("crop", IMAGE, lambda x: x[..., 1:-2, :-1], crop_height=[1, 2], crop_width=[0, 1])
    yield op("split", X, num_splits=2, axis=-1)
    yield op("split", X, split_sizes=[1, 2], axis=1)
    pair = {"x": X, "y": floats(2, 3, 4, seed=1)}
    yield Case("concat", lambda x, y: mb.concat(values=(x, y, x), axis=-2), pair, None)
    yield Case(
        "concat",
        lambda x, y: mb.concat(values=(x, y), axis=1, interleave=True),
        pair,
        lambda x, y: torch.cat([x, y], 1)[:, [0, 3, 1, 4, 2, 5]],
    )
    yield Case("stack", lambda x, y: mb.stack(values=(x, y), axis=-1), pair, None)
    for mode in ["constant", "reflect", "replicate"]:
        yield op("pad", X, pad=[2, 0, 1, 3], mode=mode, constant_val=0.5)
    yield op("pad", {"x": Y, "pad": i32(1, 0, 0, 2)}, lambda x, _: F.pad(x, (0, 2, 1, 0)))


def generators():
    yield op("fill", {"shape": i32(2, 3)}, value=7)
    yield op("fill_like", {"ref_tensor": X}, value=1.5, since=16)
    for start, end, step in [i32(2, 9, 3), i32(5, -2, -2), np.array([0.5, 2, 0.4], np.float32)]:
        yield op("range_1d", {"start": start, "end": end, "step": step})
    labels = {"indices": ints(2, 3, high=4)}
    yield op("one_hot", labels, lambda i: F.one_hot(i.long(), 4), one_hot_vector_size=4)
    yield op(
        "one_hot",
        labels,
        lambda i: F.one_hot(i.long(), 4).transpose(1, 2) * 3.0 - 1,
        one_hot_vector_size=4,
        axis=1,
        on_value=2.0,
        off_value=-1.0,
    )
    yield op("non_zero", ints(3, 4))


def indexing():
    yield op("gather", {"x": X, "indices": ints(2, 2)}, axis=-2)
    yield op("gather", {"x": X, "indices": i32(-1, 0)}, axis=2, until=16)
    yield op("gather", {"x": X, "indices": np.int32(1)})
    yield op("gather", {"x": IMAGE, "indices": ints(2, 5)}, axis=2, batch_dims=1, since=16)
    yield op("gather", {"x": X, "indices": ints(5).astype(np.uint16)}, axis=1, since=17)
    yield op("gather_along_axis", {"x": X, "indices": ints(2, 5, 4)}, axis=1)
    yield op("gather_nd", {"x": X, "indices": ints(5, 2, high=2)}, lambda x, i: x[i[:, 0], i[:, 1]])
    yield op(
        "gather_nd",
        {"x": X, "indices": ints(2, 1)},
        lambda x, i: x[[0, 1], i[:, 0]],
        batch_dims=1,
        since=16,
    )

    updates = floats(2, 2, 4, low=0.5)
    modes = {
        "update": lambda _, u: u,
        "add": torch.add,
        "sub": torch.sub,
        "mul": torch.mul,
        "div": torch.div,
        "max": torch.maximum,
        "min": torch.minimum,
    }
    for mode, combine in modes.items():

        def judge(x, i, u, combine=combine):
            return x.index_copy(1, i.long(), combine(x[:, i], u))

        yield op(
            "scatter",
            {"data": X, "indices": i32(2, 0), "updates": updates},
            judge,
            axis=1,
            mode=mode,
        )
    yield op(
        "scatter_along_axis",
        {"data": X, "indices": ints(2, 2, 4), "updates": updates},
        lambda x, i, u: x.scatter_add(1, i.long(), u),
        axis=1,
    )
    yield op(
        "scatter_nd",
        {"data": X, "indices": ints(5, 2, high=2), "updates": floats(5, 4)},
        lambda x, i, u: x.index_put(tuple(i.long().T), u, accumulate=True),
    )


def control_flow():
    def branch(pred, x):
        return mb.cond(
            pred=pred, _true_fn=lambda: mb.relu(x=x), _false_fn=lambda: mb.sub(x=1.0, y=x)
        )

    yield Case("cond", branch, {"pred": np.bool_(True), "x": X}, lambda _, x: x.relu())
    yield Case("cond", branch, {"pred": np.bool_(False), "x": X}, lambda _, x: 1 - x)

    def repeat(count, step, start):
        return mb.while_loop(
            _cond=lambda i, _: mb.less(x=i, y=count),
            _body=lambda i, held: (mb.add(x=i, y=1), step(i, held)),
            loop_vars=(0, start),
        )[1]

    def power(n, x):
        return repeat(n, lambda _, held: mb.mul(x=held, y=x), mb.identity(x=x))

    for count in [0, 3]:
        yield Case("while_loop", power, {"n": np.int32(count), "x": X}, lambda n, x: x ** (n + 1))

    def lists(n, x):
        empty = mb.make_list(init_length=1, elem_shape=(3, 4))
        filled = repeat(
            n,
            lambda i, held: mb.list_write(
                ls=held,
                index=i,
                value=mb.add(x=mb.gather(x=x, indices=0), y=mb.cast(x=i, dtype="fp32")),
            ),
            empty,
        )
        grown = mb.list_scatter(ls=filled, indices=[3, 0], value=x)
        return (
            mb.list_length(ls=grown),
            mb.list_read(ls=grown, index=2),
            mb.list_gather(ls=grown, indices=[0, 1, 3]),
        )

    yield Case(
        "lists",
        lists,
        {"n": np.int32(3), "x": X},
        lambda _, x: (4, x[0] + 2, torch.stack([x[1], x[0] + 1, x[0]])),
    )
