"""What ONNX Runtime's quantizers write gives its results, and stays quantized on the way."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from support.cli import ONE_OP, assert_agrees, pippin, psnr, refusal, run
from support.onnx_models import floats, ints, make_model, node, onnx_runtime, save
from support.quantized_graphs import Optimized, program_size

F32 = np.float32
HEADERS = 8192  # What a program may add to the size of its source.


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def float_model(nodes, inputs, constants, opset=21):
    return make_model(nodes, inputs, {"y": (F32, None)}, constants, opset)


def dense(depth=256, width=96):
    inputs = {"x": floats(2, 3, depth)}
    nodes = [node("MatMul", "x w", "product"), node("Add", "product bias")]
    return float_model(nodes, inputs, {"w": floats(depth, width), "bias": floats(width)}), inputs


def check(path, inputs, least_psnr=None):
    """Compares with ONNX Runtime. Rounding to codes can differ by a step, which needs a PSNR."""
    expected = onnx_runtime(path, inputs)
    for options in [], ["--reference"]:
        actual = run(path, inputs, *options)
        if least_psnr is None:
            assert_agrees(actual, expected, ONE_OP)
        else:
            assert psnr(actual["y"], expected["y"]) > least_psnr
    assert program_size(path) < path.stat().st_size + HEADERS
    return Optimized(path)


def in_blocks(model, folder, **options):
    quantizer = nbits.MatMulNBitsQuantizer(model, block_size=32, **options)
    quantizer.process()
    return save(quantizer.model.model, folder)


def dynamically(model, folder, **options):
    options["extra_options"] = {"DefaultTensorType": TensorProto.FLOAT}
    quantization.quantize_dynamic(save(model, folder, "float.onnx"), folder / "q.onnx", **options)
    return folder / "q.onnx"


def statically(model, inputs, folder, **options):
    class Samples(quantization.CalibrationDataReader):
        remaining = iter([inputs])

        def get_next(self):
            return next(self.remaining, None)

    source = save(model, folder, "float.onnx")
    quantization.quantize_static(source, folder / "q.onnx", Samples(), **options)
    return folder / "q.onnx"


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("depth", [256, 200, 77])
def test_matmul_n_bits_is_one_layer_on_packed_codes(bits, symmetric, depth, tmp_path):
    model, inputs = dense(depth)
    graph = check(in_blocks(model, tmp_path, bits=bits, is_symmetric=symmetric), inputs)
    assert graph.ops == ["dequantize", "linear"]
    assert graph.weights() == [f"u{bits}[96,{depth}]"]
    assert [step.attributes for step in graph.steps] == ["block=[1,32]", ""]


def test_leave_to_round_the_input_outlasts_the_passes(tmp_path):
    inputs = {"x": floats(2, 3, 64)}
    nodes = [
        node("Reshape", "x rows", "flat"),
        node("MatMul", "flat w", "product"),
        node("Reshape", "product shape", "back"),
        node("Mul", "back gain", "scaled"),
        node("Add", "scaled bias"),
    ]
    constants = {"w": floats(64, 8), "gain": floats(8, seed=1), "bias": floats(8)}
    model = float_model(nodes, inputs, {**constants, "rows": ints(6, 64), "shape": ints(2, 3, 8)})
    graph = check(in_blocks(model, tmp_path, accuracy_level=4), inputs, least_psnr=45)
    assert graph.ops == ["dequantize", "linear"]
    assert graph.steps[1].attributes == "may_round_input=true"


def n_bits_node(folder, zeros=None, groups=None, **attributes):
    given = {"w": codes(5, 3, 8), "scales": floats(5, 3), "zeros": zeros, "groups": groups}
    names = " ".join("_" if value is None else name for name, value in given.items())
    attributes = {"K": 48, "N": 5, "bits": 4, "block_size": 16, **attributes}
    nodes = [node("com.microsoft.MatMulNBits", f"x {names}", **attributes)]
    inputs = {"x": floats(2, 48)}
    constants = {name: value for name, value in given.items() if value is not None}
    return save(float_model(nodes, inputs, constants), folder), inputs


def test_matmul_n_bits_with_float_zero_points_or_reordered_features(tmp_path):
    assert check(*n_bits_node(tmp_path, zeros=floats(5, 3, seed=1) + 8)).weights() == ["u4[5,48]"]
    in_order = np.arange(48, dtype=np.int32) // 16
    shuffled = np.random.default_rng(0).permutation(in_order)
    assert check(*n_bits_node(tmp_path, groups=shuffled)).weights() == ["u4[5,48]"]
    # Given g_idx, ONNX Runtime 1.32 passes over packed zero points, so it judges without it.
    expected = onnx_runtime(*n_bits_node(tmp_path, codes(5, 2)))
    path, inputs = n_bits_node(tmp_path, codes(5, 2), in_order)
    assert_agrees(run(path, inputs), expected, ONE_OP)
    assert Optimized(path).ops == ["dequantize", "linear"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.zeros(48, np.int32)}, "g_idx must give 16 features to each block"),
        ({"groups": np.zeros(7, np.int32)}, "g_idx must be a constant"),
        ({"N": 6}, "6 rows of 48 in its weight"),
        ({"zeros": codes(5, 3)}, "5 rows of 2 in its zero points"),
        ({"bits": 3}, "3-bit integers"),
        ({"weight_prepacked": 1}, "prepacked"),
    ],
)
def test_a_matmul_n_bits_that_cannot_be_read_is_refused(options, message, tmp_path):
    assert message in refusal("inspect", n_bits_node(tmp_path, **options)[0])


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("depth", [256, 200])
def test_a_four_bit_dequantize_before_a_matmul(symmetric, depth, tmp_path):
    model, inputs = dense(depth)
    path = in_blocks(model, tmp_path, is_symmetric=symmetric, quant_format=QuantFormat.QDQ)
    graph = check(path, inputs)
    assert graph.ops == ["dequantize", "linear"]
    assert graph.weights() == [f"{'i' if symmetric else 'u'}4[{depth},96]"]


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("width", "axis"), [(96, 1), (80, 1), (96, 0)])
def test_a_four_bit_table(symmetric, width, axis, tmp_path):
    inputs = {"ids": ints(3, 0, 299, -2).reshape(2, 2)}
    model = float_model([node("Gather", "table ids")], inputs, {"table": floats(300, width)})
    options = {"op_types_to_quantize": ("Gather",), "quant_axes": (("Gather", axis),)}
    graph = check(in_blocks(model, tmp_path, is_symmetric=symmetric, **options), inputs)
    assert graph.ops == ["dequantize", "gather"]
    assert graph.steps[0].codes == f"{'i' if symmetric else 'u'}4[300,{width}]"


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_table_packed_into_bytes(bits, has_zeros, tmp_path):
    inputs = {"ids": ints(2, 9, 0)}
    constants = {"table": codes(10, 48 * bits // 8), "scales": floats(10, 3)}
    if has_zeros:
        constants["zeros"] = codes(10, -(-3 * bits // 8))
    names = "table ids scales" + " zeros" * has_zeros
    nodes = [node("com.microsoft.GatherBlockQuantized", names, bits=bits, block_size=16)]
    graph = check(save(float_model(nodes, inputs, constants), tmp_path), inputs)
    assert graph.steps[0].codes == f"u{bits}[10,48]"


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
@pytest.mark.parametrize(("depth", "width"), [(128, 6), (37, 5)])
def test_bitsandbytes_weights_are_palettes(kind, depth, width, tmp_path):
    model, inputs = dense(depth, width)
    quantizer = MatMulBnb4Quantizer(model, kind, block_size=64)
    quantizer.process()
    graph = check(save(quantizer.model.model, tmp_path), inputs)
    assert graph.steps[0].op == "depalettize" and graph.steps[0].codes.startswith("u4[")
    if depth % 64 == 0:
        assert graph.ops == ["depalettize", "linear"]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamic_layers_share_a_quantize_and_give_real_values(per_channel, weight_type, tmp_path):
    inputs = {"ids": ints(3, 0, 49, 7).reshape(1, 4)}
    nodes = [node("Gather", "table ids", "rows"), node("Tanh", "rows", "x"), node("Max", "a b")]
    for name in "ab":
        nodes[-1:-1] = [
            node("MatMul", f"x w{name}", f"p{name}"),
            node("Add", f"p{name} bias", name),
        ]
    constants = {"table": floats(50, 64), "wa": floats(64, 96), "wb": floats(64, 96, seed=1)}
    model = float_model(nodes, inputs, {**constants, "bias": floats(96)})
    options = {"per_channel": per_channel, "weight_type": weight_type, "reduce_range": True}
    graph = check(dynamically(model, tmp_path, **options), inputs)
    first, second = graph.quantizes()
    assert first is second and len(graph.weights()) == 2
    assert "mul" not in graph.ops and "add" not in graph.ops
    assert graph.all("gather")[0].operands[0] == "u8[50,64]"


def test_a_dynamic_convolution(tmp_path):
    inputs = {"x": floats(1, 4, 6, 6)}
    constants = {"w": floats(6, 4, 3, 3), "bias": floats(6)}
    model = float_model([node("Conv", "x w bias", pads=[1] * 4)], inputs, constants)
    graph = check(dynamically(model, tmp_path, weight_type=QuantType.QUInt8), inputs)
    assert graph.weights() == ["u8[6,4,3,3]"] and graph.quantizes() and graph.ops[-1] == "conv"


def test_the_fused_dynamic_product(tmp_path):
    inputs = {"x": floats(2, 3, 40)}
    constants = {"w": codes(40, 5), "scales": abs(floats(5)), "zeros": codes(5), "bias": floats(5)}
    nodes = [node("com.microsoft.DynamicQuantizeMatMul", "x w scales zeros bias")]
    graph = check(save(float_model(nodes, inputs, constants), tmp_path), inputs)
    assert graph.weights() == ["u8[40,5]"] and graph.quantizes() and graph.ops[-1] == "linear"


def test_sums_with_an_integer_bias_keep_to_the_fast_kernels(tmp_path):
    inputs = {"x": floats(1, 4, 30)}
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("ConvInteger", "q w zero", "sums"),
        node("Add", "sums bias", "biased"),
        node("Cast", "biased", "whole", to=TensorProto.FLOAT),
        node("Mul", "whole scale"),
    ]
    constants = {"w": codes(5, 4, 3), "bias": np.int32([[-900], [0], [7], [12345], [1]])}
    path = save(float_model(nodes, inputs, constants), tmp_path)
    assert_agrees(run(path, inputs), onnx_runtime(path, inputs))
    assert "reference" not in pippin("bench", path, "--profile", "--runs", 1).stdout


def test_sums_that_nothing_scales_stay_whole_numbers(tmp_path):
    inputs = {"x": floats(3, 40)}
    nodes = [
        node("QuantizeLinear", "x scale zero", "q"),
        node("MatMulInteger", "q w zero", "sums"),
        node("Cast", "sums", to=TensorProto.FLOAT),
    ]
    constants = {"scale": F32(0.03), "zero": np.uint8(120), "w": codes(40, 5)}
    path = save(float_model(nodes, inputs, constants), tmp_path)
    assert_agrees(run(path, inputs), onnx_runtime(path, inputs), tolerance=0)


def test_spelt_out_layers_are_still_recognised_between_dynamic_products(tmp_path):
    inputs = {"x": floats(1, 6, 32)}
    nodes = [
        *(node("MatMul", f"x w{name}", name) for name in "qkv"),
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q keys", "products"),
        node("Div", "products root", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares v", "mixed"),
        node("MatMul", "mixed wo", "h"),
        node("Div", "h root_two", "argument"),
        node("Erf", "argument", "erf"),
        node("Add", "erf one", "gate"),
        node("Mul", "h gate", "gated"),
        node("Mul", "gated half", "active"),
        node("ReduceMean", "active last", "mean"),
        node("Sub", "active mean", "centred"),
        node("Mul", "centred centred", "squares"),
        node("ReduceMean", "squares last", "variance"),
        node("Add", "variance epsilon", "safe"),
        node("Sqrt", "safe", "deviation"),
        node("Div", "centred deviation"),
    ]
    numbers = {"root": 32**0.5, "root_two": 2**0.5, "one": 1, "half": 0.5, "epsilon": 1e-5}
    constants = {f"w{name}": floats(32, 32, seed=ord(name)) / 6 for name in "qkvo"}
    constants |= {name: F32(number) for name, number in numbers.items()} | {"last": ints(-1)}
    path = dynamically(float_model(nodes, inputs, constants), tmp_path, reduce_range=True)
    graph = check(path, inputs, least_psnr=50)
    assert {"attention", "gelu", "layer_norm"} <= set(graph.ops) and "mul" not in graph.ops
    assert len(graph.quantizes()) == len(graph.weights()) == 4


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_dynamic_lstm(per_channel, directions, tmp_path):
    inputs = {"x": floats(5, 2, 32)}
    constants = {"w": floats(directions, 96, 32) / 5, "r": floats(directions, 96, 24) / 5}
    way = ["forward", "bidirectional"][directions - 1]
    nodes = [node("LSTM", "x w r bias", hidden_size=24, direction=way)]
    model = float_model(nodes, inputs, {**constants, "bias": floats(directions, 192)})
    path = dynamically(model, tmp_path, per_channel=per_channel, reduce_range=True)
    assert [x.op_type for x in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    check(path, inputs, least_psnr=45)
    exact = onnx_runtime(model, inputs)["y"]
    assert psnr(run(path, inputs)["y"], exact) > psnr(onnx_runtime(path, inputs)["y"], exact)
    compiled = pippin("compile", path, "-o", tmp_path / "m.mlpackage", "--precision", "fp32")
    assert "stored as floats" in compiled.stderr
    assert_agrees(run(tmp_path / "m.mlpackage", inputs), run(path, inputs), ONE_OP)


def test_quantized_embeddings_with_their_norm(tmp_path):
    ids = np.int32([[3, 0, 49, 7]])
    inputs = {"ids": ids, "segments": ids % 2, "mask": np.int32([[1, 1, 1, 0]])}
    constants = {"words": floats(50, 64), "places": floats(8, 64), "kinds": floats(2, 64)}
    constants |= {"gamma": floats(64), "beta": floats(64, seed=1)}
    names = f"ids segments {' '.join(constants)} mask"
    nodes = [node("com.microsoft.EmbedLayerNormalization", names, "y lengths")]
    path = dynamically(float_model(nodes, inputs, constants), tmp_path)
    assert [x.op_type for x in onnx.load(path).graph.node] == ["QEmbedLayerNormalization"]
    tables = {step.operands[0].codes for step in check(path, inputs).all("gather")}
    assert tables == {"u8[50,64]", "u8[8,64]", "u8[2,64]"}


def test_a_quantized_choice(tmp_path):
    inputs = {"a": floats(4, 5), "b": floats(4, 5, seed=1) * 3, "which": floats(5) > 0}
    model = float_model([node("Where", "which a b")], inputs, {})
    options = {"extra_options": {"ForceQuantizeNoInputCheck": True}}
    path = statically(model, inputs, tmp_path, quant_format=QuantFormat.QOperator, **options)
    assert "QLinearWhere" in [x.op_type for x in onnx.load(path).graph.node]
    check(path, inputs)


def convolutional():
    inputs = {"x": floats(1, 8, 6, 6)}
    nodes = [
        node("Conv", "x w1 b1", "first"),
        node("Transpose", "first", "last", perm=[0, 2, 3, 1]),
        node("Sigmoid", "last", "gate"),
        node("Transpose", "gate", "back", perm=[0, 3, 1, 2]),
        node("Pad", "back pads", "padded"),
        node("Conv", "padded w2 b2", "second"),
        node("Flatten", "second", "flat"),
        node("Gemm", "flat w3 b3", transB=1),
    ]
    shapes = [(16, 8, 3, 3), (16, 16, 3, 3), (10, 256)]
    constants = {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1)}
    for i, shape in enumerate(shapes, 1):
        constants |= {f"w{i}": floats(*shape) / 8, f"b{i}": floats(shape[0], seed=i)}
    return float_model(nodes, inputs, constants), inputs


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({"per_channel": True}, "i8"),
        ({"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}, "u8"),
        ({"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16}, "i16"),
        ({"weight_type": QuantType.QInt4, "per_channel": True}, "i4"),
        ({"quant_format": QuantFormat.QOperator, "per_channel": True}, "i8"),
    ],
)
def test_static_layers_lie_between_their_pairs(options, stored, tmp_path):
    model, inputs = convolutional()
    graph = check(statically(model, inputs, tmp_path, **options), inputs, least_psnr=40)
    assert [weight.split("[")[0] for weight in graph.weights()] == [stored] * 3
    assert len(graph.quantizes()) == 3
    made = [step.operands[0].op for step in graph.all("quantize")[1:]]
    assert made == ["conv", "sigmoid", "conv", "linear"]
    assert "transpose" not in graph.ops and "pad" not in graph.ops


def test_four_bit_codes_made_from_floats(tmp_path):
    inputs = {"x": floats(3, 256)}
    nodes = [
        node("QuantizeLinear", "x step zero", "q"),
        node("DequantizeLinear", "q step zero", "rounded"),
        node("QuantizeLinear", "w scales zeros", "codes", axis=0, block_size=32),
        node("DequantizeLinear", "codes scales zeros", "weight", axis=0, block_size=32),
        node("MatMul", "rounded weight"),
    ]
    constants = {"step": F32(0.2), "w": floats(256, 300), "scales": abs(floats(8, 300)) / 4 + 0.1}
    model = float_model(nodes, inputs, constants)
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.UINT4, [], [7]))
    zeros = helper.make_tensor("zeros", TensorProto.INT4, [8, 300], [1, -2] * 1200)
    model.graph.initializer.append(zeros)
    graph = check(save(model, tmp_path), inputs)
    assert graph.weights() == ["i4[256,300]"]
    assert graph.quantizes()[0].operands[0].op == "clamp"


def test_dynamic_sums_do_not_overflow_in_fp16(tmp_path):
    inputs = {"x": abs(floats(4, 2048))}
    model = float_model([node("MatMul", "x w")], inputs, {"w": abs(floats(2048, 8)) / 64})
    path, package = dynamically(model, tmp_path, reduce_range=True), tmp_path / "m.mlpackage"
    pippin("compile", path, "-o", package, "--precision", "fp16")
    assert psnr(run(package, inputs)["y"], onnx_runtime(path, inputs)["y"]) > 45
