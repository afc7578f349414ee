"""An operator on 16-bit floats is computed in fp32 and rounded once, as PyTorch does."""

import pytest
import torch
import torch.nn.functional as F
from frontends.torch.modules import module, randn

import pippin


def statistics(x):
    return x.new_full((3,), 900), x.new_full((3,), 0.7)


def bags(x):
    ids = torch.arange(3000) % 3
    return F.embedding_bag(ids, x[0].abs(), torch.tensor([0]), mode="mean")


# Each function, and the size of elements at which its parts overflow, vanish or cancel in fp16.
CASES = {
    "var": (lambda x: x.var(2), 110),
    "std": (lambda x: x.std((1, 2)), 400),
    "tiny std": (lambda x: x.std(2), 2e-4),
    "var_mean": (lambda x: torch.var_mean(x, 2)[0], 110),
    "norm": (lambda x: torch.linalg.vector_norm(x, dim=2), 200),
    "cubic norm": (lambda x: torch.linalg.vector_norm(x, 3, dim=2), 50),
    "normalize": (lambda x: F.normalize(x, dim=2), 200),
    "cosine": (lambda x: F.cosine_similarity(x[0], x[0] + x[1], 1), 200),
    "weight_norm": (lambda x: torch._weight_norm(x[0], x.new_ones(3, 1)), 200),
    "logsumexp": (lambda x: x.flatten().repeat(400).logsumexp(0), 0.01),
    "addmm": (lambda x: torch.addmm(x[0, :, :3], x[1], x[1].T, alpha=1e-3), 100),
    "addmv": (lambda x: torch.addmv(x[0, :, 0], x[1], x[1, 0], alpha=1e-3), 100),
    "baddbmm": (lambda x: torch.baddbmm(x[..., :3], x, x.mT, beta=0, alpha=1e-3), 100),
    "addcmul": (lambda x: torch.addcmul(x, x, x, value=1e-8), 15000),
    "addcdiv": (lambda x: torch.addcdiv(x, x, x.abs() + 9, value=300), 400),
    "add": (lambda x: torch.add(x, x, alpha=-1.9), 15000),
    "lerp": (lambda x: torch.lerp(x.sign() * 40000, x.sign() * -40000, 0.4), 1),
    "round": (lambda x: x.round(decimals=3), 100),
    "softplus": (lambda x: F.softplus(x, beta=100), 1000),
    "mean by a sum": (lambda x: x / x.float().abs().sum(), 1000),
    "batch statistics": (lambda x: F.batch_norm(x, None, None, training=True), 400),
    "running statistics": (lambda x: F.batch_norm(x + 900, *statistics(x)), 8),
    "wide statistics": (lambda x: F.batch_norm(x, torch.zeros(3), torch.full((3,), 1e6)), 1000),
    "layer deviation": (lambda x: torch.native_layer_norm(x, [40], None, None, 1e-5)[2], 400),
    "group deviation": (lambda x: torch.native_group_norm(x, None, None, 2, 3, 40, 1, 0)[2], 400),
    "instance_norm": (lambda x: F.instance_norm(x, None, None, x[0, :, 0], x[1, :, 0]), 400),
    "adaptive pool": (lambda x: F.adaptive_avg_pool1d(x.abs().repeat(1, 1, 50), 3), 2e-4),
    "embedding_bag": (bags, 100),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
@pytest.mark.parametrize("name", CASES)
def test_a_composite_operator_rounds_once(name, dtype):
    function, scale = CASES[name]
    x = (randn(2, 3, 40) * scale).to(dtype)
    model = pippin.compile(module(lambda _, x: function(x)), x, backends="cpu", precision="fp32")
    # Where PyTorch's CPU kernel itself sums in 16 bits, its fp32 one is the judge.
    is_loose = name in ("embedding_bag", "adaptive pool", "logsumexp", "round")
    expected = function(x.float()).to(dtype) if is_loose else function(x)
    assert expected.isfinite().all()
    error = 2 * torch.finfo(dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(model(x), expected, rtol=0, atol=error)


def test_a_half_batch_norm_still_folds_into_its_convolution():
    layers = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 3), torch.nn.BatchNorm1d(4)).eval()
    layers[1].running_mean += 0.5
    layers[1].running_var *= 3
    x = randn(2, 3, 9).half()
    model = pippin.compile(layers.half(), x)
    assert dict(model.inspect().ops) == {"conv": 1}
    torch.testing.assert_close(model(x), layers(x).detach(), rtol=0, atol=3e-3)
