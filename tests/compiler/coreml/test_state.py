"""A source's state in a package."""

import numpy as np
import pytest
import torch
from support.cli import pippin as command
from support.cli import run
from support.lowering import as_an_app_sees_it, compile_package

import pippin

FIRST_VALUES = {
    "zeros": torch.zeros(3),
    "one number": torch.full((3,), 7.5),
    "several numbers": torch.tensor([1.0, -2, 300]),
    "integers": torch.tensor([4, 5, 6]),
    "bytes": torch.tensor([4, 5, 250], dtype=torch.uint8),
    "a scalar": torch.tensor(9),
}
X = np.float32([1, 2, 4])


class Counts(torch.nn.Module):
    def __init__(self, first):
        super().__init__()
        self.register_buffer("count", first.clone())
        self.register_buffer("seen", torch.ones(3))

    def forward(self, x):
        self.count.add_(1)
        return self.count * x + self.seen.add_(x)


def package_and_answers(first, folder):
    torch.export.save(torch.export.export(Counts(first), (torch.tensor(X),)), folder / "m.pt2")
    twin = Counts(first)
    answers = [twin(torch.tensor(X)).tolist() for _ in range(3)]
    return compile_package(folder / "m.pt2", folder / "m.mlpackage", "--precision", "fp32"), answers


@pytest.mark.parametrize("first", FIRST_VALUES)
def test_pippin_starts_and_carries_the_state(first, tmp_path):
    package, answers = package_and_answers(FIRST_VALUES[first], tmp_path)
    command("compile", package.path, "-o", tmp_path / "again.mlpackage", "--precision", "fp32")
    for path in [package.path, tmp_path / "again.mlpackage"]:
        model = pippin.load(path)
        assert [info.name for info in model.inputs] == ["x"]
        assert [model(X).tolist() for _ in answers] == answers
        model.reset_state()
        assert model(X).tolist() == answers[0]


@pytest.mark.parametrize("first", FIRST_VALUES)
def test_an_app_leaves_the_state_out_and_then_hands_it_back(first, tmp_path):
    package, answers = package_and_answers(FIRST_VALUES[first], tmp_path)
    assert package.inputs[1].name in package.notes
    state = {}
    for feature in package.inputs[1:]:
        assert feature.type.isOptional
        array = feature.type.multiArrayType
        kind = array.WhichOneof("defaultOptionalValue")
        dtype = {"floatDefaultValue": np.float32, "intDefaultValue": np.int32}[kind]
        state[feature.name] = np.full(array.shape, getattr(array, kind), dtype)
    assert len(state) == 2
    bare = as_an_app_sees_it(package.path)
    for answer in answers:
        y, *following = run(bare, {"x": X, **state}).values()
        assert y.tolist() == answer
        state = dict(zip(state, following))
