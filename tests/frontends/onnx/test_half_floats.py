"""An operator on float16 rounds once: its result is that of float32, to float16's precision."""

import numpy as np
import pytest
from support.cli import assert_agrees, pippin, run
from support.onnx_models import floats, make_model, node, onnx_runtime, save

LARGE = floats(2, 4, 3, 16) * 200
ROWS = floats(4, 64) * 60
NEAR_LIMIT = np.array([60000, -50000, 40000], np.float32)
CHANNELS = np.ones(4, np.float32)

# The operator, operands whose intermediate values overflow or cancel in float16, and attributes.
CASES = [
    ("Gemm", [ROWS, ROWS], {"alpha": 1 / 1024, "transB": 1}),
    ("com.microsoft.FusedMatMul", [ROWS, ROWS], {"alpha": 1 / 1024, "transB": 1}),
    ("Einsum", [ROWS, ROWS, np.full((4, 2), 1e-3)], {"equation": "ik,jk,jl->il"}),
    ("LRN", [LARGE], {"size": 3}),
    ("Mean", [NEAR_LIMIT] * 3, {}),
    ("Sum", [NEAR_LIMIT, NEAR_LIMIT, -NEAR_LIMIT], {}),
    ("ReduceSumSquare", [np.full(50_000, 1e-4)], {}),
    ("com.microsoft.SkipLayerNormalization", [LARGE[0] * 70, LARGE[0] * 70, np.ones(16)], {}),
    (
        "BatchNormalization",
        [LARGE / 200 + 1000, CHANNELS, CHANNELS, CHANNELS * 1000, CHANNELS * 0.6],
        {},
    ),
    ("Attention", [LARGE, LARGE, LARGE], {"softcap": 30.0, "scale": 1e-5}),
    ("NegativeLogLikelihoodLoss", [np.full((3000, 2), -30.0), np.zeros(3000, np.int64)], {}),
]


def with_floats_as(dtype, arrays):
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


@pytest.mark.parametrize("as_constants", [False, True])
@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_steps_inside_an_operator_are_not_rounded(op, operands, attributes, as_constants, tmp_path):
    narrow = with_floats_as(np.float16, {f"x{i}": x for i, x in enumerate(operands)})
    wide = with_floats_as(np.float32, narrow)
    nodes = [node(op, " ".join(narrow), **attributes)]
    expected = onnx_runtime(make_model(nodes, wide, opset=23), wide)
    inputs, constants = ({}, narrow) if as_constants else (narrow, {})
    path = save(make_model(nodes, inputs, "y", constants, opset=23), tmp_path)
    assert_agrees(run(path, inputs), with_floats_as(np.float16, expected), 1e-3)


def test_an_operator_of_one_step_stays_in_float16(tmp_path):
    weights = with_floats_as(np.float16, {"w": floats(8, 8), "bias": floats(8)})
    nodes = [node("Gemm", "x w bias", "dense"), node("Softmax", "dense")]
    path = save(make_model(nodes, {"x": (np.float16, [2, 8])}, "y", weights), tmp_path)
    text = pippin("inspect", path, "--ir").stdout
    assert "linear(" in text
    assert "f32" not in text
