"""Operators against ONNX Runtime, where the onnx package's node tests leave gaps."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.cli import ONE_OP, assert_agrees, pippin, run
from support.onnx_models import floats, ints, make_model, node, onnx_runtime, save

F32 = np.float32
MAX = np.iinfo(np.int64).max


@pytest.fixture
def check(tmp_path):
    """Runs one node whose first operand is an input: once with fixed sizes, once with dynamic."""

    def check(op, *operands, outputs="y", opset=21, dynamic=(0,), tolerance=ONE_OP, **attributes):
        given = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
        names = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(operands))
        x = given.pop("x0")
        free = [None if axis in dynamic else size for axis, size in enumerate(x.shape)]
        for declared in x, (x.dtype, free):
            nodes = [node(op, names, outputs, **attributes)]
            model = make_model(nodes, {"x0": declared}, outputs.replace("_", ""), given, opset)
            expected = onnx_runtime(model, {"x0": x})
            assert_agrees(run(save(model, tmp_path), {"x0": x}), expected, tolerance)

    return check


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(
        limits.min, limits.max, shape, dtype, endpoint=True
    )


def test_meanings_of_old_opsets(check):
    x = floats(2, 3, 4, 5)
    for op in "Softmax", "LogSoftmax", "Hardmax":
        check(op, x, opset=11)
    check("Slice", x, opset=9, starts=[1, -3], ends=[99, -1], axes=[0, 3])
    check("Unsqueeze", x, opset=11, axes=[-1, 0])
    check("Squeeze", floats(1, 3, 1), opset=11, axes=[0])
    check("Clip", x, opset=7, min=-0.5)
    check("Pad", x, opset=7, pads=[0, 0, 1, -1, 0, 0, 2, 0], value=1.5)
    check("Split", x, opset=11, outputs="a b", axis=1, split=[1, 2])
    check("TopK", x, opset=9, outputs="a b", k=2)
    check("ReduceSum", x, opset=11, axes=[-1, 1], keepdims=0)
    check("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 1.5])
    check("Upsample", x, F32([1, 1, 2, 3]), opset=9, mode="linear")
    check("Resize", x, F32([1, 1, 0.75, 0.6]), opset=10)
    check("Resize", x, F32([]), F32([]), ints(2, 3, 7, 3), opset=11, mode="linear")


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_bounds_on_a_dynamic_axis(step, tmp_path):
    bounds = [0, 2, -1, -4, 9, -9, MAX - 1, -MAX - 1]
    pairs = list(itertools.product(range(len(bounds)), repeat=2))
    constants = {f"b{i}": ints(bound) for i, bound in enumerate(bounds)}
    nodes = [node("Slice", f"x b{i} b{j} b0 step", f"y{i}{j}") for i, j in pairs]
    outputs = " ".join(item.output[0] for item in nodes)
    model = make_model(nodes, {"x": (F32, ["n"])}, outputs, {**constants, "step": ints(step)})
    for x in floats(1), floats(5):
        assert_agrees(run(save(model, tmp_path), {"x": x}), onnx_runtime(model, {"x": x}))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(auto_pad, check):
    x, options = floats(1, 4, 7, 6), {"auto_pad": auto_pad, "strides": [2, 3], "dynamic": (2, 3)}
    check("Conv", x, floats(6, 2, 2, 4), floats(6), group=2, **options)
    check("ConvTranspose", x, floats(4, 3, 3, 4), floats(6), group=2, **options)
    check("MaxPool", x, outputs="y i", kernel_shape=[2, 4], **options)
    # From opset 19 on, ONNX Runtime leaves the bottom padding out of its count.
    check("AveragePool", x, opset=18, kernel_shape=[2, 4], count_include_pad=1, **options)


def test_windows(check):
    x = floats(2, 3, 7, 6)
    check("ConvTranspose", x, floats(3, 2, 3, 3), strides=[2, 2], output_shape=[14, 12])
    check(
        "ConvTranspose",
        x,
        floats(3, 2, 3, 3),
        strides=[2, 3],
        pads=[1, 0, 0, 2],
        output_padding=[1, 2],
    )
    check(
        "MaxPool",
        x,
        outputs="y i",
        kernel_shape=[3, 2],
        storage_order=1,
        ceil_mode=1,
        strides=[3, 2],
    )
    check("LpPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, p=3, dynamic=(2, 3))
    check("GlobalLpPool", x, p=3)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize_with_constant_and_computed_scales(mode, coordinates, check, tmp_path):
    x, options = floats(1, 2, 5, 8), {"mode": mode, "coordinate_transformation_mode": coordinates}
    check("Resize", x, None, F32([1, 1, 1.7, 0.6]), dynamic=(2, 3), **options)
    inputs = {"x": x, "scales": F32([1, 1, 2, 0.625])}
    model = make_model([node("Resize", "x _ scales", **options)], inputs)
    assert_agrees(run(save(model, tmp_path), inputs), onnx_runtime(model, inputs))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...j -> ...i", [(2, 1, 3, 4), (1, 5, 4)]),
        ("iji->j", [(3, 2, 3)]),
        ("i,j->ji", [(2,), (3,)]),
        ("abc,cd->d", [(2, 3, 4), (4, 5)]),
        ("bA", [(2, 3)]),
        ("i,i", [(4,), (4,)]),
    ],
)
def test_einsum(equation, shapes, tmp_path):
    inputs = {f"x{i}": floats(*shape, seed=i) for i, shape in enumerate(shapes)}
    free = {name: (F32, [None] * x.ndim) for name, x in inputs.items()}
    expected = {"y": np.asarray(np.einsum(equation, *inputs.values()))}
    for declared in inputs, free:
        model = make_model([node("Einsum", " ".join(inputs), equation=equation)], declared)
        assert_agrees(run(save(model, tmp_path), inputs), expected, ONE_OP)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"lengths": True, "peepholes": True}),
        ("LSTM", {"clip": 0.7, "input_forget": 1}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"lengths": True, "linear_before_reset": 1}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "Softsign"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("RNN", {}),
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"lengths": True}),
    ],
)
def test_recurrent_layer(op, options, direction, check):
    ways, width = 1 + (direction == "bidirectional"), 19
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * width
    options = {
        key: value * ways if isinstance(value, list) else value for key, value in options.items()
    }
    operands = [
        floats(5, 3, 18),
        floats(ways, gates, 18) / 4,
        floats(ways, gates, width) / 4,
        floats(ways, 2 * gates),
        np.int32([5, 2, 4]) if options.pop("lengths", False) else None,
        floats(ways, 3, width),
    ]
    if op == "LSTM":
        peepholes = floats(ways, 3 * width) if options.pop("peepholes", False) else None
        operands += [floats(ways, 3, width, seed=1), peepholes]
    outputs = "y h c" if op == "LSTM" else "y h"
    check(op, *operands, outputs=outputs, hidden_size=width, direction=direction, **options)


@pytest.mark.parametrize("min_score", [-0.5, 99])
def test_detection_post_processing(min_score, tmp_path):
    nodes = [
        node("NonMaxSuppression", "boxes scores limit overlap min_score", "kept"),
        node("Gather", "kept two", "indices", axis=1),
        node("Gather", "boxes indices", axis=1),
    ]
    inputs = {"boxes": floats(2, 40, 4), "scores": floats(2, 3, 40)}
    constants = {
        "limit": ints(12),
        "overlap": F32([0.1]),
        "min_score": F32([min_score]),
        "two": np.array(2),
    }
    model = make_model(nodes, inputs, "kept y", constants)
    expected = onnx_runtime(model, inputs)
    assert (len(expected["kept"]) == 0) == (min_score == 99)
    assert_agrees(run(save(model, tmp_path), inputs), expected)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_with_adaptive_sampling(mode, check):
    regions = F32([[0, 0, 15, 9], [3, 2, 4, 3], [-6, 5, 30, 40]])
    options = {"mode": mode, "output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    check("RoiAlign", floats(2, 3, 8, 9), regions, ints(1, 0, 1), **options)


def test_signals(check):
    check("STFT", floats(2, 70, 1), np.array(5), floats(16), dynamic=(0, 1))
    check("DFT", floats(2, 6, 3, 2), np.array(8), opset=17, axis=1, inverse=1)
    check("DFT", floats(2, 3, 9, 1), np.array(7), onesided=1)


@pytest.mark.parametrize("length", [400, 1024])
def test_a_spectrogram_is_a_package_that_stores_its_basis(length, tmp_path):
    x, package = floats(1, 2000, 1), tmp_path / "model.mlpackage"
    window = F32(np.hanning(length))
    constants = {"step": np.array(160), "window": window}
    model = make_model([node("STFT", "x step window")], {"x": x}, "y", constants, 17)
    pippin("compile", save(model, tmp_path), "-o", package, "--precision", "fp32")
    assert "gather" not in pippin("inspect", package, "--ir").stdout

    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::160]
    spectra = np.fft.rfft(frames * window)
    assert_agrees(run(package, {"x": x}), {"y": F32(np.stack([spectra.real, spectra.imag], -1))})


def test_a_long_transform_keeps_its_basis_out_of_the_file(tmp_path):
    x, program = floats(1, 3000, 1), tmp_path / "model.pippin"
    model = make_model([node("DFT", "x", axis=1)], {"x": x}, "y", {}, 17)
    pippin("compile", save(model, tmp_path), "-o", program, "--backend", "cpu")
    assert program.stat().st_size < 1 << 20
    spectrum = np.fft.fft(x[..., 0])
    expected = F32(np.stack([spectrum.real, spectrum.imag], -1))
    assert_agrees(run(program, {"x": x}), {"y": expected})


def test_unique(check):
    x = codes(12, 2).astype(np.int64) % 3
    for options in {}, {"axis": 0}, {"axis": 0, "sorted": 0}:
        check("Unique", x, outputs="y first inverse counts", **options)


def test_determinant_needs_pivots(check):
    check("Det", np.stack([floats(5, 5), np.eye(5, dtype=F32)[::-1], np.ones((5, 5), F32)]))


def test_integer_sums_are_exact(check):
    large = np.full((2, 2001), 255, np.uint8)
    check("MatMulInteger", large, large.T, np.uint8(2), np.uint8([0, 4]))
    check("ConvInteger", large[None], large[None], np.uint8(2))


def test_four_bit_values(tmp_path):
    nodes = [
        node("QuantizeLinear", "x scale zero", "q", axis=1, block_size=2),
        node("DequantizeLinear", "q scale zero", axis=1, block_size=2),
    ]
    inputs = {"x": 4 * floats(3, 5)}
    model = make_model(nodes, inputs, constants={"scale": abs(floats(3, 3))}, opset=21)
    model.graph.initializer.append(
        helper.make_tensor("zero", TensorProto.INT4, [3, 3], range(-4, 5))
    )
    assert_agrees(run(save(model, tmp_path), inputs), onnx_runtime(model, inputs), ONE_OP)


def test_fused_element_wise_and_norms(check):
    x, skip, v = floats(2, 3, 8), floats(2, 3, 8, seed=1), [floats(8, seed=i) for i in range(3)]
    check("com.microsoft.Gelu", x)
    check("com.microsoft.BiasGelu", x, v[0])
    check("com.microsoft.FastGelu", x, v[0])
    check("com.microsoft.QuickGelu", x)
    check("com.microsoft.SkipLayerNormalization", x, skip, *v, outputs="y _ _ sum")
    check("com.microsoft.SkipSimplifiedLayerNormalization", x, skip, *v[:2], epsilon=0.1)
    check("SimplifiedLayerNormalization", x, v[0], axis=-1, epsilon=0.1)
    ids = np.int32([[3, 1, 0], [2, 2, 4]])
    tables = floats(5, 8), floats(4, 8), floats(2, 8)
    check(
        "com.microsoft.EmbedLayerNormalization",
        ids,
        ids % 2,
        *tables,
        *v[:2],
        np.sign(ids),
        outputs="y m",
    )


def test_fused_products(check):
    check(
        "com.microsoft.FusedMatMul",
        floats(3, 2, 4),
        floats(2, 5, 4),
        transBatchA=1,
        transB=1,
        alpha=0.5,
    )
    check(
        "com.microsoft.FusedGemm",
        floats(2, 4),
        floats(4, 3),
        floats(3),
        activation="LeakyRelu",
        activation_alpha=0.2,
    )
    operands = floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3), floats(1, 3, 2, 2)
    check("com.microsoft.FusedConv", *operands, activation="Clip", activation_params=[-1.0, 2.0])


MASKS = [None, np.int32([4, 2]), np.int32([4, 3, 1, 0]), np.int32([[1, 1, 0, 1], [1, 0, 0, 0]])]


@pytest.mark.parametrize("mask", MASKS)
def test_fused_attention(mask, check):
    operands = floats(2, 4, 6), floats(6, 28) / 2, floats(28), mask, None, floats(1, 2, 4, 4)
    check("com.microsoft.Attention", *operands, num_heads=2, qkv_hidden_sizes=[8, 8, 12])


def test_fused_attention_with_a_past(check):
    x, past = floats(2, 3, 8), [floats(2, 2, 5, 4, seed=i) for i in range(2)]
    options = {"num_heads": 2, "unidirectional": 1}
    check(
        "com.microsoft.Attention",
        x,
        floats(8, 24) / 2,
        floats(24),
        None,
        np.stack(past),
        outputs="y p",
        **options,
    )
    operands = x, floats(2, 3, 8, seed=1), floats(2, 3, 8, seed=2), floats(24), None, None, *past
    check("com.microsoft.MultiHeadAttention", *operands, outputs="y k v", **options)
    check(
        "com.microsoft.MultiHeadAttention",
        x,
        floats(2, 4, 8),
        floats(2, 4, 12),
        None,
        MASKS[3],
        num_heads=2,
    )


@pytest.mark.parametrize(
    "options", [{}, {"do_rotary": 1}, {"local_window_size": 2, "softcap": 1.5}]
)
@pytest.mark.parametrize(("length", "past"), [(4, 0), (1, 5), (3, 2)])
def test_group_query_attention(length, past, options, check):
    qkv = floats(1, length, 64), floats(1, length, 32), floats(1, length, 32, seed=1)
    cache = floats(1, 2, past, 16), floats(1, 2, past, 16, seed=1)
    sizes = np.int32([past + length - 1]), np.int32(past + length)
    tables = (floats(9, 8), floats(9, 8, seed=1)) if "do_rotary" in options else ()
    operands = *qkv, *cache, *sizes, *tables
    check(
        "com.microsoft.GroupQueryAttention",
        *operands,
        outputs="y k v",
        num_heads=4,
        kv_num_heads=2,
        **options,
    )


@pytest.mark.parametrize("positions", [ints(2), np.array([[0, 4, 1], [2, 2, 3]])])
def test_fused_rotary_embedding(positions, check):
    operands = floats(2, 3, 16), positions, floats(6, 4), floats(6, 4, seed=1)
    check("com.microsoft.RotaryEmbedding", *operands, interleaved=1)


def test_quantized_products_of_onnx_runtime(check):
    x, weight, scales = floats(2, 3, 40), codes(40, 5), abs(floats(5))
    check("com.microsoft.DynamicQuantizeMatMul", x, weight, scales, codes(5), floats(5))
    check(
        "com.microsoft.MatMulIntegerToFloat",
        codes(3, 40),
        weight,
        F32(0.1),
        scales,
        np.uint8(9),
        codes(5),
    )
    operands = (
        codes(3, 40),
        F32(0.1),
        np.uint8(9),
        weight,
        scales,
        codes(5),
        codes(5).astype(np.int32),
    )
    check("com.microsoft.QGemm", *operands, alpha=0.5)
    for zeros in None, codes(5, 2):
        operands = x, codes(5, 3, 8), floats(5, 3), zeros
        check("com.microsoft.MatMulNBits", *operands, K=40, N=5, bits=4, block_size=16)
    operands = (
        codes(2, 4, 8),
        codes(8, 24),
        floats(24),
        F32(0.01),
        F32(0.004),
        MASKS[1],
        np.uint8(120),
        np.uint8(130),
    )
    check("com.microsoft.QAttention", *operands, num_heads=2)


def test_qlinear_operators_of_onnx_runtime(check):
    x = codes(1, 3, 4, 4), F32(0.0313), np.uint8(120)
    other, result = (codes(1, 3, 1, 4), F32(0.0171), np.uint8(99)), (F32(0.0437), np.uint8(110))
    check("com.microsoft.QLinearAdd", *x, *other, *result)
    check("com.microsoft.QLinearMul", *x, *other, *result)
    check("com.microsoft.QLinearSigmoid", *x, *result)
    check("com.microsoft.QLinearLeakyRelu", *x, *result, alpha=0.3)
    check("com.microsoft.QLinearGlobalAveragePool", *x, *result, channels_last=1)
    check("com.microsoft.QLinearAveragePool", *x, *result, kernel_shape=[2, 2])
    check("com.microsoft.QLinearConcat", *result, *x, *other, axis=2)
