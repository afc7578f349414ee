"""Each MIL operation, from packages that coremltools wrote."""

import functools

import pytest
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from frontends.coreml.cases import RELEASES, Batch, expected_results
from frontends.coreml.op_cases import CASES
from frontends.coreml.packages import operation_types
from support.cli import ONE_OP, assert_agrees

# These are not functions of their inputs alone, and have tests in test_features.py.
TESTED_ELSEWHERE = {"classify", "read_state"} | {
    f"random_{name}" for name in ["bernoulli", "categorical", "normal", "uniform"]
}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operations")

    @functools.cache
    def attempt(ios):
        try:
            return Batch(CASES, ios, folder)
        except Exception as error:  # Kept, so that each case does not convert it all again.
            return error

    def get(ios):
        if isinstance(attempt(ios), Exception):
            raise attempt(ios).with_traceback(None)
        return attempt(ios)

    return get


@pytest.mark.parametrize(
    ("index", "ios"),
    [
        pytest.param(index, ios, id=f"{case.name}-{index}-ios{ios}")
        for index, case in enumerate(CASES)
        for ios in case.releases()
    ],
)
def test_agrees_with_its_judge(batch, index, ios):
    expected = expected_results(CASES[index], ios)
    actual = batch(ios).results(index)
    assert_agrees(dict(enumerate(actual)), dict(enumerate(expected)), ONE_OP)


def test_every_operation_that_coremltools_defines_has_a_case(batch):
    written = set().union(*(operation_types(batch(ios).package) for ios in RELEASES))
    defined = {name for name in SSAOpRegistry.core_ops if not name.startswith("_")}
    assert defined - written == TESTED_ELSEWHERE
