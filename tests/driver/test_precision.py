"""Finding the layer at which fp16 fails, and keeping as little as possible in fp32."""

import re

import numpy as np
import pytest
from support.cli import pippin, pippin_json, psnr, refusal, run
from support.onnx_models import floats, make_model, node, onnx_runtime, save

WIDTH = 64
FP16 = ["--precision", "fp16"]


def planted(folder, fault, constants, x):
    """Four dense layers, with `fault` from "h2" to "z" in the middle. Returns the paths."""
    layers = [
        node("MatMul", "x w1", "m1", name="dense1"),
        node("Relu", "m1", "h1", name="relu1"),
        node("MatMul", "h1 w2", "m2", name="dense2"),
        node("Tanh", "m2", "h2", name="tanh2"),
        *fault,
        node("MatMul", "z w3", "m3", name="dense3"),
        node("Relu", "m3", "h3", name="relu3"),
        node("MatMul", "h3 w4", "y", name="dense4"),
    ]
    weights = {f"w{i}": floats(WIDTH, WIDTH, seed=i) / 8 for i in range(1, 5)}
    numbers = {name: np.float32(value) for name, value in constants.items()}
    np.savez(folder / "in.npz", x=floats(8, WIDTH))
    return save(
        make_model(layers, {"x": x}, constants=weights | numbers), folder
    ), folder / "in.npz"


@pytest.fixture(params=[8, "n"], ids=["fixed", "dynamic"])
def overflowing(tmp_path, request):
    fault = [
        node("Mul", "h2 gain", "loud", name="amplify"),
        node("Mul", "loud loud", "power", name="square"),
        node("Sqrt", "power", "level", name="root"),
        node("Div", "level gain", "z", name="attenuate"),
    ]
    return planted(tmp_path, fault, {"gain": 1000}, (np.float32, [request.param, WIDTH]))


@pytest.fixture
def cancelling(tmp_path):
    fault = [
        node("Add", "h2 offset", "raised", name="raise"),
        node("Sub", "raised offset", "z", name="lower"),
    ]
    return planted(tmp_path, fault, {"offset": 1500}, (np.float32, [8, WIDTH]))


def kept_layers(result):
    return re.findall(r"^  node '(\w+)'", result.stderr, re.MULTILINE)


def test_an_overflow_is_named(overflowing):
    model, inputs = overflowing
    layer = pippin_json("verify", model, "-i", inputs, *FP16, status=1)["first_failing_layer"]
    assert (layer["node"], layer["op_type"], layer["overflows"]) == ("square", "Mul", True)
    assert (
        "node 'square' (Mul) overflows"
        in pippin("verify", model, "-i", inputs, *FP16, status=1).stdout
    )


def test_an_overflow_is_named_in_a_package(overflowing, tmp_path):
    model, inputs = overflowing
    package = tmp_path / "model.mlpackage"
    pippin("compile", model, "-o", package, "--shape", f"x=8x{WIDTH}", *FP16)
    layer = pippin_json("verify", package, "-i", inputs, status=1)["first_failing_layer"]
    assert layer["overflows"]
    assert "square" in layer["node"]


def test_a_divergence_is_named(cancelling):
    model, inputs = cancelling
    layer = pippin_json("verify", model, "-i", inputs, *FP16, status=1)["first_failing_layer"]
    assert (layer["node"], layer["overflows"], layer["non_finite"]) == ("lower", False, 0)


def test_mixed_precision_mends_an_overflow(overflowing, tmp_path):
    model, inputs = overflowing
    package = tmp_path / "model.mlpackage"
    options = ["--shape", f"x=8x{WIDTH}", "--precision", "mixed", "-i", inputs]
    result = pippin("compile", model, "-o", package, *options)
    assert kept_layers(result) == ["square", "root"]
    assert float(re.search(r"([\d.]+)% of the arithmetic is in fp16", result.stdout)[1]) > 90

    unseen = {"x": floats(8, WIDTH, seed=9)}
    assert 35 < psnr(run(package, unseen)["y"], onnx_runtime(model, unseen)["y"]) < 100


def test_mixed_precision_keeps_only_what_is_needed(cancelling):
    model, inputs = cancelling
    layers = kept_layers(pippin("verify", model, "-i", inputs, "--precision", "mixed"))
    assert layers == ["raise", "lower"]
    pippin("verify", model, "-i", inputs, *FP16, "--fp32-layers", ",".join(layers))
    for layer in layers:
        pippin("verify", model, "-i", inputs, *FP16, "--fp32-layers", layer, status=1)


def test_mixed_precision_follows_the_pass_mark(cancelling):
    model, inputs = cancelling
    mixed = ["verify", model, "-i", inputs, "--precision", "mixed", "--min-psnr"]
    assert kept_layers(pippin(*mixed, 1)) == []
    assert "dense1" in kept_layers(pippin(*mixed, 100))


def test_refusals(cancelling, tmp_path):
    model, inputs = cancelling
    compile_ = ["compile", model, "-o", tmp_path / "model.pippin"]
    assert "needs sample inputs" in refusal(*compile_, "--precision", "mixed")
    assert "'rise' matches nothing" in refusal(*compile_, "--fp32-layers", "rise")
    assert "not one of auto, fp16" in refusal(*compile_, "--precision", "half")
