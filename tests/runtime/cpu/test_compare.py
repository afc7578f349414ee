"""benchmarks/compare.py, on a model small enough that the times mean nothing."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support.cli import ROOT
from support.onnx_models import floats, make_model, node, save


@pytest.fixture
def compare(tmp_path):
    def run(nodes, *options):
        inputs = {"x": floats(1, 3, 8, 8)}
        save(make_model(nodes, inputs, constants={"w": floats(4, 3, 3, 3)}), tmp_path, "tiny.onnx")
        np.savez(tmp_path / "tiny.in.npz", **inputs)
        command = [sys.executable, ROOT / "benchmarks" / "compare.py", tmp_path, "--threads", "1"]
        return subprocess.run(
            [*command, "--rounds", "1", "--seconds", "0.01", *options],
            env={**os.environ, "PIPPIN_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_prints_tables_and_draws_the_chart(compare, tmp_path):
    chart = tmp_path / "speed.svg"
    result = compare([node("Conv", "x w")], "--peers", "executorch", "--chart", chart)
    assert result.returncode == 0, result.stdout + result.stderr
    row = next(line for line in result.stdout.splitlines() if line.startswith("| tiny"))
    _, ours, theirs, absent, speedup = (cell.strip() for cell in row.split("|")[1:6])
    assert float(speedup) == pytest.approx(float(theirs) / float(ours), rel=0.01, abs=0.01)
    assert absent == "–"
    assert "executorch was not timed on tiny" in result.stdout
    assert "tiny" in ElementTree.parse(chart).getroot().itertext()


def test_does_not_time_a_model_that_fails(compare):
    result = compare([node("NoSuchOperator", "x w")])
    assert result.returncode == 1
    assert "was not timed on tiny" in result.stdout
    assert "| tiny" not in result.stdout


def test_a_quantized_model_is_judged_by_its_distance_from_the_float_one(compare, tmp_path):
    np.savez(tmp_path / "tiny.float.npz", np.r_[100, np.zeros(191)])
    result = compare([node("Sub", "x x")])
    assert result.returncode == 0, result.stdout + result.stderr
    row = next(line for line in result.stdout.splitlines() if line.startswith("| tiny"))
    assert [cell.strip() for cell in row.split("|")[5:7]] == ["22.8", "22.8"]  # 10 log 192
