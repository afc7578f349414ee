"""Core ML models that other people made."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.cli import assert_agrees, pippin, psnr, run

# Left, top, right and bottom of the face, as shares of the photo.
FACES = {"astronaut.png": (0.33, 0.12, 0.55, 0.36), "grace_hopper.jpg": (0.31, 0.2, 0.7, 0.56)}


def run_on_photo(model, photo, folder):
    pippin("run", model, "-i", photo, "-o", folder / "out.npz")
    return dict(np.load(folder / "out.npz"))


def test_basic_pitch_agrees_with_its_onnx_twin(real_models):
    time = np.arange(43844) / 22050
    chord = sum(np.sin(2 * np.pi * hertz * time) for hertz in [262, 330, 392]) / 4
    audio = (chord + np.random.default_rng(0).normal(0, 0.05, time.shape)).astype(np.float32)[
        None, :, None
    ]

    judge = onnxruntime.InferenceSession(real_models / "basic_pitch.onnx")
    results = judge.run(
        [f"StatefulPartitionedCall:{i}" for i in range(3)], {"serving_default_input_2:0": audio}
    )
    actual = run(real_models / "basic_pitch.mlpackage", {"input_2": audio})
    assert_agrees(actual, dict(zip(["Identity", "Identity_1", "Identity_2"], results)))


@pytest.mark.parametrize("photo", FACES)
def test_selfie_model_keeps_the_person_and_drops_the_corners(real_models, tmp_path, photo):
    (mask,) = run_on_photo(
        real_models / "selfie_landscape.mlpackage", real_models / "photos" / photo, tmp_path
    ).values()
    mask = mask.reshape(144, 256).astype(np.float32)
    left, top, right, bottom = (np.array(FACES[photo]) * [256, 144, 256, 144]).astype(int)
    assert mask[top:bottom, left:right].mean() > 0.9
    assert mask[:20, :30].mean() < 0.1
    assert mask[:20, -30:].mean() < 0.1


@pytest.mark.parametrize("photo", FACES)
def test_blazeface_finds_the_face(real_models, tmp_path, photo):
    outputs = run_on_photo(
        real_models / "blazeface.mlmodel", real_models / "photos" / photo, tmp_path
    )
    scores = outputs["1011"].ravel()
    assert scores.max() > 0.75
    assert outputs["1477"][0, scores.argmax(), :4] == pytest.approx(FACES[photo], abs=0.08)


def test_waifu2x_enlarges_better_than_bicubic(real_models):
    photo = (
        Image.open(real_models / "photos" / "astronaut.png").convert("RGB").crop((80, 0, 392, 312))
    )
    small = photo.resize((156, 156), Image.Resampling.BICUBIC)

    def planes(picture):
        return np.asarray(picture).transpose(2, 0, 1) / 255

    large = run(real_models / "waifu2x_up_photo.mlmodel", {"input": planes(small)})["conv7"]
    inner = np.s_[:, 14:-14, 14:-14]  # The network's convolutions have no padding.
    bicubic = planes(small.resize(photo.size, Image.Resampling.BICUBIC))
    assert large.shape == (3, 284, 284)
    assert psnr(large, planes(photo)[inner]) > psnr(bicubic[inner], planes(photo)[inner]) + 1
