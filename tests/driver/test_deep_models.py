"""A model whose values do not fit in one batch is measured a few layers at a time."""

import json
import re

import numpy as np
from support.cli import pippin, psnr
from support.onnx_models import floats, make_model, node, onnx_runtime, save

DEPTH = 12


def test_each_layer_carries_the_rounding_of_all_before_it(tmp_path):
    """The last layers also read the first one's result, directly and through a mask."""
    nodes = [node("Sin", f"v{i}", f"v{i + 1}", name=f"layer{i + 1}") for i in range(DEPTH)]
    nodes.insert(1, node("Greater", "v1 v0", "rose", name="mask"))
    nodes.append(node("Sub", f"v{DEPTH} v1", "change", name="skip"))
    nodes.append(node("Where", "rose change change2", "y", name="last"))
    nodes.insert(-1, node("Abs", "change", "change2", name="size"))
    x = np.abs(floats(1000, 1000)) + np.float32(0.5)
    model = save(make_model(nodes, {"v0": x}), tmp_path)
    np.savez(tmp_path / "in.npz", v0=x)
    options = ("-i", tmp_path / "in.npz", "--precision", "fp16")

    pippin("inspect", model, *options, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])
    measured = {layer["name"]: layer.get("psnr_db") for layer in data["layers"]}

    pippin("run", model, *options, "--simulate", "-o", tmp_path / "out.npz")
    whole = psnr(np.load(tmp_path / "out.npz")["y"], onnx_runtime(model, {"v0": x})["y"])
    assert 40 < whole < 90
    assert abs(measured["last"] - whole) < 0.1
