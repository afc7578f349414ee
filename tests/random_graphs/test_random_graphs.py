"""Seeded random graphs, on which ONNX Runtime, the CPU and simulated Core ML must agree."""

from collections import Counter

import numpy as np
import pytest
from support.cli import pippin, pippin_json
from support.onnx_models import save
from validate_mlpackage import package_faults

from random_graphs.draft import DYNAMIC_SIZES
from random_graphs.graphs import random_draft
from random_graphs.judge import TOLERANCES, Judge

LEAST_SHARE_ON_CORE_ML = 0.95
LEAST_SHARE_AS_PACKAGES = 0.9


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


def run_saved_inputs(model, *options):
    given, produced = model.with_name("in.npz"), model.with_name("out.npz")
    pippin("run", model, "-i", given, "-o", produced, "--threads=1", *options)
    with np.load(produced) as outputs:
        return dict(outputs)


def check_packages(draft, model, target, judge):
    """Runs the model as a package in each precision. Returns whether a package can hold it."""
    package = model.with_suffix(".mlpackage")
    validated = draft.choice(list(TOLERANCES))  # coremltools is slow, so it sees one of the two.
    # A program compiles each listed size apart. A package may be unable to take them as one graph.
    lists_sizes = target.count("--shape") > sum("n" in x.shape for x in draft.inputs)
    for precision in TOLERANCES:
        try:
            pippin("compile", model, "-o", package, *target, f"--precision={precision}")
        except AssertionError as refusal:
            # A program needs no Core ML for an input that it only passes on. A package does.
            reason = "cannot take all" if lists_sizes else "rank 6 and a flexible size"
            if reason not in str(refusal):
                raise
            return False
        if precision == validated:
            faults = list(package_faults(package, strict=True))
            assert not faults, faults
        judge.assert_accepts(run_saved_inputs(package), precision, "the package")
    return True


def check_graph(seed, folder):
    """Returns the number of nodes on each back end, and whether the graph ran as packages."""
    draft = random_draft(seed)
    graph = draft.model()
    model = save(graph, folder)
    n = draft.choice(DYNAMIC_SIZES)
    inputs = draft.feed(n)
    np.savez(folder / "in.npz", **inputs)
    judge = Judge(graph, inputs)
    judge.assert_accepts(run_saved_inputs(model), "fp32", "the CPU")

    target = ["--min-os", draft.choice(["ios15", "ios16", "ios17", "ios17", "ios18", "ios26"])]
    target += shape_options(draft, n)
    program = folder / "model.pippin"
    options = [*target, "--precision=fp32", "--keep-small-partitions"]
    nodes = Counter()
    for partition in pippin_json("compile", model, "-o", program, *options)["partitions"]:
        nodes[partition["backend"]] += partition["nodes"]
    judge.assert_accepts(run_saved_inputs(program, "--simulate", "--strict"), "fp32", "the program")

    is_whole = nodes["coreml"] > 0 and nodes["cpu"] == 0
    return nodes, is_whole and check_packages(draft, model, target, judge)


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(5000), marks=pytest.mark.slow)], ids=len
)
def test_random_graphs(seeds, tmp_path):
    nodes, packaged, failures = Counter(), 0, []
    for seed in seeds:
        try:
            placed, ran_as_packages = check_graph(seed, tmp_path)
        except AssertionError as failure:
            failures.append(f"seed {seed}: {failure}")
        else:
            nodes += placed
            packaged += ran_as_packages
    print(f"{nodes['coreml']} of {nodes.total()} nodes on Core ML; {packaged} graphs as packages")
    assert not failures, "\n\n".join(failures)
    assert nodes["coreml"] >= LEAST_SHARE_ON_CORE_ML * nodes.total()
    assert packaged >= LEAST_SHARE_AS_PACKAGES * len(seeds)
