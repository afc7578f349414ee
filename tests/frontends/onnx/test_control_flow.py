"""If, Loop, Scan and the sequences that PyTorch's exporter writes around them."""

import numpy as np
import pytest
from support.cli import assert_agrees, refusal, run
from support.onnx_models import (
    assert_runs_like_onnx_runtime,
    floats,
    ints,
    make_graph,
    make_model,
    node,
    save,
)

F32 = np.float32
TRUE, FALSE = np.array(True), np.array(False)
LOOP_INPUTS = {"i": np.array(0), "go": TRUE}


def choose(condition, output, then_node, else_node):
    then_branch, else_branch = (
        make_graph([n], outputs=n.output[0]) for n in (then_node, else_node)
    )
    return node("If", condition, output, then_branch=then_branch, else_branch=else_branch)


def refusal_to_run(path, inputs):
    np.savez(path.parent / "in.npz", **inputs)
    return refusal("run", path, "-i", path.parent / "in.npz")


@pytest.mark.parametrize("flag", [TRUE, FALSE])
def test_branches_read_outer_values_and_differ_in_size(flag, tmp_path):
    branch = choose("flag", "z", node("Concat", "r w", "t", axis=0), node("Neg", "r", "e"))
    nodes = [node("Relu", "x", "r"), branch, node("Softmax", "z", axis=0)]
    inputs = {"x": floats(2, 3), "flag": flag}
    model = make_model(nodes, inputs, constants={"w": floats(1, 3)})
    assert_runs_like_onnx_runtime(save(model, tmp_path), inputs)


def test_only_the_branch_taken_has_to_fit(tmp_path):
    x = floats(2, 3)
    branch = choose("flag", "y", node("Neg", "x", "t"), node("MatMul", "x x", "square"))
    path = save(make_model([branch], {"x": x, "flag": TRUE}), tmp_path)
    assert_agrees(run(path, {"x": x, "flag": TRUE}), {"y": -x})
    assert "node 'square' (MatMul)" in refusal_to_run(path, {"x": x, "flag": FALSE})


def squeeze_if_one(*rest):
    """PyTorch's `x.squeeze(1)` on a dynamic axis, which leaves `s`."""
    nodes = [
        node("Shape", "x", "size", start=1),
        node("Equal", "size one", "is_one"),
        choose("is_one", "s", node("Squeeze", "x one", "t"), node("Identity", "x", "e")),
    ]
    return make_model([*nodes, *rest], {"x": (F32, [3, "n"])}, constants={"one": ints(1)})


@pytest.mark.parametrize("width", [1, 4])
def test_branches_of_different_rank(width, tmp_path):
    model = squeeze_if_one(node("Softmax", "s", "p"), node("Flatten", "p", axis=0))
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": floats(3, width)})


@pytest.mark.parametrize("width", [1, 4])
def test_an_output_takes_the_rank_of_its_branch(width, tmp_path):
    model = squeeze_if_one(node("Relu", "s"))
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": floats(3, width)})


def test_a_sequence_that_is_read_again_keeps_its_items(tmp_path):
    nodes = [
        node("SequenceConstruct", "x", "base"),
        node("Identity", "base", "alias"),
        node("SequenceInsert", "base a", "longer"),
        node("SequenceInsert", "base b zero", "other"),
        node("SequenceErase", "longer zero", "shorter"),
        node("SequenceInsert", "shorter b", "last"),
    ]
    kept = ["alias", "longer", "other", "last"]
    nodes += [node("ConcatFromSequence", name, f"{name}_joined", axis=0) for name in kept]
    inputs, constants = {"x": floats(2)}, {"a": floats(3), "b": floats(4), "zero": np.array(0)}
    model = make_model(nodes, inputs, " ".join(f"{name}_joined" for name in kept), constants)
    assert_runs_like_onnx_runtime(save(model, tmp_path), inputs)


@pytest.mark.parametrize("limit", [1, 3, 50])
def test_loop_with_a_growing_value_and_an_early_exit(limit, tmp_path):
    body = make_graph(
        [
            node("Concat", "grown x", "longer", axis=0),
            node("ReduceSum", "longer", "sum", keepdims=0),
            node("Less", "i five", "again"),
        ],
        {**LOOP_INPUTS, "grown": (F32, [None])},
        "again longer sum",
    )
    inputs = {"x": floats(2), "limit": np.array(limit)}
    nodes = [node("Loop", "limit true x", "y sums", body=body)]
    model = make_model(nodes, inputs, "y sums", {"five": np.array(5), "true": TRUE})
    assert_runs_like_onnx_runtime(save(model, tmp_path), inputs)


def test_scan_along_other_axes_and_backwards(tmp_path):
    row = floats(2)
    nodes = [node("Add", "total item", "next"), node("Neg", "next", "out")]
    body = make_graph(nodes, {"total": row, "item": row}, "next out")
    options = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    scan = node("Scan", "start x", "y all", body=body, num_scan_inputs=1, **options)
    model = make_model([scan], {"x": (F32, [2, "n"])}, "y all", {"start": row})
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": floats(2, 5)})


def test_sequence_operators(tmp_path):
    double = make_graph(
        [node("Add", "item item", "twice")], {"item": (F32, None)}, {"twice": (F32, None)}
    )
    nodes = [
        node("SplitToSequence", "x two", "parts", axis=1),
        node("SequenceErase", "parts zero", "fewer"),
        node("SequenceInsert", "fewer x last", "more"),
        node("SequenceMap", "more", "doubled", body=double),
        node("ConcatFromSequence", "doubled", axis=1),
        node("SequenceLength", "doubled", "length"),
        node("SplitToSequence", "x", "columns", axis=1, keepdims=0),
        node("SequenceAt", "columns index", "column"),
    ]
    constants = {"two": np.array(2), "zero": np.array(0), "last": np.array(-1)}
    inputs = {"x": floats(3, 5), "index": np.array(-2)}
    model = make_model(nodes, {**inputs, "x": (F32, ["n", 5])}, "y length column", constants)
    assert_runs_like_onnx_runtime(save(model, tmp_path), inputs)


def appending_loop(declared, new_axis):
    """`for i in range(len(x)): rows.append(x[i] * 2)`, then `cat` or `stack`."""
    nodes = [
        node("SequenceAt", "rows i", "row"),
        node("Add", "row row", "twice"),
        node("SequenceInsert", "list twice", "longer"),
        node("Identity", "go", "again"),
    ]
    body = make_graph(nodes, {**LOOP_INPUTS, "list": None}, "again longer")
    nodes = [
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SequenceLength", "rows", "count"),
        node("SequenceEmpty", "", "empty"),
        node("Loop", "count true empty", "full", body=body),
        node("ConcatFromSequence", "full", axis=1, new_axis=new_axis),
    ]
    return make_model(nodes, {"x": (F32, declared)}, constants={"true": TRUE})


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("length", [4, "n"])
def test_loop_that_appends_to_a_list(length, new_axis, tmp_path):
    model = appending_loop([length, 2, 3], new_axis)
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": floats(4, 2, 3)})
