"""PyTorch's operator samples have no weight norm, whose `dim` is unlike any other."""

import pytest
import torch
from frontends.torch.modules import check, module, randn


@pytest.mark.parametrize(
    ("dim", "gain_shape"),
    [(0, (2, 1, 1)), (1, (1, 3, 1)), (2, (1, 1, 4)), (-1, ())],
    ids=["first", "middle", "last", "minus one is the whole tensor"],
)
def test_the_axis_that_is_kept(tmp_path, dim, gain_shape):
    model = module(lambda _, v, g: torch._weight_norm(v, g, dim))
    check(tmp_path, model, {"v": randn(2, 3, 4), "g": randn(*gain_shape)})
