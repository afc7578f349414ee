"""Whole models: each is one Core ML partition and a valid package, and agrees with ONNX Runtime."""

import numpy as np
import pytest
from support.cli import WHOLE_MODEL, assert_agrees, partitions, pippin, run
from support.exports import face_swap_generator, swin_t
from support.lowering import assert_close_in_fp16, compile_package
from support.onnx_models import ZOO, floats, onnx_runtime, real_model_inputs, shape_options

QUICK = ["mobilenet_v3_small", "vit_tiny"]
REAL = [
    "yunet_n_dynamic.onnx",
    "ultraface_rfb_320.onnx",
    "fastestdet.onnx",
    "selfie_segmentation.onnx",
    "ppocr_cls.onnx",
    "mnist.onnx",
    "mnist_external/mnist.onnx",
    "magika_v3_3.onnx",
    "basic_pitch.onnx",
]


def check(model, inputs, folder, expected=None):
    """Returns the fp16 package."""
    expected = expected or onnx_runtime(model, inputs)
    shapes = shape_options(inputs)
    pippin("compile", model, "-o", folder / "model.pippin", *shapes)
    assert partitions(folder / "model.pippin") == ["coreml"]

    full = compile_package(model, folder / "fp32.mlpackage", "--precision", "fp32", *shapes)
    assert_agrees(run(full.path, inputs), expected, WHOLE_MODEL)
    half = compile_package(model, folder / "fp16.mlpackage", *shapes)
    assert_close_in_fp16(run(half.path, inputs), expected)
    return half


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in ZOO]
)
def test_zoo(zoo, name, tmp_path):
    stem = zoo(name)
    check(stem.with_suffix(".onnx"), dict(np.load(stem.with_suffix(".in.npz"))), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_zoo_from_pytorch(zoo, name, tmp_path):
    stem = zoo(name)
    pippin("compile", stem.with_suffix(".pt2"), "-o", tmp_path / "model.pippin")
    assert partitions(tmp_path / "model.pippin") == ["coreml"]
    package = compile_package(stem.with_suffix(".pt2"), tmp_path / "model.mlpackage")
    results = run(package.path, dict(np.load(stem.with_suffix(".in.npz"))))
    assert_close_in_fp16(
        results, dict(zip(results, np.load(stem.with_suffix(".out.npz")).values()))
    )


@pytest.mark.parametrize("name", REAL)
def test_real_model(real_models, name, tmp_path):
    inputs = real_model_inputs(real_models, name)
    if name == "selfie_segmentation.onnx":  # It finds no one in noise.
        from PIL import Image

        photo = (
            Image.open(real_models / "photos" / "astronaut.png").convert("RGB").resize((256, 256))
        )
        inputs = {"pixel_values": np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255}
    check(real_models / name, inputs, tmp_path)


def test_real_fp16_model(real_models, tmp_path):
    model, inputs = (
        real_models / "squeezenet_fp16.onnx",
        real_model_inputs(real_models, "squeezenet_fp16.onnx"),
    )
    package = compile_package(model, tmp_path / "model.mlpackage")
    assert not package.find("cast")
    assert_close_in_fp16(run(package.path, inputs), onnx_runtime(model, inputs))


def test_real_quantized_model(real_models, tmp_path):
    model, inputs = (
        real_models / "micro_kws_qdq.onnx",
        real_model_inputs(real_models, "micro_kws_qdq.onnx"),
    )
    package = compile_package(
        model, tmp_path / "model.mlpackage", "--precision", "fp32", *shape_options(inputs)
    )
    assert {"quantize", "dequantize", "constexpr_affine_dequantize"} <= set(package.types)
    (actual,), (expected,) = (
        run(package.path, inputs).values(),
        onnx_runtime(model, inputs).values(),
    )
    np.testing.assert_allclose(actual, expected, atol=1.01 / 255)


@pytest.mark.parametrize("shapes", [["1x3x256x320", "1x3x96x128"], ["1..2x3x32..320x32..320"]])
def test_flexible_real_model(real_models, shapes, tmp_path):
    model = real_models / "yunet_n_dynamic.onnx"
    options = [word for shape in shapes for word in ("--shape", f"input={shape}")]
    package = compile_package(model, tmp_path / "model.mlpackage", "--precision", "fp32", *options)
    for size in [(256, 320), (96, 128)]:
        inputs = {"input": 128 + 50 * floats(1, 3, *size)}
        assert_agrees(run(package.path, inputs), onnx_runtime(model, inputs))


@pytest.mark.slow
def test_swin_t(tmp_path):
    check(*swin_t(), tmp_path)


def test_face_swap_generator(tmp_path):
    package = check(*face_swap_generator(), tmp_path)
    assert {op.inputs["mode"] for op in package.find("pad")} == {"reflect"}
    assert {"instance_norm", "upsample_bilinear"} <= set(package.types)
