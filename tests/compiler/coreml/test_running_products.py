"""MIL has no running product, so it is built in steps that each double the distance covered."""

import numpy as np
import pytest
from support.cli import ONE_OP, assert_agrees, run
from support.lowering import compile_package
from support.onnx_models import floats


def running_product(x, exclusive):
    products = np.cumprod(x, axis=1)
    return np.hstack([np.ones_like(x[:, :1]), products[:, :-1]]) if exclusive else products


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 9])
def test_sizes_around_a_power_of_two(graph, size):
    text = f"""(float[2,{size}] x) => (plain, shifted, backward, both) {{
        plain = CumProd(x, one) shifted = CumProd<exclusive=1>(x, one)
        backward = CumProd<reverse=1>(x, one) both = CumProd<exclusive=1, reverse=1>(x, one) }}"""
    model = graph(text, opset=26, one=1)
    package = compile_package(model.path, model.new_path(".mlpackage"), "--precision=fp32")
    x = np.exp(floats(2, size) / 2)
    expected = {
        "plain": running_product(x, exclusive=False),
        "shifted": running_product(x, exclusive=True),
        "backward": running_product(x[:, ::-1], exclusive=False)[:, ::-1],
        "both": running_product(x[:, ::-1], exclusive=True)[:, ::-1],
    }
    assert_agrees(run(package.path, {"x": x}), expected, ONE_OP)
