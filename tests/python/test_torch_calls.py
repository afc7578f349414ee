"""A call of a compiled model means what the same call of its module does, or is refused."""

import math

import numpy as np
import pytest
import torch
from frontends.torch.modules import module, randn
from support.cli import refusal

import pippin

X = torch.ones(2)


def reloaded(model, folder):
    model.save(folder / "m.pippin")
    return pippin.load(folder / "m.pippin")


def saved(program, folder):
    torch.export.save(program, folder / "m.pt2")
    return folder / "m.pt2"


def scales(_, x, gain=1.0, mask=None, mode="sum", limits=(0, math.inf)):
    return (x * gain).clamp(*limits) if mode == "sum" and mask is None else -x


@pytest.mark.parametrize("route", ["compiled", "program", "archive"])
def test_a_fixed_argument_takes_only_its_value(tmp_path, route):
    fixed = {"gain": 2.5, "mask": None, "mode": "sum", "limits": (0, math.inf)}
    if route == "archive":
        model = pippin.load(saved(torch.export.export(module(scales), (X,), fixed), tmp_path))
    else:
        model = pippin.compile(module(scales), {"x": X} | fixed)
        model = reloaded(model, tmp_path) if route == "program" else model
    assert model(X, **fixed).tolist() == [2.5, 2.5]
    assert model(X, **fixed | {"gain": np.float32(2.5)}).tolist() == [2.5, 2.5]
    others = {"gain": 1.0, "mask": X, "mode": "mean", "limits": (0, 1)}
    for name, other in others.items():
        with pytest.raises(pippin.Error, match=rf"'{name}(\.1)?' was fixed at"):
            model(X, **fixed | {name: other})
    with pytest.raises(pippin.Error, match=r"'gain' was fixed at 2\.5 .* left out"):
        model(X, mask=None, mode="sum", limits=(0, math.inf))


def test_a_fixed_argument_may_be_left_out_if_it_is_the_default(tmp_path):
    model = pippin.compile(module(scales), (X, 1.0, None, "sum", (0, math.inf)))
    assert reloaded(model, tmp_path)(X).tolist() == [1, 1]

    source = module(lambda _, x, limit=0.5: x if limit is None else x.clamp(max=limit))
    with pytest.raises(pippin.Error, match="'limit' was fixed at None"):
        pippin.compile(source, (X, None))(X)


def subtracts(_, a, b):
    return a - 3 * b


@pytest.mark.parametrize("views", [False, True])
def test_one_tensor_may_stand_for_two_inputs(views):
    whole = randn(5)
    examples = (whole[:4], whole[1:]) if views else (whole[:4],) * 2
    model = pippin.compile(module(subtracts), examples, precision="fp32")
    a, b = randn(2, 4)
    torch.testing.assert_close(model(a, b), a - 3 * b)


def test_an_export_that_read_one_input_for_two_is_refused(tmp_path):
    program = torch.export.export(module(subtracts), (X, X))
    with pytest.raises(pippin.Error, match="'a' and 'b' were exported with the same tensor"):
        pippin.compile(program)
    assert "'a' and 'b' share memory" in refusal("inspect", saved(program, tmp_path))


def test_an_input_that_is_simply_unused_is_no_fault(tmp_path):
    program = torch.export.export(module(lambda _, a, b: b * 2), (X, X.clone()))
    for model in (pippin.compile(program), pippin.load(saved(program, tmp_path))):
        assert model(X, X * 2).tolist() == [4, 4]


def fills_a_cache(_, x, cache):
    cache["keys"][1:] += x
    return {"total": cache["keys"].sum()}


@pytest.mark.parametrize("array", [torch.tensor, np.float32])
def test_a_write_to_an_input_reaches_the_caller(tmp_path, array):
    example = {"keys": torch.zeros(3)}
    compiled = pippin.compile(module(fills_a_cache), (X, example))
    assert example["keys"].tolist() == [0, 0, 0]
    for model in (compiled, reloaded(compiled, tmp_path)):
        cache = {"keys": array([5.0, 0.0, 1.0])}
        assert [model(array([1.0, 2.0]), cache)["total"].item() for _ in range(2)] == [9, 12]
        assert cache["keys"].tolist() == [5, 2, 5]


def test_a_write_goes_through_a_strided_view():
    model = pippin.compile(module(lambda _, x: x.mul_(2).sum()), X.bfloat16(), backends="cpu")
    whole = torch.ones(2, 2, dtype=torch.bfloat16)
    assert model(whole[:, 1]).item() == 4
    assert whole.tolist() == [[1, 2], [1, 2]]


def test_a_package_returns_what_was_written(tmp_path):
    path = tmp_path / "m.mlpackage"
    pippin.compile(module(fills_a_cache), (X, {"keys": torch.zeros(3)})).save(path)
    results = pippin.load(path).predict({"x": X, "cache.keys": torch.ones(3)})
    assert {name: y.tolist() for name, y in results.items()} == {
        "total": 5,
        "cache.keys.next": [1, 2, 2],
    }


def test_a_write_that_cannot_be_delivered_is_refused():
    model = pippin.compile(module(lambda _, x, total: total.add_(x) + x), (X, X))
    read_only = np.ones(2, np.float32)
    read_only.flags.writeable = False
    for total in ([1.0, 1.0], read_only, torch.ones(1).expand(2)):
        with pytest.raises(pippin.Error, match="'total', and this value cannot be written"):
            model(X, total)
    whole = torch.ones(3)
    with pytest.raises(pippin.Error, match="'total', which shares memory with 'x'"):
        model(whole[:2], whole[1:])
    assert whole.tolist() == [1, 1, 1]


@pytest.mark.parametrize("function", [lambda x: x.topk(2), lambda x: x.max(1), torch.sort])
def test_pytorchs_own_result_classes_come_back(tmp_path, function):
    x = torch.tensor([[2.0, 7.0, 4.0]])
    result = reloaded(pippin.compile(module(lambda _, x: function(x)), x), tmp_path)(x)
    assert type(result) is type(function(x))
    assert torch.equal(result.indices, function(x).indices)
