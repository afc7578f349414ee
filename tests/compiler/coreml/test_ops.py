"""Every lowering, at fixed and at flexible sizes, for each target and precision."""

import pytest
from compiler.coreml import array_cases, layer_cases  # noqa: F401  They fill CASES.
from compiler.coreml.cases import CASES
from support.lowering import SIZES, TARGETS


def check(graph, name, target, precision, flexible):
    text, constants = CASES[name]
    model = graph(text, **constants)
    sizes = {axis: f"{size}..9" for axis, size in SIZES.items()} if flexible else SIZES
    package = model.lowered(*model.shape_options(**sizes), target=target, precision=precision)
    if flexible:
        model.compare(package.path, model.inputs(n=4, m=5, h=8, w=9), precision)


@pytest.mark.parametrize("name", CASES)
def test_at_fixed_sizes_on_the_oldest_target(graph, name):
    check(graph, name, "ios15", "fp32", flexible=False)


@pytest.mark.parametrize("name", CASES)
def test_at_flexible_sizes_on_the_default_target(graph, name):
    check(graph, name, "ios17", "fp32", flexible=True)


@pytest.mark.parametrize("name", CASES)
def test_in_fp16_on_the_newest_target(graph, name):
    check(graph, name, "ios26", "fp16", flexible=False)


OTHER_TARGETS = [
    (target, precision)
    for target in TARGETS
    for precision in ["fp16", "fp32"]
    if (target, precision) not in [("ios15", "fp32"), ("ios17", "fp32"), ("ios26", "fp16")]
]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "precision"), OTHER_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_on_the_other_targets(graph, name, target, precision):
    check(graph, name, target, precision, flexible=target in ("ios16", "ios18"))
