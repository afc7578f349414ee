"""A package checks for itself what would otherwise come out wrong, since no runner comes first."""

import numpy as np
import pytest
import torch
from support.cli import pippin, refusal, run
from support.lowering import as_an_app_sees_it, compile_package
from support.onnx_models import floats

LOWEST = np.iinfo(np.int32).min


def stop(path, inputs, *options):
    """The message with which a run stops."""
    np.savez(path.with_suffix(".npz"), **inputs)
    return refusal("run", path, "-i", path.with_suffix(".npz"), *options)


def narrowed(inputs):
    return {name: x.astype(np.int32) if x.dtype == np.int64 else x for name, x in inputs.items()}


def assert_fails_in_an_app(path, inputs, target):
    bare = as_an_app_sees_it(path)
    if target >= "ios17":
        assert "out of range" in stop(bare, narrowed(inputs))
        return
    for output in run(bare, narrowed(inputs)).values():
        assert (np.isnan(output) if output.dtype.kind == "f" else output == LOWEST).all()


@pytest.mark.parametrize("target", ["ios15", "ios17"])
def test_an_integer_that_would_overflow_fails_the_call(graph, target):
    text = "(int64[2] x) => (y, z) { y = Mul(x, thousand) z = Cast<to=1>(x) }"
    package = graph(text, thousand=1000).lowered(target=target, x=np.array([2_147_483, -7]))
    for large in [2_147_484, -3_000_000]:
        assert "'x'" in stop(package.path, {"x": np.array([1, large])})
        assert_fails_in_an_app(package.path, {"x": np.array([1, large])}, target)


@pytest.mark.parametrize("target", ["ios16", "ios18"])
@pytest.mark.parametrize(
    ("body", "largest", "too_large"),
    [
        ("y = Cast<to=7>(x)", 2**31 - 128, 2**31),
        ("i = Cast<to=7>(x) y = Mul(i, thousand)", 2e6, -3e6),
        ("n = Cast<to=6>(x) i = Cast<to=7>(n) y = Mul(i, thousand)", 2e6, 3e6),
    ],
)
def test_a_float_too_large_to_cast_fails_the_call(graph, target, body, largest, too_large):
    model = graph(f"(float[2] x) => (y) {{ {body} }}", thousand=1000)
    package = model.lowered(target=target, x=np.float32([largest, -2.5]))
    inputs = {"x": np.float32([0, too_large])}
    message = stop(package.path, inputs)
    assert "32 bits" in message and "Cast" in message
    assert_fails_in_an_app(package.path, inputs, target)
    model.program("--keep-small-partitions", **inputs)


def test_a_float_beyond_fp16_passes_its_check(graph):
    text = "(float[1,2] x) => (y) { m = MatMul(x, w) s = Mul(m, scale) y = Cast<to=7>(s) }"
    model = graph(text, w=[[2.0, 0.0], [0.0, -4.0]], scale=[[1024.0, 2048.0]])
    package = compile_package(model.path, model.new_path(".mlpackage"))
    assert run(package.path, {"x": np.float32([[64, 128]])})["y"].tolist() == [[2**17, -(2**20)]]


def test_safe_integers_need_no_check(graph):
    text = """(float[3,4] x, int64[3] mask) => (a, b, c) {
        best = ArgMax<axis=1>(x) a = GatherElements<axis=1>(x, best)
        s = Sigmoid(x) b = Cast<to=7>(s) c = Cast<to=1>(mask) }"""
    package = graph(text).lowered()
    assert "gather" not in package.types
    assert not package.only("gather_along_axis").inputs["validate_indices"]


def test_an_integer_divisor_of_zero_fails_the_call(graph):
    model = graph("(int32[2] a, int32[2] b) => (y) { y = Div(a, b) }")
    package = model.lowered(b=np.int32([2, -3]))
    assert package.only("gather").inputs["validate_indices"]
    assert "zero" in stop(package.path, {"a": np.int32([1, 2]), "b": np.int32([1, 0])})


@pytest.mark.parametrize("target", ["ios16", "ios17"])
def test_an_assertion_of_the_source_is_kept_through_two_compiles(tmp_path, target):
    class Root(torch.nn.Module):
        def forward(self, x):
            torch._assert_async((x >= 0).all(), "no root of a negative number")
            return x.abs().sqrt()

    source = tmp_path / "root.pt2"
    torch.export.save(torch.export.export(Root(), (torch.ones(3),)), source)
    for name in ["first", "second"]:
        options = ["--min-os", target, "--precision", "fp32"]
        source = compile_package(source, tmp_path / f"{name}.mlpackage", *options).path
        (root,) = run(source, {"x": np.float32([4, 0, 9])}).values()
        assert root.tolist() == [2, 0, 3]
        assert "no root of a negative" in stop(source, {"x": np.float32([4, -1, 9])})
        assert_fails_in_an_app(source, {"x": np.float32([4, -1, 9])}, target)


INDEXING = {
    "gather": ("int64[2] i", "y = Gather(x, i)", [3, -4], [0, -6]),
    "coordinates": ("int64[1,2] i", "y = GatherND(x, i)", [[3, -5]], [[0, 7]]),
    "coordinates below": ("int64[1,2] i", "y = GatherND(x, i)", [[-4, 4]], [[2, -6]]),
    "batches": ("int64[4,1] i", "y = GatherND<batch_dims=1>(x, i)", [[4]] * 4, [[5]] + [[0]] * 3),
    "elements": ("int64[1,2] i", "y = GatherElements<axis=1>(x, i)", [[4, -5]], [[0, -7]]),
    "scatter": ("int64[1,2] i", "y = ScatterND(x, i, one)", [[3, 4]], [[0, 5]]),
    "scatter elements": ("int64[1,1] i", "y = ScatterElements<axis=1>(x, i, ones)", [[4]], [[5]]),
}


@pytest.mark.parametrize("target", ["ios16", "ios17"])
@pytest.mark.parametrize("case", INDEXING)
def test_a_bad_index_reads_no_other_row(graph, case, target):
    declared, body, good, bad = INDEXING[case]
    model = graph(f"(float[4,5] x, {declared}) => (y) {{ {body} }}", one=[1.0], ones=[[1.0]])
    inputs = {"x": floats(4, 5), "i": np.array(bad)}
    package = model.lowered(target=target, i=np.array(good))
    assert "out of range" in stop(package.path, inputs)
    assert_fails_in_an_app(package.path, inputs, target)
    if target == "ios17":
        (lookup,) = [op for op in package.operations if op.type.startswith(("gather", "scatter"))]
        assert lookup.inputs["validate_indices"]

    program = model.program("--min-os", target, "--keep-small-partitions", i=np.array(good))
    assert "out of range" in stop(program, inputs, "--simulate")
    again = model.new_path(".mlpackage")
    pippin("compile", package.path, "-o", again)
    assert "out of range" in stop(again, inputs)


@pytest.mark.parametrize("target", ["ios15", "ios17"])
def test_checked_positions_are_still_index_arithmetic(graph, target):
    text = """(int64[1,6] mask) => (y) {
        count = CumSum(mask, one) at = Mul(count, mask) y = Gather(table, at) }"""
    model = graph(text, one=1, table=floats(4, 2))
    package = model.lowered(target=target, mask=np.array([[1, 1, 1, 0, 0, 0]]))
    assert "out of range" in stop(package.path, {"mask": np.ones((1, 6), np.int64)})
