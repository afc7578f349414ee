"""Models as a download leaves them: in Hugging Face's cache, or in an archive."""

import hashlib
import os
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from support.cli import assert_agrees, pippin, refusal, run
from support.onnx_models import floats, make_model, node, save

X, W = floats(1, 32), floats(32, 32)
MARKER = ".huggingface-shared-blobs"


def product():
    return make_model([node("MatMul", "x w")], {"x": X}, constants={"w": W})


def assert_multiplies(model):
    assert_agrees(run(model, {"x": X}), {"y": X @ W})


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.fixture
def snapshot(tmp_path):
    """Holds onnx/model.onnx, its external data and model.mlpackage, as yet as plain files."""
    folder = tmp_path / "hub" / "models--orchard--fruit" / "snapshots" / "main"
    (folder / "onnx").mkdir(parents=True)
    onnx.save(product(), folder / "onnx/model.onnx", save_as_external_data=True, location="data")
    pippin(
        "compile",
        folder / "onnx/model.onnx",
        "-o",
        folder / "model.mlpackage",
        "--precision",
        "fp32",
    )
    return folder


def cache(snapshot, shared):
    """Makes each file a link to a blob, and those in `shared` a link on to the common store."""
    repository, store = snapshot.parents[1], snapshot.parents[2] / "blobs"
    for path in [path for path in snapshot.rglob("*") if path.is_file()]:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        move_and_link(path, repository / "blobs" / digest)
        if path.name in shared:
            move_and_link(repository / "blobs" / digest, store / digest[:2] / digest)
    store.mkdir(exist_ok=True)
    (store / MARKER).write_text("1\n")
    return store


MODELS, WEIGHTS = ["model.onnx", "model.mlmodel"], ["data", "weight.bin"]


@pytest.mark.parametrize("shared", [[], MODELS, WEIGHTS, MODELS + WEIGHTS], ids=str)
def test_files_are_found_wherever_the_cache_keeps_them(snapshot, shared, tmp_path):
    cache(snapshot, shared)
    (tmp_path / "mine.onnx").symlink_to(snapshot / "onnx/model.onnx")
    assert_multiplies(snapshot / "onnx/model.onnx")
    assert_multiplies(tmp_path / "mine.onnx")
    assert_multiplies(snapshot / "model.mlpackage")
    assert_multiplies(next(snapshot.rglob("model.mlmodel")))


@pytest.mark.parametrize("fault", ["no marker", "a blob that links out", "another repository"])
def test_a_link_that_only_resembles_the_caches_is_refused(snapshot, fault, tmp_path):
    store = cache(snapshot, WEIGHTS)
    for link in (next(snapshot.rglob(name)) for name in WEIGHTS):
        if fault == "no marker":
            (store / MARKER).unlink(missing_ok=True)
        elif fault == "a blob that links out":
            move_and_link(link.resolve(), tmp_path / "private" / link.name)
        else:
            other = store.parent / "models--someone--else" / "blobs" / link.name
            other.parent.mkdir(parents=True, exist_ok=True)
            other.symlink_to(link.resolve())
            link.unlink()
            link.symlink_to(other)
    assert "leaves the model's folder" in refusal("inspect", snapshot / "onnx/model.onnx")
    assert "link out of the package" in refusal("inspect", snapshot / "model.mlpackage")


def test_a_repositorys_folder_is_refused_with_a_model_in_it(snapshot):
    shutil.rmtree(snapshot / "model.mlpackage")
    assert f"such as '{snapshot}/onnx/model.onnx'" in refusal("inspect", snapshot)


def zipped(folder, entries):
    with zipfile.ZipFile(folder / "download", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return folder / "download"


def test_a_zipped_onnx_model_runs(tmp_path):
    extras = {"fruit/README": "About", "__MACOSX/fruit/._m.onnx": "Finder's"}
    assert_multiplies(zipped(tmp_path, {"fruit/m.onnx": product().SerializeToString(), **extras}))


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["a.onnx", "b.onnx"], "'a.onnx' and 1 other model"), (["a.pt2"], "holds 'a.pt2'")],
)
def test_any_other_zip_of_models_says_what_it_holds(tmp_path, names, cause):
    message = refusal("inspect", zipped(tmp_path, dict.fromkeys(names, "")))
    assert cause in message
    assert "unzip it" in message


@pytest.mark.parametrize(
    ("form", "kind"), [("tar", "tar"), ("gztar", "gzip"), ("bztar", "bzip2"), ("xztar", "xz")]
)
def test_a_tar_archive_is_named_as_a_model_and_as_an_input(tmp_path, form, kind):
    (tmp_path / "files").mkdir()
    model = save(product(), tmp_path / "files")
    np.save(tmp_path / "files" / "x.npy", X)
    archive = shutil.make_archive(tmp_path / "download", form, tmp_path / "files")
    for message in (refusal("inspect", archive), refusal("run", model, "-i", archive)):
        assert f" {kind} archive\n  help: unpack it" in message
