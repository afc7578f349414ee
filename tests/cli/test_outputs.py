"""An output harms nothing that was there, and is what its name says."""

import json
import os
import shutil
import stat
import struct
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support.cli import pippin, pippin_json, refusal
from support.onnx_models import floats, make_model, node, save

X, W = floats(1, 32), floats(32, 32)
ITEMS = Path("m.mlpackage/Data/com.apple.CoreML")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A model with external data, and what commands take with it, in the working folder."""
    monkeypatch.chdir(tmp_path)
    model = make_model([node("MatMul", "x w")], {"x": X}, constants={"w": W})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    Path("labels.json").write_text(json.dumps([f"c{i}" for i in range(32)]))
    mask = os.umask(0o022)
    yield
    os.umask(mask)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused_untouched(line, cause):
    before = everything()
    assert cause in refusal(*line.split())
    assert everything() == before


def modes(folder):
    return {path: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "x.npy"])
@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx -i x.npy -o out.npz",
        "inspect m.onnx -i x.npy --html out.html",
        "bench m.onnx -i x.npy --runs 1 --trace out.json",
        "compile m.onnx -i x.npy -o out.pippin",
    ],
)
def test_no_output_reaches_an_input_through_a_link(line, victim, link):
    link(victim, line.split()[-1])
    assert_refused_untouched(line, "also an input")


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx -i x.npz -o ./x.npz",
        "run m.onnx -i x=x.npy -o x.npy",
        "compile m.pippin -o m.pippin",
        "compile m.mlpackage -o m.mlpackage/ --weights int8",
        f"compile {ITEMS}/model.mlmodel -o m.mlpackage",
        "bench m.mlpackage --runs 1 --trace m.mlpackage/Manifest.json",
        f"bench {ITEMS}/model.mlmodel --runs 1 --trace m.mlpackage/Manifest.json",
    ],
)
def test_no_output_replaces_an_input_of_its_own_kind(line):
    pippin("compile", "m.onnx", "-o", "m.mlpackage")
    pippin("compile", "m.onnx", "-o", "m.pippin")
    assert_refused_untouched(line, "also an input")


def test_no_output_replaces_the_labels():
    os.symlink("labels.json", "out.npz")
    assert_refused_untouched("run m.onnx -i x.npy --labels labels.json -o out.npz", "also an input")


@pytest.mark.parametrize("line", ["inspect --html", "bench --runs 1 --trace"])
def test_a_report_replaces_only_a_report(line):
    shutil.copy("m.onnx", "first.onnx")
    assert_refused_untouched(f"{line} first.onnx m.onnx", "is already there")
    for _ in range(2):
        pippin(*line.split(), "report", "m.onnx")
    assert Path("report").stat().st_size > 0


def test_a_package_keeps_the_files_that_are_not_its_own():
    pippin("compile", "m.onnx", "-o", "m.mlpackage", "--precision", "fp32")
    Path("m.mlpackage/.git/refs").mkdir(0o700, parents=True)
    Path("m.mlpackage/.git/HEAD").write_text("ref")
    Path("m.mlpackage/.git").chmod(0o550)
    Path("m.mlpackage/LICENSE").symlink_to("../nowhere")
    shutil.copy("labels.json", ITEMS / "weights")
    before, old_modes = everything(), modes(Path("m.mlpackage/.git"))

    pippin("compile", "m.onnx", "-o", "m.mlpackage", "--labels", ITEMS / "weights/labels.json")
    after = everything()
    assert after.keys() == before.keys()
    changed = {path.name for path in after if after[path] != before[path]}
    assert {"model.mlmodel"} <= changed <= {"Manifest.json", "model.mlmodel", "weight.bin"}
    assert os.readlink("m.mlpackage/LICENSE") == "../nowhere"
    assert modes(Path("m.mlpackage/.git")) == old_modes


@pytest.mark.parametrize(
    "line",
    [
        "compile m.onnx -o out.pippin",
        "compile m.onnx -o out.mlpackage",
        "run m.onnx -i x.npy -o out.npz",
        "run m.onnx -i x.npy -o out.npy",
        "inspect m.onnx --html out.html",
    ],
)
def test_an_output_and_all_within_it_keep_their_modes(line):
    pippin(*line.split())
    output = Path(line.split()[-1])
    assert set(modes(output).values()) <= {0o644, 0o755}
    for number, (path, mode) in enumerate(modes(output).items()):
        path.chmod(mode & (0o750, 0o700)[number % 2])
    before = modes(output)
    pippin(*line.split())
    assert modes(output) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it writes Linux's form of access list")
def test_an_output_keeps_its_access_list():
    """The mode's group bits are then the list's mask, which alone would admit the whole group."""
    owner, one_user, group, mask, others = (
        (1, 6, 0),
        (2, 4, 1234),
        (4, 0, 0),
        (16, 4, 0),
        (32, 0, 0),
    )
    entries = b"".join(struct.pack("<HHI", *e) for e in (owner, one_user, group, mask, others))
    name = "system.posix_acl_access"
    Path("out.pippin").touch()
    try:
        os.setxattr("out.pippin", name, struct.pack("<I", 2) + entries)
    except OSError:
        pytest.skip("this file system has no access lists")
    before = os.getxattr("out.pippin", name)
    pippin("compile", "m.onnx", "-o", "out.pippin")
    assert os.getxattr("out.pippin", name) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_output_keeps_its_owner_and_group():
    Path("out.pippin").touch()
    os.chown("out.pippin", 1234, 4321)
    pippin("compile", "m.onnx", "-o", "out.pippin")
    assert (os.stat("out.pippin").st_uid, os.stat("out.pippin").st_gid) == (1234, 4321)


@pytest.mark.skipif(os.geteuid() == 0, reason="nothing is write-protected from root")
def test_a_write_protected_file_is_not_replaced():
    Path("out.pippin").touch(0o444)
    assert_refused_untouched("compile m.onnx -o out.pippin", "write-protected")


def test_the_only_output_can_be_saved_as_npy():
    pippin("run", "m.onnx", "-i", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), X @ W, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 3, 4, 5), (2, 3, 1, 0)), ((4, 5, 3), (0, 1, 2)), ((4, 5), (0, 1))]
)
def test_pixels_can_be_saved_as_png(shape, axes):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.save("x.npy", pixels)
    pippin(
        "run",
        save(make_model([node("Identity", "x")], {"x": pixels}), "."),
        "-i",
        "x.npy",
        "-o",
        "y.PNG",
    )
    np.testing.assert_array_equal(np.array(Image.open("y.PNG")), pixels.transpose(axes).squeeze())


def test_a_name_that_the_outputs_cannot_live_up_to_is_refused():
    save(make_model([node("Relu", "x", "a"), node("Neg", "x", "b")], {"x": X}, "a b"), ".")
    assert_refused_untouched("run model.onnx -i x.npy -o y.npy", "the model has 2")
    assert_refused_untouched("run m.onnx -i x.npy -o y.png", "only uint8 values")
    assert_refused_untouched("run m.onnx -i x.npy -o y.json", "cannot tell what to write")


def test_the_graph_is_printed_as_json_and_beside_a_page():
    text = pippin("inspect", "m.onnx", "--ir").stdout
    assert pippin_json("inspect", "m.onnx", "--ir", "--html", "out.html") == {"ir": text}
    assert Path("out.html").read_text().startswith("<!DOCTYPE html>")
