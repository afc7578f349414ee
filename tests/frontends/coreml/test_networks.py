"""The older NeuralNetwork format."""

import numpy as np
import pytest
import torch
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder, quantization_utils
from frontends.coreml.cases import Batch, expected_results
from frontends.coreml.op_cases import CASES
from frontends.coreml.packages import ct, floats
from support.cli import ONE_OP, assert_agrees, refusal, run
from torch.nn import functional as F

# Operations that coremltools cannot put in a NeuralNetwork, or for which it needs a layer that
# Pippin does not read.
LEFT_OUT = [
    "affine",
    "resample",
    "resize_nearest_neighbor",
    "crop_resize",
    "cond",
    "while_loop",
    "lists",
    "scatter",
    "scatter_nd",
    "scatter_along_axis",
    "non_zero",
    "one_hot",
    "reverse_sequence",
    "range_1d",
    "conv_quantized",
    "gru",
    "lstm",
    "rnn",
    "non_maximum_suppression",
    "space_to_batch",
    "batch_to_space",
]


def is_changed_by_the_converter(case):
    """Whether the network that coremltools writes computes something else than the operation."""
    constants = case.constants
    no_fp16 = constants.get("dtype") == "fp16"
    no_scalars = case.name == "gather" and case.inputs["indices"].ndim == 0
    made_empty = case.name == "slice_by_size"  # Begin -2 and size 2 become the bounds -2 and 0.
    made_bilinear = "nearest" in case.name and constants.get("scale_factor_height") == 1.5
    return no_fp16 or no_scalars or made_empty or made_bilinear


def fits_a_network(case):
    computed_bounds = "begin" in case.inputs
    volume = case.name == "conv" and case.inputs["x"].ndim == 5
    half_pixel = case.constants.get("sampling_mode") == "UNALIGN_CORNERS"
    return 15 in case.ios and not (case.name in LEFT_OUT or computed_bounds or volume or half_pixel)


NETWORK_CASES = [c for c in CASES if fits_a_network(c) and not is_changed_by_the_converter(c)]


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    return Batch(NETWORK_CASES, 14, tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize("index", range(len(NETWORK_CASES)), ids=[c.name for c in NETWORK_CASES])
def test_converted_operation_agrees_with_its_judge(batch, index):
    expected = expected_results(NETWORK_CASES[index], 15)
    actual = batch.results(index)
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected):  # A network has neither scalars nor integers.
        assert_agrees(
            {"y": got.astype(np.float32)}, {"y": np.atleast_1d(want).astype(np.float32)}, ONE_OP
        )


X = floats(4, 6, 6)
T = torch.from_numpy
LINEAR, TABLE = "_linear_quantization", "_lookup_table_quantization_linear"


def builder(outputs=("y",), shape=X.shape, **options):
    """A network of the first kind, in which every value is [sequence, batch, C, H, W]."""
    described = [(name, None) for name in outputs]
    return NeuralNetworkBuilder(
        [("x", datatypes.Array(*shape))], described, use_float_arraytype=True, **options
    )


def saved(spec, folder):
    path = folder / "network.mlmodel"
    path.write_bytes(spec.SerializeToString())
    return path


def test_layers_that_only_early_converters_wrote(tmp_path):
    x, w, per_channel = T(X), floats(5, X.size), floats(4)
    pixels = x.permute(1, 2, 0)
    layers = {
        "inner_product": (
            {"W": w, "b": None, "input_channels": X.size, "output_channels": 5, "has_bias": False},
            (T(w) @ x.flatten())[:, None, None],
        ),
        "flatten": ({"mode": 1}, pixels.reshape(-1, 1, 1)),
        "reshape": (
            {"target_shape": (2, 8, 9), "mode": 1},
            pixels.reshape(8, 9, 2).permute(2, 0, 1),
        ),
        "permute": ({"dim": (0, 3, 1, 2)}, x.permute(2, 0, 1)),
        "softmax": ({}, x.softmax(0)),
        "scale": (
            {"W": per_channel, "b": X, "has_bias": True, "shape_scale": [4], "shape_bias": X.shape},
            x * T(per_channel)[:, None, None] + x,
        ),
        "bias": ({"b": X[:1], "shape_bias": (1, 6, 6)}, x + x[:1]),
        "slice": ({"axis": "height", "start_index": 1, "end_index": -1, "stride": 2}, x[:, 1:-1:2]),
        "reduce": ({"axis": "HW", "mode": "l1"}, x.abs().sum((1, 2), keepdim=True)),
        "unary": ({"mode": "power", "alpha": 2, "scale": 3, "shift": 1}, (3 * x + 1) ** 2),
        "pooling": (
            {
                "height": 3,
                "width": 3,
                "stride_height": 2,
                "stride_width": 2,
                "layer_type": "MAX",
                "padding_type": "INCLUDE_LAST_PIXEL",
            },
            F.max_pool2d(x, 3, 2, ceil_mode=True),
        ),
    }
    network = builder(layers)
    for name, (options, _) in layers.items():
        getattr(network, f"add_{name}")(name=name, input_name="x", output_name=name, **options)
    expected = {name: result.numpy() for name, (_, result) in layers.items()}
    assert_agrees(run(saved(network.spec, tmp_path), {"x": X}), expected, ONE_OP)


@pytest.mark.parametrize(("bits", "mode"), [(16, LINEAR), (8, LINEAR), (5, LINEAR), (3, TABLE)])
def test_quantized_weights_agree_with_the_dequantized_ones(tmp_path, bits, mode):
    network = builder()
    network.add_convolution(
        "conv",
        4,
        6,
        3,
        3,
        1,
        1,
        "same",
        1,
        floats(3, 3, 4, 6),
        None,
        False,
        input_name="x",
        output_name="y",
    )
    spec = network.spec
    quantization_utils._quantize_spec_weights(spec, bits, mode)
    y = run(saved(spec, tmp_path), {"x": X})

    weights = spec.neuralNetwork.layers[0].convolution.weights
    assert not weights.floatValue
    if bits != 16:
        quantization_utils._dequantize_wp(weights, (6, 4, 3, 3))
    values = np.frombuffer(weights.float16Value, np.float16) if bits == 16 else weights.floatValue
    w = np.array(values, np.float32).reshape(6, 4, 3, 3)
    assert_agrees(y, {"y": F.conv2d(T(X), T(w), padding=1).numpy()}, ONE_OP)


def test_image_classifier_scales_its_pixels(tmp_path):
    network = builder(shape=(3, 1, 1), mode="classifier")
    network.add_softmax("softmax", "x", "y")
    network.set_class_labels(["blue", "green", "red"], "label")
    network.set_pre_processing_parameters(["x"], is_bgr=True, red_bias=2, image_scale=0.01)
    pixel = np.array([100, 200, 50], np.float32)
    outputs = run(saved(network.spec, tmp_path), {"x": pixel.reshape(1, 3, 1, 1)})
    assert_agrees(
        outputs, {"y": torch.tensor([1, 2, 2.5]).softmax(0).numpy(), "label": np.array(2)}
    )


def test_unread_layers_are_listed_at_once(tmp_path):
    network = builder()
    network.add_sequence_repeat("first", 2, "x", "t")
    network.add_custom(
        "second", ["t"], ["y"], ct.proto.NeuralNetwork_pb2.CustomLayerParams(className="Mine")
    )
    message = refusal("run", saved(network.spec, tmp_path))
    assert "'sequenceRepeat', first in 'first'" in message
    assert "'custom', first in 'second'" in message
