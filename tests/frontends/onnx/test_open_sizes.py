"""Open sizes that decide a rank, or that pass through many layers."""

import numpy as np
import pytest
from support.cli import assert_agrees, pippin, refusal, run
from support.onnx_models import (
    assert_runs_like_onnx_runtime,
    floats,
    ints,
    make_graph,
    make_model,
    node,
    onnx_runtime,
    save,
)

F32 = np.float32
END = np.iinfo(np.int64).max


@pytest.fixture
def classifier(tmp_path):
    """Pools, squeezes whatever is 1, and goes on."""
    nodes = [
        node("GlobalAveragePool", "x", "pooled"),
        node("Squeeze", "pooled", "features"),
        node("MatMul", "features w", "scores"),
        node("Softmax", "scores"),
        node("ReduceSum", "features", "total", keepdims=0),
    ]
    model = make_model(nodes, {"x": (F32, ["batch", 4, 3, 3])}, "y total", {"w": floats(4, 5)})
    return save(model, tmp_path)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("route", ["source", "reference", "program", "package"])
def test_a_bare_squeeze_drops_the_batch_only_if_it_is_one(classifier, route, batch):
    inputs = {"x": floats(batch, 4, 3, 3)}
    path, options = classifier, ["--reference"] if route == "reference" else []
    if route == "program":
        path, options = classifier.with_suffix(".pippin"), ["--simulate"]
        sizes = ["--shape", "x=1x4x3x3", "--shape", "x=3x4x3x3", "--keep-small-partitions"]
        pippin("compile", classifier, "-o", path, "--precision", "fp32", *sizes)
    if route == "package":
        path = classifier.with_suffix(".mlpackage")
        sizes = ["--shape", "x=1x4x3x3" if batch == 1 else "x=2..8x4x3x3"]
        pippin("compile", classifier, "-o", path, "--precision", "fp32", *sizes)
    assert_agrees(run(path, inputs, *options), onnx_runtime(classifier, inputs))


def test_a_squeezed_output_is_listed_with_its_batch(classifier):
    assert "f32[batch,5]" in pippin("inspect", classifier).stdout


def test_a_package_cannot_have_two_ranks(classifier):
    package = classifier.with_suffix(".mlpackage")
    message = refusal("compile", classifier, "-o", package, "--shape", "x=1..8x4x3x3")
    assert "the rank of this output depends on sizes" in message


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 3), (2, 1, 1), (2, 1, 3)])
def test_a_bare_squeeze_of_two_open_axes(shape, tmp_path):
    model = make_model([node("Squeeze", "x")], {"x": (F32, ["batch", 1, "length"])})
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": floats(*shape)})


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_bare_squeeze_of_a_size_that_depends_on_data(count, tmp_path):
    nodes = [node("NonZero", "x", "places"), node("Squeeze", "places", "i"), node("Gather", "x i")]
    inputs = {"x": (np.arange(4) < count).astype(F32)}
    assert_runs_like_onnx_runtime(save(make_model(nodes, inputs), tmp_path), inputs)


def test_a_rank_that_would_leave_a_loop_stops_the_run(tmp_path):
    body = make_graph(
        [node("Identity", "go", "again"), node("Squeeze", "x", "row")],
        {"turn": (np.int64, []), "go": (np.bool_, [])},
        "again row",
    )
    loop = node("Loop", "turns _", body=body)
    path = save(make_model([loop], {"x": (F32, ["n", 3])}, "y", {"turns": np.int64(2)}), tmp_path)
    assert_runs_like_onnx_runtime(path, {"x": floats(2, 3)})
    np.save(tmp_path / "x.npy", floats(1, 3))
    assert "a Squeeze without axes" in refusal("run", path, "-i", tmp_path / "x.npy")


def cropping_u_net(levels):
    """Each skip connection is cut about its centre to the size of what comes back up."""
    nodes = []
    for i in range(levels):
        nodes.append(node("MaxPool", f"x{i}", f"x{i + 1}", kernel_shape=[2, 2], strides=[2, 2]))
    nodes.append(node("Relu", f"x{levels}", f"y{levels}"))
    for i in reversed(range(levels)):
        nodes += [
            node("ConvTranspose", f"y{i + 1} w", f"up{i}", strides=[2, 2]),
            node("Shape", f"up{i}", f"inner{i}", start=2),
            node("Shape", f"x{i}", f"outer{i}", start=2),
            node("Sub", f"outer{i} inner{i}", f"excess{i}"),
            node("Div", f"excess{i} two", f"start{i}"),
            node("Add", f"start{i} inner{i}", f"end{i}"),
            node("Slice", f"x{i} start{i} end{i} plane", f"crop{i}"),
            node("Add", f"up{i} crop{i}", f"y{i}"),
        ]
    constants = {"w": floats(1, 1, 2, 2), "two": ints(2), "plane": ints(2, 3)}
    return make_model(nodes, {"x0": (F32, [1, 1, "height", "width"])}, "y0", constants)


@pytest.mark.parametrize("ending", [".onnx", ".pippin", ".mlpackage"])
def test_a_deep_u_net_may_crop_at_every_level(ending, tmp_path):
    source = path = save(cropping_u_net(6), tmp_path)
    if ending != ".onnx":
        sizes = ("--shape", "x0=1x1x64..300x64..300")
        pippin(
            "compile",
            source,
            "-o",
            path := source.with_suffix(ending),
            "--precision",
            "fp32",
            *sizes,
        )
    for inputs in {"x0": floats(1, 1, 203, 131)}, {"x0": floats(1, 1, 64, 255)}:
        assert_agrees(run(path, inputs), onnx_runtime(source, inputs))


@pytest.mark.parametrize("end", [END, -1])
def test_a_window_may_slide_many_times(end, tmp_path):
    nodes = []
    for i in range(40):
        nodes.append(node("Concat", f"seen{i} x", f"all{i}", axis=0))
        nodes.append(node("Slice", f"all{i} start end", f"seen{i + 1}"))
    sizes = {"seen0": (F32, ["past"]), "x": (F32, ["n"])}
    model = make_model(nodes, sizes, "seen40", {"start": ints(-50), "end": ints(end)})
    for count in 1, 7:
        inputs = {"seen0": floats(3), "x": floats(count)}
        assert_runs_like_onnx_runtime(save(model, tmp_path), inputs)


def test_hundreds_of_sizes_that_depend_on_data_may_be_added_up(tmp_path):
    nodes, limits = [], {f"limit{i}": F32(i / 100 - 1.5) for i in range(300)}
    for i in range(300):
        nodes.append(node("Greater", f"x limit{i}", f"mask{i}"))
        nodes.append(node("Compress", f"x mask{i}", f"part{i}"))
    nodes.append(node("Concat", " ".join(f"part{i}" for i in range(300)), axis=0))
    inputs = {"x": floats(6)}
    assert_runs_like_onnx_runtime(save(make_model(nodes, inputs, "y", limits), tmp_path), inputs)
