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
