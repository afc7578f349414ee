import json
import re

import numpy as np
import pytest
from PIL import Image
from support.cli import ROOT, pippin, pippin_json, refusal, run
from support.onnx_models import floats, make_model, node, save

FRUIT = ROOT / "examples" / "fruit.onnx"
APPLE = ROOT / "examples" / "apple.png"
LABELS = ROOT / "examples" / "labels.txt"


def identity(folder, **inputs):
    nodes = [node("Identity", name, f"{name}_out") for name in inputs]
    return save(make_model(nodes, inputs, " ".join(f"{name}_out" for name in inputs)), folder)


def refused_inputs(model, folder, **arrays):
    np.savez(folder / "in.npz", **arrays)
    return refusal("run", model, "-i", folder / "in.npz")


def test_every_command_has_help_with_examples():
    listing = pippin("--help").stdout.partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w+)  ", listing, re.MULTILINE)
    assert {"compile", "run", "verify", "inspect", "bench"} <= set(commands)
    for command in commands:
        assert f"  pippin {command}" in pippin(command, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frobnicate"], "see `pippin --help`"),
        (["compile", FRUIT], "--output is required"),
        (["compile", FRUIT, "-o", "fruit.bin"], "end the name in .mlpackage"),
        (["verify", FRUIT, "--precision", "fp8"], "'fp8' is not one of"),
        (["verify", FRUIT, "--min-os", "ios12"], "ios15"),
        (["verify", FRUIT, "--backend", "cuda"], "'cuda' is not one of"),
        (["bench", FRUIT, "--shape", "nope=1x2"], "names no input"),
        (["bench", FRUIT, "--threads", "-1"], "-1 threads"),
        (["verify", FRUIT, "--threads", "257"], "1 to 256"),
        (["run", FRUIT, "-i", APPLE, "--mean", "a"], "--mean 'a'"),
        (["run", FRUIT, "-i", LABELS], "not a .npy, .npz, PNG or JPEG"),
        (["run", FRUIT], "is missing"),
        (["run", "absent.onnx"], "absent.onnx: cannot open it"),
    ],
)
def test_bad_usage_is_explained(arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize(
    ("contents", "kind"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"\x1c\0\0\0TFL3" + bytes(32), "TensorFlow Lite"),
        (b'\x10\0\0\0\0\0\0\0{"a":{}}        ', "safetensors"),
        (APPLE.read_bytes(), "a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_by_its_contents(tmp_path, contents, kind):
    (tmp_path / "model.onnx").write_bytes(contents)
    message = refusal("inspect", tmp_path / "model.onnx")
    assert "model.onnx" in message
    assert kind in message


def test_safe_conversions_are_made(tmp_path):
    model = identity(tmp_path, x=(np.float16, [2]), ids=(np.int32, [2]), rate=(np.int64, []))
    outputs = run(model, {"rate": np.array([7], np.int32), "ids": [1, -2], "x": [0.5, 3.0]})
    assert {name: (str(y.dtype), y.tolist()) for name, y in outputs.items()} == {
        "x_out": ("float16", [0.5, 3]),
        "ids_out": ("int32", [1, -2]),
        "rate_out": ("int64", 7),
    }
    assert "do not fit" in refused_inputs(model, tmp_path, x=[0.0, 1], ids=[1, 2**31], rate=1)
    assert "do not fit" in refused_inputs(model, tmp_path, x=[0.0, 1e6], ids=[1, 2], rate=1)


@pytest.mark.parametrize(
    ("arrays", "messages"),
    [
        ({"x": np.zeros((1, 3, 4, 5), np.uint8)}, ["is u8", "cannot be guessed"]),
        ({"x": floats(3, 4, 5)}, ["[3,4,5]", "[1,3,4,5]", "add a batch axis"]),
        ({"x": floats(1, 4, 5, 3)}, ["put channels first"]),
        ({"y": floats(1, 3, 4, 5)}, ["no input 'y'", "x: f32[1,3,4,5]"]),
    ],
)
def test_unusable_inputs_get_the_likely_fix(tmp_path, arrays, messages):
    text = refused_inputs(identity(tmp_path, x=floats(1, 3, 4, 5)), tmp_path, **arrays)
    assert [message for message in messages if message not in text] == []


def test_a_size_that_a_node_cannot_take_is_traced_to_the_input(tmp_path):
    model = make_model([node("Add", "x k")], {"x": (np.float32, ["n"])}, "y", {"k": floats(4)})
    message = refused_inputs(save(model, tmp_path), tmp_path, x=floats(3))
    assert "(Add): cannot broadcast" in message
    assert "input 'x' was f32[3]" in message


def test_npy_files_go_by_name_or_in_order(tmp_path):
    model = save(make_model([node("Sub", "a b")], {"a": floats(1), "b": floats(1)}), tmp_path)
    five, two = tmp_path / "five.npy", tmp_path / "k=2.npy"
    np.save(five, np.float32([5]))
    np.save(two, np.float32([2]))
    assert pippin_json("run", model, "-i", five, "-i", two)["outputs"][0]["max"] == 3
    assert pippin_json("run", model, "-i", f"b={five}", "-i", two)["outputs"][0]["max"] == -3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [255, 51, 0]),
        (["--bgr", "--mean", "0,1,5", "--std", "50"], [0, 1, 5]),
        (["--mean", "0.5", "--std", "0.25"], [2, -1.2, -2]),
    ],
)
def test_a_picture_is_resized_and_normalised(tmp_path, options, expected):
    Image.new("RGB", (9, 7), (255, 51, 0)).save(tmp_path / "in.png")
    model = identity(tmp_path, x=floats(1, 3, 2, 2))
    pippin("run", model, "-i", tmp_path / "in.png", "-o", tmp_path / "out.npz", *options)
    pixels = np.load(tmp_path / "out.npz")["x_out"]
    np.testing.assert_allclose(pixels[0, :, 1, 1], expected, atol=1e-4)


def test_labels_rank_the_classes(tmp_path):
    options = ["run", FRUIT, "-i", APPLE, "--std", "255", "--labels"]
    classes = pippin_json(*options, LABELS, "--top", "2")["classes"]
    assert len(classes) == 2
    assert classes[0]["label"] == "apple"
    (tmp_path / "two.txt").write_text("a\nb\n")
    assert "there are 2 labels" in refusal(*options, tmp_path / "two.txt")


def test_verify_fails_on_a_different_source(tmp_path):
    sources = [
        save(make_model([node(op, "x")], {"x": floats(4, 8)}), tmp_path, f"{op}.onnx")
        for op in ("Sigmoid", "Tanh")
    ]
    package = tmp_path / "model.mlpackage"
    pippin("compile", sources[0], "-o", package)
    assert pippin_json("verify", package, "--against", sources[0])["ok"]
    report = pippin_json("verify", package, "--against", sources[1], status=1)
    assert not report["ok"]
    assert report["outputs"][0]["psnr_db"] < 35


def test_verify_of_a_lone_package_measures_what_fp16_loses(tmp_path):
    package = tmp_path / "fruit.mlpackage"
    pippin("compile", FRUIT, "-o", package)
    assert 35 < pippin_json("verify", package)["outputs"][0]["psnr_db"] < 120
    pippin("verify", package, "--min-psnr", "120", status=1)


def test_inspect_shows_an_open_model_and_asks_for_its_size(tmp_path):
    model = save(make_model([node("Relu", "x")], {"x": (np.float32, [1, "n"])}), tmp_path)
    report = pippin_json("inspect", model)
    assert report["outputs"] == [{"name": "y", "dtype": "f32", "shape": [1, "n"]}]
    assert "--shape" in report["notes"][0]
    partitions = pippin_json("inspect", model, "--shape", "x=1x4")["partitions"]
    assert [(each["backend"], each["nodes"]) for each in partitions] == [("coreml", 1)]
    assert "--shape x=1xn" in refusal("bench", model)


def test_bench_profiles_each_layer(tmp_path):
    report = pippin_json("bench", FRUIT, "--runs", "3", "--trace", tmp_path / "trace.json")
    assert report["runs"] == 3
    assert {"median_ms", "load_ms"} <= report.keys()
    assert any("conv" in step["kernel"] and step["flops"] for step in report["profile"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == len(report["profile"])


def test_a_failed_check_within_a_model_keeps_its_help_line(tmp_path):
    """The message travels in the graph, and the input's own line break stays escaped."""
    model = make_model([node("Neg", "x")], {"x": (np.int64, [1])})
    model.graph.input[0].name = model.graph.node[0].input[0] = "a\n  b"
    pippin("compile", save(model, tmp_path), "-o", tmp_path / "m.mlpackage")
    np.save(tmp_path / "x.npy", [2**40])
    message = refusal("run", tmp_path / "m.mlpackage", "-i", tmp_path / "x.npy")
    assert "'a\\x0a  b' has a value outside" in message
    assert "\n  help: " in message
    assert "\\x0a  help" not in message
