"""Past each limit in docs/limits.md, the refusal comes within the caps on memory and time."""

import json
import struct
import zipfile

import numpy as np
import pytest
from fuzz.seeds import seeds, unzipped, zipped
from hostile.capped import RUN_ONCE, capped, capped_refusal
from support.onnx_models import floats, ints, make_model, node, save

F32 = np.float32


def onnx_refusal(folder, nodes, x, **constants):
    model = make_model(nodes, {"x": x}, constants=constants)
    return capped_refusal(*RUN_ONCE, save(model, folder))


def test_rank(tmp_path):
    model = save(make_model([node("Relu", "x")], {"x": (F32, [1] * 32)}), tmp_path)
    assert capped(*RUN_ONCE, model).returncode == 0
    assert "limit is 32" in onnx_refusal(tmp_path, [node("Relu", "x")], (F32, [1] * 33))
    nodes = [node("Unsqueeze", "x axes")]
    assert "limit of 32" in onnx_refusal(tmp_path, nodes, (F32, [1] * 32), axes=ints(0))


@pytest.mark.parametrize("shape", [ints(2**20, 2**20 + 1), ints(0, 2**41)])
def test_tensor_size(tmp_path, shape):
    message = onnx_refusal(tmp_path, [node("Expand", "x shape")], floats(1), shape=shape)
    assert "(Expand)" in message
    assert "the limit is 2^40" in message


def test_a_tensor_within_the_limit_may_not_fit_in_memory(tmp_path):
    nodes = [node("Expand", "x shape")]
    assert "memory" in onnx_refusal(tmp_path, nodes, floats(1), shape=ints(2**20, 2**20))


def test_a_window_far_larger_than_its_input(tmp_path):
    nodes = [node("AveragePool", "x", kernel_shape=[2**30], auto_pad="SAME_UPPER")]
    assert "times as large as the input" in onnx_refusal(tmp_path, nodes, floats(1, 1, 4))


def test_padding_counts_as_elements(tmp_path):
    nodes = [node("MaxPool", "x", kernel_shape=[1] * 3, pads=[2**30] * 6, strides=[2**30] * 3)]
    assert "too many elements" in onnx_refusal(tmp_path, nodes, floats(1, 1, 2, 2, 2))


def test_spatial_axes_of_a_grid(tmp_path):
    nodes = [node("GridSample", "x grid", mode="cubic", padding_mode="border")]
    grid = floats(*[1] * 21, 20)
    assert "5 spatial axes" in onnx_refusal(tmp_path, nodes, floats(*[1] * 22), grid=grid)


def test_pieces_of_a_split(tmp_path):
    nodes = [node("SplitToSequence", "x", "s"), node("ConcatFromSequence", "s", axis=0)]
    assert "the limit is 65536" in onnx_refusal(tmp_path, nodes, (F32, [2**16 + 1]))


def edited_export(folder, edit):
    entries = unzipped(seeds("pt2", 4)[0].read_bytes())
    [name] = [name for name in entries if name.endswith("/model.json")]
    program = json.loads(entries[name])
    edit(program["graph_module"])
    (folder / "model.pt2").write_bytes(zipped(entries | {name: json.dumps(program)}))
    return folder / "model.pt2"


def test_nesting_of_exported_graphs(tmp_path):
    def nest(module):
        graph = module["graph"]
        for _ in range(65):
            graph = graph | {"nodes": [], "outputs": [{"as_graph": {"graph": graph}}]}
        module["graph"] = graph

    assert "nested over 64 deep" in capped_refusal("run", edited_export(tmp_path, nest))


def test_nesting_of_exported_results(tmp_path):
    def nest(module):
        start = '{"type": "builtins.list", "children_spec": ['
        spec = f"[1, {start * 100_000}{']}' * 100_000}]"
        module["module_call_graph"][0]["signature"]["out_spec"] = spec

    assert "nested over 64 deep" in capped_refusal("run", edited_export(tmp_path, nest))


def test_archive_entries_that_share_their_data(tmp_path):
    archive = zipped({"a.npy": bytes(10**7)}, zipfile.ZIP_DEFLATED)
    start, end = archive.index(b"PK\1\2"), archive.index(b"PK\5\6")
    copies = b"".join(archive[start:end].replace(b"a.npy", b"%05d" % i) for i in range(800))
    tail = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 800, 800, len(copies), start, 0)
    (tmp_path / "in.npz").write_bytes(archive[:start] + copies + tail)
    model = save(make_model([node("Relu", "x")], {"x": floats(1)}), tmp_path)
    assert "more data than" in capped_refusal("run", model, "-i", tmp_path / "in.npz")


def test_executorch_tables_that_share_their_lists(tmp_path):
    """Every one of many methods is the same table, whose name is long."""
    count = 100_000
    root = struct.pack("<I4s4HiI", 16, b"ET12", 8, 8, 0, 4, 8, 4)
    plans = struct.pack(f"<{count + 1}I", count, *(4 * (count - i) + 8 for i in range(count)))
    plan = struct.pack("<4HiII", 6, 8, 4, 0, 8, 4, count) + b"a" * count + bytes(4)
    (tmp_path / "model.pte").write_bytes(root + plans + plan)
    assert "refers to far more than it holds" in capped_refusal("run", tmp_path / "model.pte")


@pytest.mark.slow
def test_nodes_in_a_graph(tmp_path):
    splits = [node("SplitToSequence", "x", f"s{i}") for i in range(40)]
    lengths = [node("SequenceLength", f"s{i}", f"n{i}") for i in range(40)]
    total = node("Sum", " ".join(f"n{i}" for i in range(40)))
    message = onnx_refusal(tmp_path, [*splits, *lengths, total], (F32, [2**16]))
    assert "limit of 2000000 nodes" in message
