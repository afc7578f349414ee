import collections
import dataclasses
import re

import pytest
import torch
from support.cli import ROOT
from torch import nn

import pippin


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: {"disparity": x[:, 1:] * 2}, [(2, 5)]),
        (lambda x, y: x + y, [(), ()]),
        (lambda x: x.argmax() + x.argmin(), [(10, 10)]),
    ],
    ids=["dict", "scalars", "argmax"],
)
def test_awkward_modules_are_one_core_ml_partition(tmp_path, function, shapes):
    inputs = tuple(torch.randn(shape) for shape in shapes)
    model = pippin.compile(Calling(function), inputs, precision="fp32", simulate=True)
    assert_same(model(*inputs), function(*inputs))
    assert [placement.ran_on for placement in model.placements] == ["coreml"]
    assert model.verify()
    model.save(tmp_path / "model.pippin")
    assert_same(pippin.load(tmp_path / "model.pippin", simulate=True)(*inputs), function(*inputs))


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Scores:
    total: torch.Tensor


@pytest.mark.parametrize(
    ("function", "inputs", "nested"),
    [
        (lambda x: (x + 1, x * 2), torch.ones(2), False),
        (lambda x: {"sum": x + 1}, torch.ones(2), True),
        (lambda x: x[0] + x[1], ([torch.ones(2), torch.ones(2)],), True),
    ],
)
def test_check_notes_nested_inputs_and_outputs(function, inputs, nested):
    findings = pippin.compile(Calling(function), inputs).check().findings
    assert ("structured-io" in [finding.id for finding in findings]) == nested


class Cache:
    pass


def test_a_result_that_cannot_be_exported_is_named():
    with pytest.raises(pippin.Error, match=r"(?s)returns a \S*Cache.*use_cache=False"):
        pippin.compile(Calling(lambda x: (x + 1, Cache())), torch.ones(2))


def test_nesting_and_classes_come_back():
    class Nested(nn.Module):
        def forward(self, batch, *, scale, mode):
            a, b = batch["boxes"]
            k = scale if mode == "scaled" else 1
            return {"pair": Pair(a * k, b + 1), "rest": [None, Scores(a.sum())]}

    batch = {"boxes": [torch.randn(2), torch.randn(3)]}
    inputs = {"batch": batch, "scale": torch.tensor(3.0), "mode": "scaled"}
    model = pippin.compile(Nested(), inputs, precision="fp32")
    assert [info.name for info in model.inputs] == ["batch.boxes.0", "batch.boxes.1", "scale"]
    assert [info.name for info in model.outputs] == ["pair.low", "pair.high", "rest.1.total"]
    result, expected = model(batch, scale=3), Nested()(**inputs)
    assert_same(result["pair"], expected["pair"])
    assert result["rest"][0] is None
    assert_same(result["rest"][1].total, expected["rest"][1].total)
    assert isinstance(result["rest"][1], Scores)
    with pytest.raises(pippin.Error, match="'mode' was fixed at 'scaled'"):
        model(batch, scale=3, mode="plain")


def test_a_dict_can_be_the_one_argument():
    inputs = {"a": torch.ones(2), "b": torch.ones(2)}
    model = pippin.compile(Calling(lambda x: x["a"] + x["b"]), inputs)
    assert model(inputs).tolist() == [2, 2]


def test_a_hugging_face_model_gives_its_own_output_class():
    import transformers

    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    bert = transformers.BertModel(config).eval()
    length = torch.export.Dim("length", max=64)
    model = pippin.compile(
        bert,
        {"input_ids": torch.randint(50, (1, 8))},
        dynamic_shapes={"input_ids": {1: length}},
        precision="fp32",
        simulate=True,
    )
    ids = torch.randint(50, (1, 11))
    assert_same(model(input_ids=ids), bert(input_ids=ids))
    assert [placement.ran_on for placement in model.placements] == ["coreml"]


def test_a_module_in_training_is_compiled_for_inference_and_left_as_it_was():
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4)), torch.randn(2, 4)
    model = pippin.compile(module, x, precision="fp32")
    assert module[1].training
    assert_same(model(x), module.eval()(x))


def test_only_missing_ops_are_decomposed():
    target = torch.rand(3, 4)
    layer = nn.Linear(4, 4)
    module = Calling(lambda x: nn.functional.soft_margin_loss(layer(x), target))
    module.layer = layer
    assert not pippin._core.supports_op("aten.soft_margin_loss.default")
    x = torch.randn(3, 4)
    model = pippin.compile(torch.export.export(module, (x,)), precision="fp32")
    assert model.inspect().ops["linear"] == 1
    assert_same(model(x), module(x))


def test_state_persists_until_it_is_reset():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 1

    model, x = pippin.compile(Counter(), torch.ones(2)), torch.ones(2)
    assert [model(x)[0] for _ in range(3)] == [1, 2, 3]
    model.reset_state()
    assert model(x)[0] == 1


def test_bf16_and_transposed_tensors_cross():
    x = torch.arange(6.0, dtype=torch.bfloat16).reshape(2, 3).T
    assert_same(pippin.compile(Calling(lambda x: x + 1), x, backends="cpu")(x), x + 1)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_documented_example_runs(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], {})
    (written,) = tmp_path.iterdir()
    assert pippin.check(written)
