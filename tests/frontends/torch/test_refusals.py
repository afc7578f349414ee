"""What Pippin cannot take gets one message with the place, the cause and the fix."""

import json
import random
import subprocess
import zipfile

import pytest
import torch
from frontends.torch.modules import export, module, randn
from support.cli import PIPPIN, refusal


@torch.library.custom_op("acme::sharpen", mutates_args=())
def sharpen(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@sharpen.register_fake
def _(x):
    return torch.empty_like(x)


class Head(torch.nn.Module):
    def forward(self, x):
        return sharpen(x).digamma().digamma() + torch.poisson(x.abs())


def test_every_missing_operator_is_listed_with_its_module_and_line(tmp_path):
    model = module(lambda self, x: self.neck(x), neck=torch.nn.Sequential(Head()))
    path, _ = export(tmp_path, model, {"x": randn(2)})
    message = refusal("inspect", path)
    place = f"first in 'neck.0' at test_refusals.py:{Head.forward.__code__.co_firstlineno + 1}"
    assert "3 operators that Pippin lacks" in message
    assert f"acme.sharpen.default: 1 use, {place}" in message
    assert f"aten.digamma.default: 2 uses, {place}" in message
    assert f"aten.poisson.default: 1 use, {place}" in message
    assert "help: " in message


def with_autocast(_, x):
    with torch.autocast("cpu"):
        return x @ x


def writes_under_a_complex_view(_, x):
    y = x + 1
    z = torch.view_as_complex(y)
    y.add_(1)
    return z.abs()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda _, x: torch.nn.functional.dropout(x), "call model.eval()"),
        (with_autocast, "export without autocast"),
        (lambda _, x: torch.fft.fft(x), "torch.view_as_real"),
        (lambda _, x: torch.fft.fft(x).sin().abs(), "on complex numbers"),
        (writes_under_a_complex_view, "a complex tensor shares"),
        (lambda _, x: x.to(torch.float8_e4m3fn).float(), "8-bit floats"),
    ],
)
def test_what_would_be_wrong_is_refused(tmp_path, forward, reason):
    torch.export.save(torch.export.export(module(forward), (randn(2, 2),)), tmp_path / "model.pt2")
    assert reason in refusal("inspect", tmp_path / "model.pt2")


def test_state_that_shares_memory_is_refused(tmp_path):
    whole = torch.zeros(4)
    model = module(lambda self, x: self.head.add_(x) + self.all[:2], head=whole[:2], all=whole)
    path, _ = export(tmp_path, model, {"x": randn(2)})
    assert "writes to 'head', which shares memory with 'all'" in refusal("inspect", path)


def test_pickled_formats_are_named(tmp_path):
    layer = torch.nn.Linear(2, 2)
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    assert "checkpoint" in refusal("inspect", tmp_path / "weights.pt")
    torch.jit.trace(layer, randn(2)).save(tmp_path / "traced.pt")
    assert "TorchScript" in refusal("inspect", tmp_path / "traced.pt")


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    """The files of a small archive, by their names within its folder."""
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3, padding=1), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2)
    )
    model = module(lambda self, x: self.layers(x)[:, 1:].flatten(1).softmax(1), layers=layers)
    path, _ = export(tmp_path_factory.mktemp("archive"), model, {"x": randn(1, 2, 4, 4)})
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def rewritten(folder, entries):
    with zipfile.ZipFile(folder / "edited.pt2", "w") as archive:
        for name, data in entries.items():
            archive.writestr(f"renamed/{name}", data)
    return folder / "edited.pt2"


GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


@pytest.mark.parametrize(
    ("entry", "old", "new", "reason"),
    [
        (WEIGHTS, b'"use_pickle": false', b'"use_pickle": true', "is pickled"),
        (WEIGHTS, b'"weight_0"', b'"weight_1"', "weight 'layers.0.weight': it is f32[4,2,3,3]"),
        (WEIGHTS, b'"weight_0"', b'"absent"', "absent"),
        (WEIGHTS, b'[{"as_int": 4}', b'[{"as_int": 4000000000000}', "has only 288 bytes"),
        (GRAPH, b'"major": 8', b'"major": 9', "the schema is version 9"),
        (GRAPH, b'"nodes"', b'"knots"', "lacks the field 'nodes'"),
        (GRAPH, b'"nodes"', b"nodes", "the JSON is damaged"),
        (GRAPH, b'"as_ints": [1, 1]', b'"as_ints": [2, 2]', "node 'layers.0' (aten.conv2d.default"),
        ("byteorder", b"little", b"big", "big-endian"),
    ],
)
def test_damage_is_located(tmp_path, entries, entry, old, new, reason):
    assert old in entries[entry]
    path = rewritten(tmp_path, entries | {entry: entries[entry].replace(old, new, 1)})
    assert reason in refusal("inspect", path)


def numbers_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, (dict, list)):
            yield from numbers_in(value)
        elif type(value) is int:
            yield tree, key


def test_no_number_in_the_graph_can_crash_it(tmp_path, entries):
    program, choose = json.loads(entries[GRAPH]), random.Random(0).choice
    graph = program["graph_module"]["graph"]
    for owner, key in list(numbers_in([graph["nodes"], graph["tensor_values"]["x"]])):
        old, owner[key] = owner[key], choose([0, -1, -7, 33, 2**31, 2**63 - 1, -(2**63)])
        path = rewritten(tmp_path, entries | {GRAPH: json.dumps(program)})
        result = subprocess.run([PIPPIN, "inspect", path], capture_output=True, timeout=60)
        assert result.returncode in (0, 2), (key, owner, result.stderr)
        owner[key] = old
