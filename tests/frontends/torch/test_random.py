"""Random operators draw new numbers in each call, with PyTorch's distributions."""

import pytest
import torch
import torch.nn.functional as F
from frontends.torch.modules import module

import pippin

COUNT = 4000
DRAWS = {
    "rand": lambda x: torch.rand(COUNT) + x,
    "rand_like": torch.rand_like,
    "randn": lambda x: torch.randn(x.shape) * x,
    "randn_like": lambda x: torch.randn_like(x, dtype=torch.float16),
    "two draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "uniform_": lambda x: x.clone().uniform_(-3, 5),
    "normal_": lambda x: x.clone().normal_(2, 3),
    "normal": lambda x: torch.normal(x, 2.0) + torch.normal(1.0, x) + torch.normal(x, x * 4),
    "normal of a size": lambda x: torch.normal(2.0, 3.0, (COUNT,)) + x,
    "exponential_": lambda x: x.clone().exponential_(4),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: x.clone().bernoulli_(0.9) + x.clone().bernoulli_(x),
    "randint": lambda x: torch.randint(-2, 3, (COUNT,)) + torch.randint(2, (COUNT,)) * x,
    "randint_like": lambda x: torch.randint_like(x, 4) + torch.randint_like(x, 5, 7),
    "randperm": lambda x: (torch.randperm(COUNT) - torch.arange(COUNT)).abs() * x,
    "with replacement": lambda x: (x[:3] * torch.tensor([1, 0, 3])).multinomial(COUNT, True),
    "without": lambda x: (x[:, None] * torch.tensor([1, 0, 3, 9])).multinomial(2)[:, 1],
    "dropout": lambda x: F.dropout(x, 0.7, training=True),
    "dropout1d": lambda x: F.dropout1d(x[None, :, None].expand(1, -1, 5), 0.7).mean(2)[0],
    "gumbel_softmax": lambda x: F.gumbel_softmax(torch.stack([x, -x], 1))[:, 0],
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_call_draws_anew_from_the_right_distribution(name):
    draw, x = DRAWS[name], torch.full((COUNT,), 0.25)
    model = pippin.compile(module(lambda _, x: draw(x)), x, backends="cpu", precision="fp32")
    torch.manual_seed(0)
    ours, theirs = (torch.cat([each(x) for _ in range(5)]) for each in (model, draw))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert not torch.equal(ours[:COUNT], ours[COUNT : 2 * COUNT])

    # Samples of this size from one distribution lie so far apart less than once in 10^13 runs.
    points = theirs.double().unique() + 1e-4
    below = [torch.searchsorted(y.double().sort().values, points) / len(y) for y in (ours, theirs)]
    assert (below[0] - below[1]).abs().max() < 0.04


def test_a_package_draws_anew_too(tmp_path):
    source, x = module(lambda _, x: x + torch.randn_like(x)), torch.zeros(COUNT)
    pippin.compile(source, x).save(tmp_path / "m.mlpackage")
    model = pippin.load(tmp_path / "m.mlpackage")
    assert (model(x) - model(x)).std().item() == pytest.approx(2**0.5, rel=0.1)
