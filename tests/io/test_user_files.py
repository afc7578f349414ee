"""Arrays and pictures as NumPy and Pillow write and read them, through a model that copies."""

import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.cli import pippin, refusal
from support.onnx_models import floats, make_model, node, save


def copied(folder, given, like, *options, output="y"):
    model = save(make_model([node("Identity", "x", output)], {"x": like}, output), folder)
    pippin("run", model, "-i", given, "-o", folder / "out.npz", *options)
    with np.load(folder / "out.npz") as outputs:
        return outputs[output]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", "<f2", ">i8", "u1", "?"])
def test_npy(tmp_path, version, order, dtype):
    array = np.asarray(np.abs(floats(2, 3, 4) * 9).round(), dtype, order)
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    like = (array.dtype.newbyteorder("="), array.shape)
    np.testing.assert_array_equal(copied(tmp_path, tmp_path / "x.npy", like), array)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz(tmp_path, monkeypatch, write, zip64):
    array = floats(300, 100)
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    write(tmp_path / "in.npz", x=array)
    result = copied(tmp_path, tmp_path / "in.npz", array, output="größe/0:1")
    np.testing.assert_array_equal(result, array)


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", {"x": floats(2)})
    model = save(make_model([node("Relu", "x")], {"x": floats(2)}), tmp_path)
    assert "pickled" in refusal("run", model, "-i", tmp_path / "x.npy")


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("size", [(16, 9), (80, 41), (53, 7)])
def test_resizing_is_pillows(tmp_path, size):
    picture = noise(53, 37)
    picture.save(tmp_path / "x.png")
    bands = [band.convert("F").resize(size, Image.Resampling.BILINEAR) for band in picture.split()]
    expected = np.stack(bands)[None]
    result = copied(tmp_path, tmp_path / "x.png", expected, "--mean", 0, "--std", 1)
    np.testing.assert_allclose(result, expected, atol=1e-3)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_modes_and_orientations_are_pillows(tmp_path, mode, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    noise(7, 5).convert(mode).save(tmp_path / "x.png", exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "x.png")).convert("RGB"))
    result = copied(tmp_path, tmp_path / "x.png", (np.uint8, ["height", "width", 3]))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_from_a_turned_camera(tmp_path, progressive):
    exif = Image.Exif()
    exif[0x112] = 6
    noise(24, 16).save(tmp_path / "x.jpg", exif=exif, subsampling=0, progressive=progressive)
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "x.jpg")))
    result = copied(tmp_path, tmp_path / "x.jpg", (np.uint8, ["height", "width", 3]))
    np.testing.assert_allclose(result.astype(int), expected, atol=3)


DEPTHS = np.array([[0, 1, 255], [256, 40_000, 65_535]], np.uint16)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_16_bit_pixels_reach_a_wide_integer_input_unchanged(tmp_path, dtype):
    Image.fromarray(DEPTHS).save(tmp_path / "x.png")
    np.testing.assert_array_equal(copied(tmp_path, tmp_path / "x.png", (dtype, [2, 3])), DEPTHS)


def test_16_bit_pixels_are_scaled_like_any_others_and_lose_nothing(tmp_path):
    Image.fromarray(DEPTHS).save(tmp_path / "x.png")
    result = copied(tmp_path, tmp_path / "x.png", (np.float32, [2, 3]), "--std", 255)
    np.testing.assert_allclose(result * 65_535, DEPTHS, atol=0.01)
    bytes_ = copied(tmp_path, tmp_path / "x.png", (np.uint8, [2, 3]))
    np.testing.assert_array_equal(bytes_, np.round(DEPTHS / 257))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_laid_over_white(tmp_path, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save(tmp_path / "x.png")
    shown = Image.open(tmp_path / "x.png").convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    result = copied(tmp_path, tmp_path / "x.png", (np.uint8, [5, 7, 3]))
    np.testing.assert_allclose(result.astype(int), np.array(expected), atol=1)


def test_a_colour_that_stands_for_transparency_is_white(tmp_path):
    Image.fromarray(np.array([[7, 90]], np.uint8)).save(tmp_path / "x.png", transparency=7)
    assert copied(tmp_path, tmp_path / "x.png", (np.uint8, [1, 1, 2])).tolist() == [[[255, 90]]]


@pytest.mark.parametrize("ink", [0, 255])
def test_a_stroke_that_is_all_in_alpha_stands_out_from_its_ground(tmp_path, ink):
    stroke = np.eye(4, dtype=bool)
    pixels = np.dstack([np.full((4, 4, 3), ink), 255 * stroke]).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    result = copied(tmp_path, tmp_path / "x.png", (np.uint8, [4, 4]))
    np.testing.assert_array_equal(result, np.where(stroke, ink, 255 - ink))


@pytest.mark.parametrize(
    ("declared", "filled"),
    [
        (["n", 6, 4], (1, 6, 4)),
        ([None, None, None], (1, 6, 4)),
        (["channels", 6, 4], (3, 6, 4)),
        (["n", 24], (1, 24)),
        ([1, 24], (1, 24)),
    ],
)
def test_one_picture_never_becomes_a_larger_batch(tmp_path, declared, filled):
    picture = noise(4, 6).convert("L")
    picture.save(tmp_path / "x.png")
    result = copied(tmp_path, tmp_path / "x.png", (np.uint8, declared))
    assert result.shape == filled
    np.testing.assert_array_equal(result.ravel(), np.resize(np.array(picture), result.size))


def test_a_row_of_pixels_takes_a_square_or_refuses(tmp_path):
    noise(8, 8).save(tmp_path / "x.png")
    square = copied(tmp_path, tmp_path / "x.png", (np.float32, [4, 4]))
    row = copied(tmp_path, tmp_path / "x.png", (np.float32, ["n", 16]))
    np.testing.assert_array_equal(row, square.reshape(1, 16))
    assert "a row of 15 values" in refused(tmp_path, tmp_path / "x.png", ["n", 15])


def test_an_image_input_with_an_open_batch_is_grey(tmp_path):
    model = save(make_model([node("Neg", "x")], {"x": (np.float32, ["n", 6, 4])}), tmp_path)
    picture = noise(4, 6).convert("L")
    picture.save(tmp_path / "x.png")
    pippin("compile", model, "-o", tmp_path / "m.mlpackage", "--image", "x")
    pippin("run", tmp_path / "m.mlpackage", "-i", tmp_path / "x.png", "-o", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -np.array(picture, float)[None])


def refused(folder, given, shape=(1, 3, 8, 8)):
    model = save(make_model([node("Relu", "x")], {"x": (np.float32, shape)}), folder)
    return refusal("run", model, "-i", given)


@pytest.mark.parametrize("kind", ["WebP", "AVIF", "GIF", "TIFF", "BMP", "PPM", "PDF"])
def test_a_picture_in_another_format_is_named_whatever_its_ending(tmp_path, kind):
    noise(8, 8).save(tmp_path / "x.jpg", kind)
    message = refused(tmp_path, tmp_path / "x.jpg")
    assert f" {kind} " in message
    assert "convert it to PNG" in message


@pytest.mark.parametrize("zipped", [True, False])
def test_a_tensor_that_pytorch_pickled_is_named(tmp_path, zipped):
    import torch

    torch.save(torch.zeros(2), tmp_path / "x", _use_new_zipfile_serialization=zipped)
    message = refused(tmp_path, tmp_path / "x")
    assert "pickle from torch.save" in message
    assert "numpy.save" in message
