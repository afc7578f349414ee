"""A compiled file tells nothing of the machine, or the data, that it was made with."""

import numpy as np
import onnx
import pytest
import torch
from support.cli import pippin as command
from support.cli import refusal
from support.lowering import Graph

import pippin

ENDINGS = [".mlpackage", ".pippin"]

CUT = {
    "trained on /home/ada/secret/coco.yaml, twice": "trained on coco.yaml, twice",
    "{'data': '/mnt/secret/runs/7'}": "{'data': '7'}",
    "C:\\Users\\Ada Secret King\\nets\\best.pt": "best.pt",
    '{"from": "D:\\\\secret\\\\best.pt"}': '{"from": "best.pt"}',
    "\\\\server\\secret\\best.pt": "best.pt",
    "see file:///Users/secret/notes.txt and/or ask": "see notes.txt and/or ask",
    "--out=/cluster7/secret/net.onnx ~/secret/a.bin": "--out=net.onnx a.bin",
    "/Users/secret": "~",
}
KEPT = [
    "https://example.org/models/net.onnx",
    "/m/09x0r,Speech",
    "/encoder/layer.0/Add",
    "a\n/\n\\\nb 1/2 and/or",
    "\\\\w+\\\\s*\\\\d",
]


def contents(path):
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files)


@pytest.mark.parametrize("ending", ENDINGS)
def test_paths_in_metadata_are_cut_to_their_last_part(tmp_path, ending):
    model = Graph(tmp_path, "(float[2] x) => (y) { y = Relu(x) }")
    model.model.doc_string = "exported from /odd/secret/run"
    model.model.graph.doc_string = 'File "/home/secret/train.py", line 3'
    model.model.graph.name = "/tmp/secret/graph"
    model.model.graph.node[0].doc_string = "/home/secret/net.py(12): forward"
    texts = [*CUT, *KEPT]
    onnx.helper.set_model_props(model.model, {f"key{i}": text for i, text in enumerate(texts)})
    onnx.save(model.model, model.path)
    path = model.new_path(ending)
    command("compile", model.path, "-o", path)

    assert b"secret" not in contents(path).lower()
    assert str(tmp_path).encode() not in contents(path)
    metadata = pippin.load(path).metadata
    assert [metadata[f"key{i}"] for i in range(len(texts))] == [*CUT.values(), *KEPT]
    assert metadata["onnx.doc_string"] == "exported from run"


class Looks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(4, 2)

    def forward(self, ids):
        torch._assert_async((ids != 2).all(), f"checked by {__file__}")
        return self.table(ids)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_message_names_the_line_but_not_the_folder(tmp_path, ending):
    path = tmp_path / f"looks{ending}"
    pippin.compile(Looks(), torch.tensor([0, 1])).save(path)
    assert __file__.rpartition("/")[0].encode() not in contents(path)
    assert b"site-packages" not in contents(path)
    np.save(tmp_path / "ids.npy", np.array([0, 2]))
    message = refusal("run", path, "-i", tmp_path / "ids.npy")
    assert "test_private_data.py:" in message and "checked by test_private_data.py" in message


def test_bundled_inputs_stay_only_when_they_are_asked_for(tmp_path):
    model = Graph(tmp_path, "(float[8] x) => (y) { y = Neg(x) }")
    x = np.random.default_rng(0).random(8, np.float32)
    np.savez(tmp_path / "patient.npz", x=x)
    bundled, compiled, saved, loaded = (model.new_path(".pippin") for _ in range(4))
    command("compile", model.path, "-o", bundled, "--bundle", tmp_path / "patient.npz")
    assert x.tobytes() in contents(bundled)

    command("compile", bundled, "-o", compiled)
    pippin.compile(bundled).save(saved, bundle=False)
    pippin.load(bundled).save(loaded)
    for path in [compiled, saved, loaded]:
        assert x.tobytes() not in contents(path) and (-x).tobytes() not in contents(path)
