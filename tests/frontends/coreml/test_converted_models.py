"""Whole models, converted by coremltools in fp32, against PyTorch."""

import shutil

import numpy as np
import pytest
from support.cli import CACHE, assert_agrees, run
from support.onnx_models import ZOO

CONVERTED = CACHE / "coremltools"

OTHERS = [
    "shufflenet",
    "densenet",
    "squeezenet",
    "lraspp",
    "swin",
    "mlp_mixer",
    "unet",
    "style_generator",
    "gpt2",
    "llama",
    "speech_recognizer",
    "video_classifier",
]
QUICK = {"mobilenet_v3_small", "unet", "speech_recognizer"}

# coremltools cannot convert a trace of these under NumPy 2.4, so they go through torch.export.
EXPORTED = {"vit_tiny", "minilm_l6", "shufflenet", "swin", "llama"}


def convert_once(name):
    """The folder that holds the package, its inputs and PyTorch's outputs."""
    folder = CONVERTED / name
    if (folder / "out.npz").exists():
        return folder

    import torch
    from frontends.coreml.architectures import example
    from frontends.coreml.packages import convert, ct

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with torch.no_grad():
        model, inputs = example(name)
        arguments = tuple(inputs.values())
        expected = model(*arguments).numpy()
        if name in EXPORTED:
            lacking = {  # From coremltools.
                torch.ops.aten.alias.default: torch.clone,
                torch.ops.aten.__and__.Tensor: torch.logical_and,
                torch.ops.aten.new_ones.default: lambda _, size, dtype, **__: torch.ones(
                    size or 1
                ).to(dtype),
            }
            captured = torch.export.export(model, arguments).run_decompositions(lacking)
        else:
            captured = torch.jit.trace(model, arguments, check_trace=False)
    # Core ML has no int64 arrays.
    arrays = {k: (v if v.is_floating_point() else v.int()).numpy() for k, v in inputs.items()}
    described = [ct.TensorType(key, array.shape, array.dtype.type) for key, array in arrays.items()]
    package = convert(captured, inputs=described, outputs=[ct.TensorType("y")])
    package.save(str(folder / "model.mlpackage"))
    np.savez(folder / "in.npz", **arrays)
    np.savez(folder / "out.npz", y=expected)
    return folder


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in ZOO + OTHERS]
)
def test_agrees_with_pytorch(name):
    folder = convert_once(name)
    actual = run(folder / "model.mlpackage", dict(np.load(folder / "in.npz")))
    assert_agrees(actual, dict(np.load(folder / "out.npz")))
