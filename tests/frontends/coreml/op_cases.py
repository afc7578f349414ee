"""A case for each MIL operation. The judge is coremltools' own evaluation, or else PyTorch."""

import numpy as np
import torch
from frontends.coreml.cases import Case, listed, op
from frontends.coreml.packages import floats, ints, mb, types
from torch.nn import functional as F

X = floats(2, 3, 4)
Y = floats(3, 1, seed=1)
IMAGE = floats(2, 4, 7, 6)
UNIT = floats(2, 5, low=-0.9, high=0.9)
POSITIVE = floats(2, 5, low=0.1, high=3)
TINY = np.array([1e-12, 3e-12, 1e-4], np.float32)
WHOLE = np.array([-7, 7, -7, 7, 0], np.int32)
DIVISOR = np.array([2, 2, -2, -2, 3], np.int32)
T = torch.from_numpy


def i32(*values):
    return np.array(values, np.int32)


def elementwise():
    plain = "abs atan ceil cos cosh erf exp exp2 floor identity relu sigmoid sign sin sinh softplus"
    for kind in [*plain.split(), "softsign", "square", "tanh"]:
        yield op(kind, X)
    for kind in ["acos", "asin", "atanh", "tan"]:
        yield op(kind, UNIT)
    for kind in ["sqrt", "log", "rsqrt", "inverse"]:
        yield op(kind, POSITIVE)
    for kind in ["log", "rsqrt", "inverse"]:
        yield op(kind, TINY)
        yield op(kind, POSITIVE, epsilon=0.5)
    yield op("round", np.array([-1.5, -0.5, 0.5, 1.5, 2.5, 2.6], np.float32))
    yield op("relu6", X * 5)
    yield op("silu", X, F.silu)
    yield op("logical_not", X > 0)
    for kind in ["elu", "leaky_relu", "threshold"]:
        yield op(kind, X, alpha=0.3)
    yield op("thresholded_relu", np.array([-1, 0.25, 0.5, 2], np.float32), alpha=0.5)
    for kind in ["clamped_relu", "clip", "linear_activation", "scaled_tanh", "sigmoid_hard"]:
        yield op(kind, X, alpha=0.3, beta=0.8)
    for mode in ["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"]:
        yield op("gelu", X, mode=mode)
    yield op("prelu", IMAGE, alpha=floats(4))
    yield op("prelu", IMAGE, alpha=floats(4).astype(np.float16), since=17)
    yield op("softplus_parametric", IMAGE, alpha=floats(4), beta=floats(4, seed=1))
    yield op("softmax", X)
    yield op("softmax", X, axis=1)
    for dtype in ["int32", "bool", "fp16"]:
        yield op("cast", X * 3, dtype=dtype)
    for dtype in ["int8", "uint8", "int16", "uint16"]:
        yield op("cast", POSITIVE * 40, dtype=dtype, since=17)

    for kind in ["add", "sub", "mul", "real_div", "floor_div", "maximum", "minimum"]:
        yield op(kind, {"x": X, "y": Y})
    for kind in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
        yield op(kind, {"x": ints(4, 5), "y": ints(5)})
    for kind in ["logical_and", "logical_or", "logical_xor"]:
        yield op(kind, {"x": X > 0, "y": Y > 0})
    yield op("pow", {"x": POSITIVE, "y": UNIT})
    yield op("floor_div", {"x": WHOLE, "y": DIVISOR})
    yield op("mod", {"x": WHOLE, "y": DIVISOR}, torch.fmod)
    yield op("mod", {"x": X, "y": Y}, torch.fmod)
    yield op("select", {"cond": Y > 0, "a": X, "b": floats(4)})


def reductions():
    for name in [
        "l1_norm",
        "l2_norm",
        "log_sum",
        "log_sum_exp",
        "max",
        "mean",
        "min",
        "prod",
        "sum",
        "sum_square",
    ]:
        yield op(f"reduce_{name}", np.abs(X), axes=[-1, 0], keep_dims=True)
        yield op(f"reduce_{name}", POSITIVE)
    for kind in ["reduce_argmax", "reduce_argmin"]:
        yield op(kind, X)
        yield op(kind, X, axis=1, keep_dims=True, output_dtype="uint16", since=17)
    yield op("cumsum", X, axis=1, reverse=True)
    yield op("cumsum", X, lambda x: x.cumsum(-1) - x, axis=-1, exclusive=True)
    yield op("argsort", X)
    yield op("argsort", X, axis=1, ascending=True)
    yield op("topk", X, k=2)
    yield op("topk", X, k=2, axis=1, ascending=True)
    yield op("topk", X, k=3, return_indices=False, since=16)


def convolutions():
    w, bias = floats(6, 2, 3, 2), floats(6)

    def grouped(pads, **options):
        return lambda x: F.conv2d(F.pad(x, pads), T(w), T(bias), groups=2, **options)

    common = {"weight": w, "bias": bias, "groups": 2}
    yield op("conv", IMAGE, grouped((0, 0), dilation=(2, 1)), dilations=[2, 1], **common)
    yield op("conv", IMAGE, grouped((2, 0, 0, 1)), pad_type="custom", pad=[0, 1, 2, 0], **common)
    strided = {"strides": [2, 1], **common}
    yield op("conv", IMAGE, grouped((0, 1, 1, 1), stride=(2, 1)), pad_type="same", **strided)
    lower = grouped((1, 0, 1, 1), stride=(2, 1))
    yield op("conv", IMAGE, lower, pad_type="same_lower", since=16, **strided)
    yield op("conv", {"x": X, "weight": floats(5, 3, 2)}, F.conv1d)
    yield op("conv", {"x": floats(1, 2, 3, 4, 5), "weight": floats(3, 2, 2, 2, 3)}, F.conv3d)

    codes = ints(3, 4, 2, 2, high=256).astype(np.uint8)
    scale, shift = floats(3, low=0.01, high=0.02), floats(3)
    decoded = T(codes * scale[:, None, None, None] + shift[:, None, None, None])
    linear = {"quantization_type": "linear", "quant_scale": scale, "quant_bias": shift}
    yield op("conv_quantized", IMAGE, lambda x: F.conv2d(x, decoded), weight=codes, **linear)

    up = floats(4, 3, 3, 3)
    common = {"weight": up, "bias": bias, "groups": 2, "strides": [2, 2]}

    def transposed(x, **options):
        return F.conv_transpose2d(x, T(up), T(bias), stride=2, groups=2, **options)

    yield op("conv_transpose", IMAGE, transposed, **common)
    yield op(
        "conv_transpose", IMAGE, lambda x: transposed(x)[..., :-1, :-1], pad_type="same", **common
    )
    custom = {"pad_type": "custom", **common}
    yield op(
        "conv_transpose", IMAGE, lambda x: transposed(x)[..., 1:, :-2], pad=[1, 0, 0, 2], **custom
    )
    yield op(
        "conv_transpose",
        IMAGE,
        lambda x: transposed(x, padding=1, output_padding=1),
        pad=[1, 1, 1, 1],
        output_shape=[2, 6, 14, 12],
        **custom,
    )


def pooling():
    window = {"kernel_sizes": [3, 3], "strides": [2, 2]}
    padded = {"pad_type": "custom", "pad": [1, 1, 1, 1], **window}
    for ceil in [False, True]:
        yield op(
            "max_pool", IMAGE, torch.nn.MaxPool2d(3, 2, 1, ceil_mode=ceil), ceil_mode=ceil, **padded
        )
        yield op(
            "l2_pool",
            IMAGE,
            torch.nn.LPPool2d(2, 3, 2)
            if not ceil
            else lambda x: F.lp_pool2d(F.pad(x, (0, 1)), 2, 3, 2),
            ceil_mode=ceil,
            pad_type="valid",
            **window,
        )
        for exclude in [False, True]:
            judge = torch.nn.AvgPool2d(3, 2, 1, ceil, count_include_pad=not exclude)
            yield op(
                "avg_pool",
                IMAGE,
                judge,
                ceil_mode=ceil,
                exclude_padding_from_average=exclude,
                **padded,
            )
    yield op(
        "max_pool",
        IMAGE,
        lambda x: F.max_pool2d(F.pad(x, (0, 1, 1, 1), value=-9), 3, 2),
        pad_type="same",
        **window,
    )
    yield op("avg_pool", X, torch.nn.AvgPool1d(2, 1), kernel_sizes=[2], pad_type="valid")


def products_and_norms():
    yield op("linear", X, weight=floats(5, 4), bias=floats(5))
    yield op("linear", floats(4), weight=floats(5, 4))
    yield op("linear", ints(2, 4), weight=ints(5, 4), bias=ints(5))
    yield op("matmul", {"x": X, "y": floats(4, 5)})
    yield op("matmul", {"x": floats(4), "y": floats(4, 5)})
    yield op("matmul", {"x": X, "y": floats(3, 1, 5, 3)}, transpose_x=True, transpose_y=True)
    for equation, shapes in {
        "nchw,nwhu->nchu": [(2, 3, 4, 5), (1, 5, 4, 2)],
        "chw,whr->chr": [(3, 1, 5), (5, 4, 2)],
    }.items():
        inputs = {"x": floats(*shapes[0]), "y": floats(*shapes[1])}
        yield Case(
            "einsum", lambda x, y, e=equation: mb.einsum(values=(x, y), equation=e), inputs, None
        )
    attention = {"query": X, "key": floats(2, 5, 4), "value": floats(2, 5, 6)}
    for mask in [{}, {"attn_mask": floats(3, 5)}, {"attn_mask": np.tri(3, 5, dtype=bool)}]:
        yield op("scaled_dot_product_attention", attention | mask, since=18)

    gamma, beta, mean, variance = (floats(4, low=0.5, seed=seed) for seed in range(4))
    affine = {"gamma": gamma, "beta": beta, "epsilon": 0.1}
    yield op(
        "batch_norm",
        IMAGE,
        lambda x: F.batch_norm(x, T(mean), T(variance), T(gamma), T(beta), eps=0.1),
        mean=mean,
        variance=variance,
        **affine,
    )
    yield op(
        "batch_norm",
        IMAGE,
        lambda x: F.batch_norm(x, T(mean), T(variance)),
        mean=mean,
        variance=variance,
    )
    yield op(
        "instance_norm",
        IMAGE,
        lambda x: F.instance_norm(x, weight=T(gamma), bias=T(beta), eps=0.1),
        **affine,
    )
    yield op("instance_norm", X, F.instance_norm)
    yield op("layer_norm", X, axes=[-1], **affine)
    yield op("layer_norm", IMAGE, axes=[1], **affine)
    yield op("layer_norm", X, axes=[0, 2])
    yield op("l2_norm", IMAGE, epsilon=5.0)
    for size in [2, 3]:
        judge = torch.nn.LocalResponseNorm(size, alpha=0.5, beta=0.6, k=2)
        yield op("local_response_norm", IMAGE, judge, size=size, alpha=0.5, beta=0.6, k=2.0)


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


def sampled(x, rows, columns):
    """Bilinear samples at pixel positions."""
    ys, xs = torch.meshgrid(
        torch.as_tensor(rows).float(), torch.as_tensor(columns).float(), indexing="ij"
    )
    grid = torch.stack([xs / (x.shape[3] - 1), ys / (x.shape[2] - 1)], -1) * 2 - 1
    return F.grid_sample(x, grid.expand(len(x), -1, -1, -1), "bilinear", "border", True)


def resizing():
    def to(size, mode, **options):
        return lambda x: F.interpolate(x, size, mode=mode, **options)

    factors = {"scale_factor_height": 1.5, "scale_factor_width": 2.0}
    yield op(
        "upsample_nearest_neighbor",
        IMAGE,
        to((14, 18), "nearest"),
        scale_factor_height=2,
        scale_factor_width=3,
    )
    yield op("upsample_nearest_neighbor", IMAGE, to((10, 12), "nearest"), **factors)
    for corners in [False, True]:
        yield op(
            "upsample_bilinear",
            IMAGE,
            to((10, 12), "bilinear", align_corners=corners),
            align_corners=corners,
            **factors,
        )
    yield op(
        "upsample_bilinear",
        IMAGE,
        lambda x: sampled(x, np.arange(10) * 0.7, np.arange(12) / 2),
        align_corners=False,
        half_pixel_centers=False,
        since=16,
        **factors,
    )
    yield op(
        "resize_nearest_neighbor",
        IMAGE,
        to((4, 11), "nearest-exact"),
        target_size_height=4,
        target_size_width=11,
    )

    judges = {
        "STRICT_ALIGN_CORNERS": to((1, 10), "bilinear", align_corners=True),
        "UNALIGN_CORNERS": to((1, 10), "bilinear"),
        "ALIGN_CORNERS": lambda x: sampled(x, [3], np.linspace(0, 5, 10)),
        "DEFAULT": lambda x: sampled(x, [0], np.arange(10) * 0.6),
        "OFFSET_CORNERS": lambda x: sampled(x, [3], np.arange(10) * 0.5 + 0.25),
    }
    for mode, judge in judges.items():
        yield op(
            "resize_bilinear",
            IMAGE,
            judge,
            target_size_height=1,
            target_size_width=10,
            sampling_mode=mode,
        )
    axes = {"resized_dims": np.uint32(2), "since": 17}
    yield op(
        "resize",
        {"x": IMAGE, "shape": i32(1, 0, 9)},
        lambda x, _: to((7, 9), "bilinear")(x),
        sampling_mode="UNALIGN_CORNERS",
        **axes,
    )
    yield op(
        "resize",
        IMAGE,
        to((4, 11), "nearest-exact"),
        shape=[4, 11],
        interpolation_mode="NEAREST_NEIGHBOR",
        **axes,
    )


def sampling():
    grid = floats(2, 3, 5, 2, low=-1.4, high=1.4)
    inputs = {"x": IMAGE, "coordinates": grid}
    for mode, padding, theirs, corners in [
        ("bilinear", "constant", "zeros", False),
        ("nearest", "border", "border", True),
        ("bilinear", "reflection", "reflection", True),
        ("bilinear", "symmetric", "reflection", False),
    ]:

        def judge(x, _, options=(mode, theirs, corners)):
            return F.grid_sample(x, T(grid), *options)

        options = {
            "sampling_mode": mode,
            "padding_mode": padding,
            "padding_value": 0.0,
            "align_corners": corners,
        }
        yield op(
            "resample", inputs, judge, coordinates_mode="normalized_minus_one_to_one", **options
        )
        yield op(
            "resample",
            inputs | {"coordinates": (grid + 1) / 2},
            judge,
            coordinates_mode="normalized_zero_to_one",
            **options,
        )
    fixed = {"sampling_mode": "bilinear", "padding_mode": "constant", "align_corners": True}
    yield op(
        "resample",
        {"x": IMAGE, "coordinates": ints(2, 3, 5, 2, low=-1, high=7)},
        lambda x, at: torch.stack(
            [
                F.pad(x[n], (1, 1, 1, 1), value=3)[:, at[n, ..., 1] + 1, at[n, ..., 0] + 1]
                for n in range(2)
            ]
        ),
        coordinates_mode="unnormalized",
        padding_value=3.0,
        **fixed,
    )
    yield op(
        "affine",
        {"x": IMAGE, "transform_matrix": floats(2, 6, low=-1, high=1)},
        lambda x, m: F.grid_sample(
            x, F.affine_grid(m.reshape(2, 2, 3), [2, 4, 3, 5], True), align_corners=True
        ),
        output_height=3,
        output_width=5,
        coordinates_mode="normalized_minus_one_to_one",
        padding_value=0.0,
        **fixed,
    )

    boxes = np.array([[1, 0.5, 5, 4], [0, 2, 6, 5]], np.float32)
    target = {"target_height": 3, "target_width": 4, "sampling_mode": "ALIGN_CORNERS"}

    def crops(x, images):
        return torch.cat(
            [
                sampled(x[[n]], np.linspace(box[0], box[2], 3), np.linspace(box[1], box[3], 4))
                for box, chosen in zip(boxes, images)
                for n in chosen
            ]
        )

    yield op(
        "crop_resize",
        {"x": IMAGE, "roi": boxes.reshape(2, 1, 4, 1, 1)},
        lambda x, _: crops(x, [[0, 1], [0, 1]]).reshape(2, 2, 4, 3, 4),
        until=16,
        **target,
    )
    indexed = np.insert(boxes, 0, 0, axis=1).reshape(2, 1, 5, 1, 1)
    yield op(
        "crop_resize",
        {"x": IMAGE[:1], "roi": indexed},
        lambda x, _: crops(x, [[0], [0]])[:, None],
        until=16,
        **target,
    )
    scaled = (boxes / np.array([6, 5, 6, 5], np.float32))[:, [1, 0, 3, 2]]
    centred = np.concatenate(
        [(scaled[:, :2] + scaled[:, 2:]) / 2, scaled[:, 2:] - scaled[:, :2]], 1
    )
    yield op(
        "crop_resize",
        {"x": IMAGE, "boxes": centred, "box_indices": i32(1, 0)},
        lambda x, *_: crops(x, [[1], [0]]),
        normalized_coordinates=True,
        box_coordinate_mode="CENTER_SIZE_WIDTH_FIRST",
        since=17,
        **target,
    )
    yield op(
        "crop_resize",
        {"x": IMAGE[:1], "boxes": np.array([[5, -1, 7, 2]], np.float32)},
        lambda x, _: F.pad(x[..., 5:, :3], (1, 0, 0, 1), value=9),
        pad_value=9.0,
        since=17,
        **target,
    )


def narrow(array, name):
    return array.astype(types.nptype_from_builtin(types.string_to_builtin(name)))


def compression():
    codes = ints(4, 6, low=-128, high=128).astype(np.int8)
    scales = floats(6, low=0.01, high=0.05)
    zeros = ints(6, low=-9, high=9).astype(np.int8)
    yield op(
        "quantize",
        {"input": floats(4, 6) * 3},
        scale=scales,
        zero_point=zeros,
        axis=1,
        output_dtype="int8",
        since=17,
    )
    yield op("quantize", {"input": X}, scale=0.005, output_dtype="uint8", since=17)
    yield op("dequantize", {"input": codes}, scale=scales, zero_point=zeros, axis=-1, since=17)
    yield op("dequantize", {"input": codes}, scale=0.25, since=17)
    yield op(
        "constexpr_affine_dequantize",
        {},
        quantized_data=codes,
        zero_point=zeros,
        scale=scales,
        axis=1,
        since=16,
    )
    yield op("constexpr_cast", {}, source_val=X.astype(np.float16), output_dtype="fp32", since=16)

    old = {"shape": np.array([3, 8], np.uint32), "since": 16, "until": 17}
    for bits in [1, 2, 4, 6, 8]:
        packed = ints(3 * bits, high=256).astype(np.uint8)
        yield op("constexpr_lut_to_dense", {}, indices=packed, lut=floats(2**bits), **old)
    yield op(
        "constexpr_sparse_to_dense",
        {},
        nonzero_data=floats(7),
        mask=np.array([0b101, 0b11100000, 0b10010], np.uint8),
        **old,
    )

    scale = floats(4, 2, low=0.1, high=0.5)
    nibbles = narrow(ints(4, 6, low=-8, high=8), "int4")
    for offset in [{}, {"offset": narrow(ints(4, 2), "int4")}, {"offset": floats(4, 2)}]:
        yield op(
            "constexpr_blockwise_shift_scale", {}, data=nibbles, scale=scale, since=18, **offset
        )
    for bits in [1, 2, 3, 4, 6, 8]:
        indices = narrow(ints(4, 6, high=2**bits), f"uint{bits}")
        yield op(
            "constexpr_lut_to_dense", {}, indices=indices, lut=floats(2, 1, 2**bits, 1), since=18
        )
    indices = narrow(ints(4, 6, high=4), "uint2")
    yield op(
        "constexpr_lut_to_dense",
        {},
        indices=indices,
        lut=floats(1, 3, 4, 2),
        vector_axis=0,
        since=18,
    )

    mask = narrow(ints(4, 6, high=2), "uint1")
    count = int(mask.sum())
    yield op("constexpr_sparse_to_dense", {}, nonzero_data=floats(count), mask=mask, since=18)

    def dense(pair):
        return mb.constexpr_sparse_to_dense(mask=pair[0], nonzero_data=pair[1])

    for build in [
        lambda: dense(
            mb.constexpr_lut_to_sparse(
                indices_mask=mask,
                indices_nonzero_data=indices.flatten()[:count],
                lut=floats(2, 1, 4, 2),
                vector_axis=1,
            )
        ),
        lambda: dense(
            mb.constexpr_sparse_blockwise_shift_scale(
                data_mask=mask, nonzero_data=nibbles.flatten()[:count], scale=scale
            )
        ),
    ]:
        yield Case("joint_compression", build, {}, None, range(18, 27))

    def quantized_table():
        table = mb.constexpr_blockwise_shift_scale(
            data=codes[:, :1].reshape(1, 1, 4, 1), scale=scale[:1, :1, None, None]
        )
        return mb.constexpr_lut_to_dense(indices=indices, lut=table)

    yield Case(
        "joint_compression",
        quantized_table,
        {},
        lambda: codes[:, 0][indices] * scale[0, 0],
        range(18, 27),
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


def recurrent_layers():
    x, size = floats(5, 2, 3), 4

    def weights(layer, order, suffix="", mil_suffix=""):
        """A PyTorch layer's weights, with the gates in MIL's order."""

        def gates(*names):
            total = sum(getattr(layer, f"{name}_l0{suffix}") for name in names)
            return total.detach().unflatten(0, (-1, size))[order].flatten(0, 1).numpy()

        named = {
            "weight_ih": gates("weight_ih"),
            "weight_hh": gates("weight_hh"),
            "bias": gates("bias_ih", "bias_hh"),
        }
        return {name + mil_suffix: array for name, array in named.items()}

    def flat(results):
        sequence, states = results
        return [sequence, *(torch.cat(list(state), 1) for state in listed(states))]

    torch.manual_seed(0)
    one = {"x": x, "initial_h": floats(2, size)}
    for activation in ["tanh", "relu"]:
        rnn = torch.nn.RNN(3, size, nonlinearity=activation)
        options = {"activation": activation, "direction": "reverse", "output_sequence": True}
        yield op(
            "rnn",
            one,
            lambda x, h, rnn=rnn: flat(rnn(x.flip(0), h[None])),
            **options,
            **weights(rnn, [0]),
        )

    both = torch.nn.LSTM(3, size, bidirectional=True)
    ifoz = [0, 1, 3, 2]

    def both_ways(x, *states):
        return flat(both(x, [torch.stack(state.chunk(2, 1)) for state in states]))

    wide = {"x": x, "initial_h": floats(2, 2 * size), "initial_c": floats(2, 2 * size, seed=1)}
    options = {
        "direction": "bidirectional",
        **weights(both, ifoz),
        **weights(both, ifoz, "_reverse", "_back"),
    }
    yield op("lstm", wide, both_ways, output_sequence=True, **options)
    yield op("lstm", wide, lambda *a: [both_ways(*a)[1][None], *both_ways(*a)[1:]], **options)

    # PyTorch has no layer for these, so their steps are written out.
    lstm, peephole = weights(both, ifoz), floats(3, size)

    def with_peepholes(x, h, c):
        for row in x:
            i, f, o, z = (row @ lstm["weight_ih"].T + h @ lstm["weight_hh"].T + lstm["bias"]).chunk(
                4, 1
            )
            c = (
                (f + c * peephole[1]).sigmoid() * c + (i + c * peephole[0]).sigmoid() * z.relu()
            ).clamp(-0.5, 0.5)
            h = (o + c * peephole[2]).sigmoid() * c
        return h[None], h, c

    options = {
        "peephole": peephole.flatten(),
        "clip": 0.5,
        "cell_activation": "relu",
        "activation": "linear",
    }
    yield op(
        "lstm", one | {"initial_c": floats(2, size, seed=1)}, with_peepholes, **options, **lstm
    )

    gru = weights(torch.nn.GRU(3, size), [0, 2, 1])
    for name, gate in {
        "sigmoid": torch.sigmoid,
        "hard_sigmoid": lambda v: (0.2 * v + 0.5).clamp(0, 1),
    }.items():

        def resetting_first(x, h, gate=gate):
            reset, candidate, update = T(gru["weight_hh"]).chunk(3)
            for row in x:
                r, o, z = (row @ gru["weight_ih"].T + gru["bias"]).chunk(3, 1)
                new = (o + (gate(r + h @ reset.T) * h) @ candidate.T).tanh()
                h = torch.lerp(new, h, gate(z + h @ update.T))
            return h[None], h

        yield op("gru", one, resetting_first, recurrent_activation=name, **gru)


def suppression():
    from torchvision.ops import batched_nms, box_convert

    boxes, scores = floats(2, 12, 4, low=1, high=3), floats(2, 12, 3)

    def judge(limit, per_class, threshold):
        results = []
        for image_boxes, image_scores in zip(T(boxes), T(scores)):
            best, classes = image_scores.max(1)
            corners = box_convert(image_boxes, "cxcywh", "xyxy")
            kept = batched_nms(corners, best, classes * per_class, 0.3)
            kept = kept[best[kept] > threshold][:limit]
            rest = limit - len(kept)
            rows = [F.pad(values[kept], (0, 0, 0, rest)) for values in (image_boxes, image_scores)]
            results.append([*rows, F.pad(kept, (0, rest), value=-1), torch.tensor(len(kept))])
        return [torch.stack(parts) for parts in zip(*results)]

    def boxes_last(results):
        return [results[0].mT, results[1].mT, results[2]]

    for limit, per_class in [(3, False), (14, True)]:
        options = {"iou_threshold": 0.3, "max_boxes": limit, "per_class_suppression": per_class}
        old, new = judge(limit, per_class, 0.8), boxes_last(judge(limit, per_class, -9))
        yield op(
            "non_maximum_suppression",
            {"boxes": boxes, "scores": scores},
            lambda *_, r=old: r,
            score_threshold=0.8,
            until=16,
            **options,
        )
        yield op(
            "non_maximum_suppression",
            {"boxes": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)},
            lambda *_, r=new: r,
            since=17,
            **options,
        )


FAMILIES = [
    recurrent_layers,
    suppression,
    elementwise,
    reductions,
    convolutions,
    pooling,
    products_and_norms,
    shapes,
    slices,
    generators,
    indexing,
    resizing,
    sampling,
    compression,
    control_flow,
]
CASES = [case for family in FAMILIES for case in family()]
