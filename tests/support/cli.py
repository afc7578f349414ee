"""Driving the `pippin` command, and comparing what it gives with a judge's results."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
PIPPIN = os.environ.get("PIPPIN_BINARY", str(ROOT / "build" / "pippin"))
CACHE = Path(os.environ.get("PIPPIN_CACHE", Path.home() / ".cache" / "pippin"))

ONE_OP = 1e-5
WHOLE_MODEL = 3e-4


def pippin(*arguments, status=0, **options):
    """Runs the command and checks its exit status."""
    command = [PIPPIN, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=600, **options
    )
    assert result.returncode == status, f"{command}\n{result.stdout}{result.stderr}"
    return result


def pippin_json(*arguments, status=0):
    return json.loads(pippin(*arguments, "--json", status=status).stdout)


def partitions(model, *options):
    """The back end of each partition of the model, compiled to a program."""
    return [part["backend"] for part in pippin_json("inspect", model, *options)["partitions"]]


def refusal(*arguments):
    """The message with which the command refuses bad input."""
    return pippin(*arguments, status=2).stderr


def run(model, inputs, *options):
    """Runs a model on a dict of arrays, and returns its outputs in order."""
    with tempfile.TemporaryDirectory() as folder:
        given, produced = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, **inputs)
        pippin("run", model, "-i", given, "-o", produced, *options)
        with np.load(produced) as outputs:
            return dict(outputs)


def assert_agrees(actual, expected, tolerance=WHOLE_MODEL):
    """Same names, order, shapes and types; equal integers; floats close relative to the peak."""
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (name, got.dtype, got.shape) == (name, want.dtype, want.shape)
        if want.dtype.kind == "f":
            peak = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * peak, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def psnr(actual, expected):
    expected = expected.astype(np.float64)
    noise = np.mean((actual.astype(np.float64) - expected) ** 2)
    return np.inf if noise == 0 else 10 * np.log10(np.abs(expected).max() ** 2 / noise)
