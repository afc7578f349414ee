"""A model shares nothing with its results, its example or its file."""

import os
import shutil
import sys

import numpy as np
import onnx
import pytest
import torch
from support import cli
from support.onnx_models import floats, make_model, node, save

import pippin
import pippin.onnxruntime as ort


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.full((3,), 2.0))

    def forward(self, x):
        old = self.seen.clone()
        self.seen += x
        return old, self.seen.clone(), self.seen.clone(), x.clone()


@pytest.mark.parametrize("form", ["cpu", "simulated", "saved"])
def test_results_can_be_changed_in_place_as_in_pytorch(form, tmp_path):
    x = torch.tensor([1.0, 2.0, 3.0])
    model = pippin.compile(Tally(), x, simulate=form != "cpu")
    if form == "saved":
        model.save(tmp_path / "tally.pippin")
        model = pippin.load(tmp_path / "tally.pippin", simulate=True)
    for _ in range(2):
        source = Tally()
        for _ in range(3):
            for got, wanted in zip(model(x), source(x), strict=True):
                assert got.tolist() == wanted.tolist()
                got.fill_(-9)
        model.reset_state()


@pytest.mark.parametrize("simulate", [False, True])
def test_merged_and_constant_outputs_have_memory_of_their_own(simulate, tmp_path):
    nodes = [
        node("Abs", "x", "a"),
        node("Abs", "x", "b"),
        node("Identity", "x", "c"),
        node("Identity", "table", "d"),
    ]
    x, table = floats(2, 3), floats(5)
    path = save(make_model(nodes, {"x": x}, "a b c d", {"table": table}), tmp_path)
    model = pippin.compile(path, simulate=simulate)
    arrays = [x, *model(x), *model(x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    arrays[-1][:] = 0
    np.testing.assert_allclose(model(x)[3], table, atol=2e-3)


def test_an_output_that_is_asked_for_twice_is_two_arrays(tmp_path):
    x = floats(3)
    session = ort.InferenceSession(save(make_model([node("Neg", "x")], {"x": x}), tmp_path))
    first, second = session.run(["y", "y"], {"x": x})
    first *= 0
    np.testing.assert_array_equal(second, -x)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_reused_buffer_does_not_change_the_example(wrap, tmp_path):
    buffer = np.array([1, 2], np.float32)
    path = save(make_model([node("Neg", "x")], {"x": buffer}), tmp_path)
    model = pippin.compile(path, wrap(buffer))
    buffer *= 0
    model.save(tmp_path / "case.pippin", bundle=True)
    cli.pippin("run", tmp_path / "case.pippin", "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [-1, -2]


def write_lookup(folder, form, table):
    """A model that reads its weight in each call, so a packed copy cannot hide a change."""
    path = folder / f"lookup.{form}"
    folder.mkdir()
    if form in ("pt2", "pte"):
        layer = torch.nn.Embedding.from_pretrained(torch.from_numpy(table))
        program = torch.export.export(layer, (torch.tensor([0]),))
        if form == "pt2":
            torch.export.save(program, path)
        else:
            from executorch.exir import to_edge

            path.write_bytes(to_edge(program).to_executorch().buffer)
        return path
    model = make_model([node("Gather", "table i")], {"i": ("i8", [1])}, "y", {"table": table})
    source = folder / "lookup.onnx"
    onnx.save(model, source, save_as_external_data=form == "external", location="lookup.data")
    if form in ("onnx", "external"):
        return source
    cli.pippin("compile", source, "-o", path, "--precision", "fp32")
    return path


@pytest.mark.parametrize("form", ["onnx", "external", "pt2", "pte", "pippin", "mlpackage"])
def test_a_model_keeps_its_answers_when_its_files_are_written_over(form, tmp_path):
    table, last = floats(3000, 128), np.array([2999])
    path = write_lookup(tmp_path / "old", form, table)
    used, unused = pippin.load(path), pippin.load(path)
    used(last)
    files = [file for file in (tmp_path / "old").rglob("*") if file.is_file()]
    for file in files:
        file.write_bytes(bytes(file.stat().st_size))
    np.testing.assert_array_equal(used(last), table[last])
    for file in files:
        os.truncate(file, 0)
    np.testing.assert_array_equal(unused(last), table[last])


def test_a_model_is_safe_without_a_temporary_folder_and_leaves_nothing_in_one(
    tmp_path, monkeypatch
):
    table, last = floats(3000, 128), np.array([2999])
    path = write_lookup(tmp_path / "old", "onnx", table)
    (tmp_path / "scratch").mkdir()
    models = []
    for folder in ("scratch", "missing"):
        monkeypatch.setenv("TMPDIR", str(tmp_path / folder))
        models.append(pippin.load(path))
    os.truncate(path, 0)
    assert os.listdir(tmp_path / "scratch") == []
    for model in models:
        np.testing.assert_array_equal(model(last), table[last])


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems take only UTF-8")
def test_every_path_may_be_in_another_encoding(tmp_path):
    folder = tmp_path / os.fsdecode("gr\xfcn".encode("latin-1"))
    folder.mkdir()
    x = floats(2, 3)
    source = save(make_model([node("Neg", "x")], {"x": x}), folder, folder.name + ".onnx")
    model = pippin.compile(source, x, precision="fp32")
    for name in ("neg.pippin", "neg.mlpackage"):
        model.save(folder / name)
        np.testing.assert_array_equal(pippin.load(folder / name)(x), -x)
        assert pippin.check(folder / name)
    assert pippin.load(folder / "neg.mlpackage").verify(x, against=source)
    assert model.inspect(html=folder / "page.html") is not None
    assert "gr\\\\xfcn" in (folder / "page.html").read_text()
    assert pippin.explain("nothing went wrong", source) is not None
    shutil.rmtree(folder)
    with pytest.raises(pippin.Error, match="cannot open"):
        pippin.load(source)
