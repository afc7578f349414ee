"""The onnx package's node tests: each gives the right answer, or is refused by name."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest
import tomllib
from onnx import TensorProto
from support.cli import assert_agrees, pippin, refusal, run
from support.onnx_models import onnx_runtime, save
from support.onnx_node_tests import CORE_TYPES, FOLDER, all_cases, tolerance_for
from validate_mlpackage import package_faults

from pippin import Error, load

ALL = all_cases()
CASES = [case for case in ALL if case.uses_only(CORE_TYPES | {TensorProto.DOUBLE})]

# A pattern of test names, and what the refusal must name.
REFUSED = {
    r"dequantize_?packed": "DequantizePacked",
    r"image_decoder": "ImageDecoder",
    r"tfidfvectorizer": "TfIdfVectorizer",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "disagree",
    r"resize_downsample_scales_.*_align_corners": "Resize with align_corners",
    r"affine_grid_3d_align_corners_expanded": "(If)",
}

CORE_ML_REFUSALS = [
    (form, f"test_{pattern}", reason)
    for reason, forms in tomllib.loads(
        Path(__file__).with_name("core_ml_refusals.toml").read_text()
    ).items()
    for form, patterns in forms.items()
    for pattern in patterns.split()
]

# This one stores only four digits.
JUDGED_BY_ONNX_RUNTIME = "test_averagepool_2d_ceil_last_window"

# These store one draw, which nothing can repeat. test_random.py checks the distribution.
RANDOM = "test_bernoulli"


def expected_refusal(case):
    return next(
        (text for name, text in REFUSED.items() if re.match(f"test_{name}", case.name)), None
    )


def expected_outputs(case):
    if case.name.startswith(JUDGED_BY_ONNX_RUNTIME):
        return onnx_runtime(case.model, case.arrays("input"))
    return case.arrays("output")


def assert_gives_its_answer(case, actual):
    expected = expected_outputs(case)
    if case.name.startswith(RANDOM):
        assert np.isin(actual["y"], [0, 1]).all()
        assert (actual["y"].dtype, actual["y"].shape) == (expected["y"].dtype, expected["y"].shape)
    else:
        assert_agrees(actual, expected, tolerance_for(expected))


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
        assert_gives_its_answer(case, run(model, inputs))


@each([c for c in CASES if c.op and len(c.model.graph.input) > 1 and not expected_refusal(c)])
def test_case_with_constant_operands(case, tmp_path):
    model, inputs = case.as_exported()
    assert_gives_its_answer(case, run(save(model, tmp_path), inputs))


def test_none_is_wrong_and_at_least_97_percent_give_the_stored_answer():
    """This runs every case, the spelt-out ones too, in one process."""
    core = [case for case in CASES if case.uses_only(CORE_TYPES)]
    assert len(core) > 1800
    stored = 0
    for case in core:
        try:
            actual = load(FOLDER / case.name / "model.onnx", threads=1).predict(
                case.arrays("input")
            )
        except Error:
            assert expected_refusal(case), case.name
            continue
        assert_gives_its_answer(case, actual)
        stored += not case.name.startswith((RANDOM, JUDGED_BY_ONNX_RUNTIME))
    print(f"{stored} of {len(core)} give the stored answer")
    assert stored >= 0.97 * len(core)


def core_ml_refusal(case, form):
    reasons = (
        reason
        for listed_form, pattern, reason in CORE_ML_REFUSALS
        if listed_form == form and fnmatchcase(case.name, pattern)
    )
    return next(reasons, None)


def test_every_listed_refusal_names_a_case():
    for _, pattern, _ in CORE_ML_REFUSALS:
        assert any(fnmatchcase(case.name, pattern) for case in CASES), pattern


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name[5:], marks=[] if i % 10 == 0 else [pytest.mark.slow])
        for i, case in enumerate(CASES)
        if not expected_refusal(case) and case.uses_only(CORE_TYPES)
    ],
)
def test_case_through_core_ml(case, tmp_path):
    """A case gives a valid package and the same answer, or is refused for the reason listed."""
    forms = {"given": (case.model, case.arrays("input"))}
    if case.op and len(case.model.graph.input) > 1:
        forms["exported"] = case.as_exported()
    for form, (model, inputs) in forms.items():
        package = tmp_path / "model.mlpackage"
        command = ["compile", save(model, tmp_path), "-o", package, "--precision", "fp32"]
        if reason := core_ml_refusal(case, form):
            assert reason in refusal(*command), form
        else:
            pippin(*command)
            assert list(package_faults(package, strict=True)) == []
            assert_gives_its_answer(case, run(package, inputs))
