"""The onnx package's node tests: each gives the right answer, or is refused by name."""

import re
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from support.cli import PIPPIN, assert_agrees, refusal, run
from support.onnx_models import onnx_runtime, save
from support.onnx_node_tests import CORE_TYPES, FOLDER, all_cases, tolerance_for
from validate_mlpackage import package_faults

ALL = all_cases()
CASES = [case for case in ALL if case.uses_only(CORE_TYPES | {TensorProto.DOUBLE})]

# A pattern of test names, and what the refusal must name.
REFUSED = {
    r"bernoulli.*_expanded": "RandomUniformLike",
    r"bernoulli": "Bernoulli",
    r"image_decoder": "ImageDecoder",
    r"tfidfvectorizer": "TfIdfVectorizer",
    r"training_dropout(?!_zero_ratio)": "Dropout in training mode",
    r"resize_downsample_scales_.*_align_corners": "Resize with align_corners",
    r"affine_grid_3d_align_corners_expanded": "(If)",
}

# These store values that wrap where the operator saturates, or that have only four digits.
JUDGED_BY_ONNX_RUNTIME = r"test_(qlinearmatmul_.D_int8|averagepool_2d_ceil_last_window)"


def expected_refusal(case):
    return next(
        (text for name, text in REFUSED.items() if re.match(f"test_{name}", case.name)), None
    )


def expected_outputs(case):
    if not re.match(JUDGED_BY_ONNX_RUNTIME, case.name):
        return case.arrays("output")
    model, inputs = case.as_exported()
    for tensor in model.graph.initializer:  # It has no kernel for scales in half precision.
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f4"), tensor.name)
            )
    del model.graph.input[1:]
    return onnx_runtime(model, inputs)


def each(cases):
    """Spelt-out copies of other cases only run in the full sweep."""
    return pytest.mark.parametrize(
        "case",
        [pytest.param(c, id=c.name[5:], marks=[] if c.op else [pytest.mark.slow]) for c in cases],
    )


@each(CASES)
def test_case(case, tmp_path):
    model, inputs = FOLDER / case.name / "model.onnx", case.arrays("input")
    if text := expected_refusal(case):
        np.savez(tmp_path / "in.npz", **inputs)
        assert text in refusal("run", model, "-i", tmp_path / "in.npz")
    else:
        expected = expected_outputs(case)
        assert_agrees(run(model, inputs), expected, tolerance_for(expected))


@each([c for c in CASES if c.op and len(c.model.graph.input) > 1 and not expected_refusal(c)])
def test_case_with_constant_operands(case, tmp_path):
    model, inputs = case.as_exported()
    expected = expected_outputs(case)
    assert_agrees(run(save(model, tmp_path), inputs), expected, tolerance_for(expected))


def test_at_least_97_percent_give_the_stored_answer():
    core = [case for case in CASES if case.uses_only(CORE_TYPES)]
    assert len(core) > 1300
    others = [c for c in core if expected_refusal(c) or re.match(JUDGED_BY_ONNX_RUNTIME, c.name)]
    assert len(others) <= 0.03 * len(core)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name[5:], marks=[] if i % 10 == 0 else [pytest.mark.slow])
        for i, case in enumerate(CASES)
        if not expected_refusal(case) and case.uses_only(CORE_TYPES)
    ],
)
def test_case_through_core_ml(case, tmp_path):
    """What lowers gives a valid package and the same answer; the rest says what blocks it."""
    expected = expected_outputs(case)
    forms = [(case.model, case.arrays("input"))]
    if case.op and len(case.model.graph.input) > 1:
        forms.append(case.as_exported())
    for model, inputs in forms:
        package = tmp_path / "model.mlpackage"
        command = [PIPPIN, "compile", save(model, tmp_path), "-o", package, "--precision", "fp32"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            assert list(package_faults(package, strict=True)) == []
            assert_agrees(run(package, inputs), expected, tolerance_for(expected))
        else:
            assert result.returncode == 2, result.stderr
            assert "Core ML" in result.stderr
