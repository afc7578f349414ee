"""Whole models, on the CPU and through Core ML packages, against ONNX Runtime."""

import numpy as np
import pytest
from PIL import Image
from support.cli import CACHE, WHOLE_MODEL, assert_agrees, pippin, pippin_json, psnr, run
from support.onnx_models import (
    ZOO,
    assert_runs_like_onnx_runtime,
    onnx_runtime,
    real_model_inputs,
    shape_options,
)

FLOAT_MODELS = [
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
QUICK_ZOO = ["mobilenet_v3_small", "vit_tiny"]
slow = pytest.mark.slow


def photo(folder, height, width):
    """RGB from 0 to 255, as [1, 3, height, width]."""
    picture = Image.open(folder / "photos" / "astronaut.png").convert("RGB").resize((width, height))
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None].copy()


def inputs_for(folder, name):
    if name.startswith("selfie"):  # Noise gives an all-zero mask.
        return {"pixel_values": photo(folder, 256, 256) / 255}
    return real_model_inputs(folder, name)


def from_hub(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def compile_valid_package(model, inputs, package, precision):
    from validate_mlpackage import package_faults

    pippin("compile", model, "-o", package, "--precision", precision, *shape_options(inputs))
    assert list(package_faults(package, strict=True)) == []
    return package


def check_cpu_and_packages(model, inputs, folder):
    expected = assert_runs_like_onnx_runtime(model, inputs, tolerance=WHOLE_MODEL)
    exact = compile_valid_package(model, inputs, folder / "fp32.mlpackage", "fp32")
    assert_agrees(run(exact, inputs), expected)
    half = compile_valid_package(model, inputs, folder / "fp16.mlpackage", "fp16")
    np.savez(folder / "in.npz", **inputs)
    assert pippin_json("verify", half, "--against", model, "-i", folder / "in.npz")["ok"]


def run_as_program(model, inputs, folder):
    """The outputs of a simulated fp32 program, and its back ends in order."""
    program = folder / "model.pippin"
    pippin("compile", model, "-o", program, "--precision", "fp32", *shape_options(inputs))
    partitions = pippin_json("inspect", program)["partitions"]
    return run(program, inputs, "--simulate"), [partition["backend"] for partition in partitions]


@pytest.mark.parametrize(
    "name", [n if n in QUICK_ZOO else pytest.param(n, marks=slow) for n in ZOO]
)
def test_zoo_model(name, zoo, tmp_path):
    inputs = dict(np.load(zoo(name).with_suffix(".in.npz")))
    check_cpu_and_packages(zoo(name).with_suffix(".onnx"), inputs, tmp_path)


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_real_model(name, real_models, tmp_path):
    check_cpu_and_packages(real_models / name, inputs_for(real_models, name), tmp_path)


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_real_model_is_one_partition(name, real_models, tmp_path):
    inputs = inputs_for(real_models, name)
    outputs, backends = run_as_program(real_models / name, inputs, tmp_path)
    assert_agrees(outputs, onnx_runtime(real_models / name, inputs))
    assert backends == ["coreml"]


@pytest.mark.parametrize("size", [(96, 160), (256, 320), (640, 640)])
def test_yunet_at_any_size(size, real_models):
    inputs = {"input": photo(real_models, *size)[:, ::-1].copy()}
    assert_runs_like_onnx_runtime(
        real_models / "yunet_n_dynamic.onnx", inputs, tolerance=WHOLE_MODEL
    )


def test_selfie_mask_finds_the_person(real_models):
    name = "selfie_segmentation.onnx"
    (mask,) = run(real_models / name, inputs_for(real_models, name)).values()
    assert 0.1 < (mask > 0.5).mean() < 0.9


def test_half_precision_model(real_models, tmp_path):
    model = real_models / "squeezenet_fp16.onnx"
    inputs = real_model_inputs(real_models, model.name)
    ((name, expected),) = onnx_runtime(model, inputs).items()
    simulated, backends = run_as_program(model, inputs, tmp_path)
    assert backends == ["coreml"]
    for outputs in run(model, inputs), simulated:
        assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
        assert psnr(outputs[name], expected) >= 35


def test_quantized_model(real_models, tmp_path):
    model = real_models / "micro_kws_qdq.onnx"
    inputs = real_model_inputs(real_models, model.name)
    ((name, expected),) = onnx_runtime(model, inputs).items()
    simulated, backends = run_as_program(model, inputs, tmp_path)
    assert backends == ["coreml"]
    for outputs in run(model, inputs), simulated:
        np.testing.assert_allclose(outputs[name], expected, rtol=0, atol=1.001 / 255, strict=True)


@pytest.mark.parametrize(("rate", "samples", "batch"), [(16000, 576, 1), (8000, 288, 3)])
def test_silero_vad_streams_at_either_rate(rate, samples, batch, real_models, tmp_path):
    model = real_models / "silero_vad.onnx"
    state = np.zeros((2, batch, 128), np.float32)
    for chunk in np.random.default_rng(0).uniform(-1, 1, (3, batch, samples)).astype(np.float32):
        inputs = {"input": chunk, "state": state, "sr": np.array(rate)}
        expected = assert_runs_like_onnx_runtime(model, inputs, tolerance=WHOLE_MODEL)
        state = expected["stateN"]
    assert_agrees(run_as_program(model, inputs, tmp_path)[0], expected)


def sentences():
    ids = np.array(
        [
            [101, 2023, 2003, 2019, 2742, 6251, 102, 0, 0],
            [101, 2169, 6251, 2003, 4991, 2046, 1037, 9207, 102],
        ]
    )
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


@slow
def test_minilm_from_the_hub(tmp_path):
    model = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    check_cpu_and_packages(model, sentences(), tmp_path)


@slow
def test_dynamically_quantized_minilm():
    """Roundings that tip the other way add up, so it is held to the error of quantizing at all."""
    model = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    (exact,) = onnx_runtime(
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences()
    ).values()
    (theirs,) = onnx_runtime(model, sentences()).values()
    (ours,) = run(model, sentences()).values()
    assert psnr(ours, theirs) > psnr(theirs, exact)
    assert psnr(ours, exact) > psnr(theirs, exact) - 1


@slow
def test_minilm_after_onnx_runtimes_optimizer(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    source = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimized = optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
    assert optimized.get_fused_operator_statistics()["Attention"] == 6
    optimized.save_model_to_file(str(tmp_path / "fused.onnx"))
    inputs = {
        value.name: sentences()[value.name].astype(
            "i4" if value.type.tensor_type.elem_type == 6 else "i8"
        )
        for value in optimized.graph().input
    }
    assert_runs_like_onnx_runtime(tmp_path / "fused.onnx", inputs, tolerance=WHOLE_MODEL)


@slow
def test_piper_voice_without_noise(tmp_path):
    model = from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {
        "input": phonemes,
        "input_lengths": np.array([phonemes.size]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    expected = assert_runs_like_onnx_runtime(model, inputs, tolerance=WHOLE_MODEL)
    assert_agrees(run_as_program(model, inputs, tmp_path)[0], expected)


def exported_resnet18():
    model, labels = CACHE / "resnet18.a1_in1k.onnx", CACHE / "imagenet-labels.txt"
    if not labels.exists():
        import timm
        import torch

        network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), model, dynamo=False)
        labels.write_text("\n".join(timm.data.ImageNetInfo().label_descriptions()))
    return model, labels


@slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_trained_resnet_names_a_photo_through_its_package(real_models, tmp_path):
    model, labels = exported_resnet18()
    pippin("compile", model, "-o", tmp_path / "resnet.mlpackage")
    result = pippin(
        *("run", tmp_path / "resnet.mlpackage", "-i", real_models / "photos" / "grace_hopper.jpg"),
        *("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--labels", labels),
    )
    names = [name for name in labels.read_text().splitlines() if name in result.stdout]
    # Grace Hopper in her Navy jacket. ONNX Runtime gives these two 32% and 25%, and the next 8%.
    best = sorted(names, key=result.stdout.index)[:2]
    assert best == ["suit, suit of clothes", "military uniform"]
