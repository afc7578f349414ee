"""The passes find the layers in what real exporters write."""

import re
from collections import Counter

import pytest
from support.cli import pippin


def ops_of(model):
    return Counter(re.findall(r"= (\w+)\(", pippin("inspect", model, "--ir").stdout))


def assert_has(model, expected):
    ops = ops_of(model)
    assert {name: ops[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("efficientnet_b0.onnx", {"silu": 49}),
        ("convnext_tiny.onnx", {"linear": 37, "mul": 0}),
        ("vit_tiny.onnx", {"attention": 12, "matmul": 0, "mul": 0}),
        ("minilm_l6.onnx", {"attention": 6, "linear": 36, "is_nan": 0}),
        ("whisper_tiny_encoder.onnx", {"attention": 4, "mul": 0}),
        ("resnet18.pt2", {"conv": 20, "add": 8, "mul": 0}),
    ],
)
def test_zoo(zoo, name, expected):
    stem, suffix = name.split(".")
    assert_has(zoo(stem).with_suffix(f".{suffix}"), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ppocr_cls.onnx", {"hard_swish": 18, "mul": 9, "div": 0}),
        ("magika_v3_3.onnx", {"gelu_tanh": 2, "layer_norm": 1, "softmax": 1, "slice": 0}),
        ("mnist.onnx", {"linear": 1, "add": 0}),
    ],
)
def test_real_models(real_models, name, expected):
    assert_has(real_models / name, expected)
