"""The onnx package's node tests: each gives the right answer, or is refused by name."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from support.cli import assert_agrees, refusal, run
from support.onnx_models import save
from support.onnx_node_tests import CORE_TYPES, FOLDER, all_cases, tolerance_for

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
}


def expected_refusal(case):
    return next((text for name, text in REFUSED.items() if re.match(f"test_{name}", case.name)), None)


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
        expected = case.arrays("output")
        assert_agrees(run(model, inputs), expected, tolerance_for(expected))


@each([c for c in CASES if c.op and len(c.model.graph.input) > 1 and not expected_refusal(c)])
def test_case_with_constant_operands(case, tmp_path):
    model, inputs = case.as_exported()
    expected = case.arrays("output")
    assert_agrees(run(save(model, tmp_path), inputs), expected, tolerance_for(expected))


def test_at_least_97_percent_are_answered():
    core = [case for case in CASES if case.uses_only(CORE_TYPES)]
    assert len(core) > 1300
    assert sum(not expected_refusal(case) for case in core) >= 0.97 * len(core)
