"""Whole models agree with PyTorch, on the CPU and as one fp32 Core ML package."""

import numpy as np
import pytest
from frontends.torch import architectures
from frontends.torch.exports import assert_one_partition, load_arrays
from support.cli import assert_agrees, pippin, run
from support.onnx_models import ZOO

QUICK = {"vit_tiny", "shufflenet_v2_x0_5", "lraspp_mobilenet_v3_large", "all-MiniLM-L6-v2"}


def mostly_slow(names):
    return [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in names]


def check_model(folder, model, cases):
    shapes = []
    for name, x in cases[0][0].items():
        if any(inputs[name].shape != x.shape for inputs, _ in cases):
            shapes += ["--shape", f"{name}=1x2..512"]
    package, program = folder / "model.mlpackage", folder / "model.pippin"
    for compiled in (package, program):
        pippin("compile", model, "-o", compiled, "--precision", "fp32", *shapes)
    assert_one_partition(program)
    for inputs, outputs in cases:
        assert all(np.std(y) > 1e-3 for y in outputs.values()), "a faded output proves nothing"
        assert_agrees(run(model, inputs), outputs)
        assert_agrees(run(package, inputs), outputs)


@pytest.mark.parametrize("name", mostly_slow(ZOO))
def test_zoo(tmp_path, zoo, name):
    stem = zoo(name)
    [expected] = load_arrays(f"{stem}.out.npz").values()
    check_model(tmp_path, f"{stem}.pt2", [(load_arrays(f"{stem}.in.npz"), {"output": expected})])


@pytest.mark.parametrize("name", mostly_slow(architectures.TORCHVISION))
def test_torchvision(tmp_path, name):
    check_model(tmp_path, *architectures.torchvision_program(name))


@pytest.mark.parametrize("name", mostly_slow(architectures.HUB))
def test_hub(tmp_path, name):
    check_model(tmp_path, *architectures.hub_program(name))
