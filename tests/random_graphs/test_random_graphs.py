"""Seeded random graphs, on which ONNX Runtime, the CPU and simulated Core ML must agree."""

from collections import Counter

import numpy as np
import pytest
from support.cli import pippin, pippin_json
from support.onnx_models import onnx_runtime, save
from validate_mlpackage import package_faults

from random_graphs.draft import DYNAMIC_SIZES
from random_graphs.graphs import random_draft

# Relative to an output's peak, or to 1 if that is larger: a difference may be nothing but rounding.
TOLERANCE = 1e-4
LEAST_SHARE_ON_CORE_ML = 0.8


def shape_options(draft, n):
    """Fixes, lists or bounds the dynamic size, so that `n` is among those compiled for."""
    least, most = DYNAMIC_SIZES[0], DYNAMIC_SIZES[-1]
    options = []
    for size in draft.choice([[n], [n, most + 1], [f"{least}..{most}"]]):
        for x in draft.inputs:
            if "n" in x.shape:
                sizes = "x".join(str(size if dim == "n" else dim) for dim in x.shape)
                options += ["--shape", f"{x.name}={sizes}"]
    return options


def assert_gives(expected, model, folder, *options):
    pippin("run", model, "-i", folder / "in.npz", "-o", folder / "out.npz", "--threads=1", *options)
    with np.load(folder / "out.npz") as actual:
        assert list(actual) == list(expected)
        for name, want in expected.items():
            got, place = actual[name], f"{name} from {model.name}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), place
            slack = TOLERANCE * np.abs(want).max(initial=1) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, rtol=0, atol=slack, err_msg=place)


def check_graph(seed, folder):
    """Returns the number of nodes on each back end."""
    draft = random_draft(seed)
    model = save(draft.model(), folder)
    n = draft.choice(DYNAMIC_SIZES)
    inputs = draft.feed(n)
    np.savez(folder / "in.npz", **inputs)
    expected = onnx_runtime(model, inputs)
    assert_gives(expected, model, folder)

    target = ["--min-os", draft.choice(["ios15", "ios16", "ios17", "ios17", "ios18", "ios26"])]
    target += shape_options(draft, n)
    program = folder / "model.pippin"
    options = [*target, "--precision=fp32", "--keep-small-partitions"]
    nodes = Counter()
    for partition in pippin_json("compile", model, "-o", program, *options)["partitions"]:
        nodes[partition["backend"]] += partition["nodes"]
    assert_gives(expected, program, folder, "--simulate", "--strict")

    # A program compiles each listed size apart. A package may be unable to take them as one graph.
    lists_sizes = target.count("--shape") > sum("n" in x.shape for x in draft.inputs)
    if nodes["coreml"] and not nodes["cpu"]:
        package = folder / "model.mlpackage"
        precision = f"--precision={draft.choice(['fp16', 'fp32'])}"
        try:
            pippin("compile", model, "-o", package, *target, precision)
        except AssertionError as refusal:
            # A program needs no Core ML for an input that it only passes on. A package does.
            reason = "cannot take all" if lists_sizes else "rank 6 and a flexible size"
            if reason not in str(refusal):
                raise
        else:
            faults = list(package_faults(package, strict=True))
            assert not faults, faults
    return nodes


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(5000), marks=pytest.mark.slow)], ids=len
)
def test_random_graphs(seeds, tmp_path):
    nodes, failures = Counter(), []
    for seed in seeds:
        try:
            nodes += check_graph(seed, tmp_path)
        except AssertionError as failure:
            failures.append(f"seed {seed}: {failure}")
    assert not failures, "\n\n".join(failures)
    print(f"{nodes['coreml']} of {nodes.total()} nodes on Core ML")
    assert nodes["coreml"] >= LEAST_SHARE_ON_CORE_ML * nodes.total()
