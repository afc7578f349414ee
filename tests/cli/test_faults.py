"""What a full disk, a signal or a lack of memory leaves behind."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.cli import PIPPIN, ROOT, pippin, refusal, run
from support.onnx_models import floats, ints, make_model, node, save

FRUIT = ROOT / "examples" / "fruit.onnx"
both_outputs = pytest.mark.parametrize("suffix", [".mlpackage", ".pippin"])
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux to cause the fault")


def limited(kind, limit):
    return lambda: resource.setrlimit(kind, (limit, limit))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def old_output(tmp_path, suffix):
    """Alone in its folder, and unlike what compiling FRUIT gives."""
    path = tmp_path / ("long" * 40) / f"model{suffix}"  # Messages must give all of it.
    path.parent.mkdir()
    pippin("compile", save(make_model([node("Relu", "x")], {"x": floats(2)}), tmp_path), "-o", path)
    return path


def compile_until(number, output):
    """Linux itself sends the signal, just as the command first makes a file beside the output."""
    command = ["sh", "-c", 'read go; exec "$@"', "sh", PIPPIN, "compile", FRUIT, "-o", output]

    def stop_ignoring():  # As a background job does Ctrl-C.
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_DFL)

    folder = os.open(output.parent, os.O_RDONLY)
    with subprocess.Popen(command, stdin=subprocess.PIPE, preexec_fn=stop_ignoring) as process:
        fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_CREATE)
        fcntl.fcntl(folder, fcntl.F_SETOWN, process.pid)
        fcntl.fcntl(folder, fcntl.F_SETSIG, number)
    os.close(folder)
    return process.returncode


@both_outputs
def test_a_full_disk_leaves_the_old_output_and_nothing_else(old_output):
    before = snapshot(old_output.parent)
    full = limited(resource.RLIMIT_FSIZE, 10_000)
    message = pippin("compile", FRUIT, "-o", old_output, status=2, preexec_fn=full).stderr
    assert f"cannot write '{old_output}" in message
    assert "make room" in message
    assert snapshot(old_output.parent) == before


@on_linux
@both_outputs
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_leaves_the_old_output_and_nothing_else(old_output, name):
    before = snapshot(old_output.parent)
    assert compile_until(signal.Signals[name], old_output) == -signal.Signals[name]
    assert snapshot(old_output.parent) == before


@on_linux
@both_outputs
def test_a_kill_leaves_the_old_output_and_the_next_compile_works(old_output):
    before = snapshot(old_output.parent)
    assert compile_until(signal.SIGKILL, old_output) == -signal.SIGKILL
    assert snapshot(old_output.parent).items() > before.items()
    pippin("compile", FRUIT, "-o", old_output)
    pippin("verify", old_output, "--against", FRUIT)


@both_outputs
@pytest.mark.parametrize("through_a_link", [False, True])
def test_some_other_folder_is_never_replaced(tmp_path, suffix, through_a_link):
    output = tmp_path / f"model{suffix}"
    folder = tmp_path / "photos" if through_a_link else output
    (folder / "Data").mkdir(parents=True)
    (folder / "Manifest.json").write_text("{}")
    if through_a_link:
        output.symlink_to(folder)
    before = snapshot(tmp_path)
    assert "cannot write" in refusal("compile", FRUIT, "-o", output)
    assert snapshot(tmp_path) == before


@on_linux
def test_a_lack_of_memory_is_an_error(tmp_path):
    inputs = {"a": floats(1 << 15, 1), "b": floats(1, 1 << 14)}
    model = save(make_model([node("Add", "a b")], inputs), tmp_path)
    scarce = limited(resource.RLIMIT_AS, 1 << 30)
    message = pippin("bench", model, "--threads", 1, status=2, preexec_fn=scarce).stderr
    assert "out of memory" in message


@pytest.fixture
def emptied_folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # pytest would keep it.


@pytest.mark.slow
@both_outputs
def test_a_model_over_2_gb_compiles_and_runs(emptied_folder, suffix):
    rows, width = 540_000, 1024
    row, bias = floats(width), floats(width, seed=1)
    end = 4 * rows * width
    with open(emptied_folder / "weights", "wb") as sparse:
        sparse.seek(end - row.nbytes)
        sparse.write(row.tobytes() + bias.tobytes())

    nodes = [node("Gather", "table ids", "found"), node("Add", "found bias")]
    model = make_model(nodes, {"ids": ints(0, 0)})
    for name, shape, offset in [("table", (rows, width), 0), ("bias", (width,), end)]:
        weight = model.graph.initializer.add(name=name, dims=shape)
        weight.data_type, weight.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
        for key, value in [("location", "weights"), ("offset", offset)]:
            weight.external_data.add(key=key, value=str(value))
        weight.external_data.add(key="length", value=str(4 * np.prod(shape)))

    output = emptied_folder / f"model{suffix}"
    pippin("compile", save(model, emptied_folder), "-o", output, "--precision", "fp32")
    assert max(path.stat().st_size for path in [output, *output.rglob("*")]) > 1 << 31
    result = run(output, {"ids": ints(rows - 1, 5)})["y"]
    np.testing.assert_array_equal(result, [row + bias, bias])
