"""Exported programs with PyTorch's results, made once and kept."""

import importlib.metadata
import warnings

import numpy as np
from support.cli import CACHE, pippin_json

EXPORTS = CACHE / "torch"
# PyTorch's samples change from release to release.
SAMPLES = EXPORTS / "ops" / importlib.metadata.version("torch")


def flat_arrays(tree, prefix=""):
    """Tensors by the names that Pippin documents: key paths, under `output` if they have no key."""
    if tree is None:
        return {}
    if hasattr(tree, "_asdict"):
        tree = tree._asdict()
    if isinstance(tree, dict):
        items = [(f"{prefix}.{key}" if prefix else key, value) for key, value in tree.items()]
    elif isinstance(tree, (tuple, list)):
        items = [(f"{prefix or 'output'}.{i}", value) for i, value in enumerate(tree)]
    else:
        array = tree.detach().numpy() if hasattr(tree, "detach") else np.asarray(tree)
        return {prefix or "output": array.copy()}
    return {name: x for key, value in items for name, x in flat_arrays(value, key).items()}


def load_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


def cached(name, ending, make):
    """The model file and its cases, each a pair of inputs and outputs.

    `make(path)` writes the file and returns the cases; it is called only the first time.
    """
    folder = EXPORTS / "models" / name
    model, done = folder / f"{name}.{ending}", folder / "done"
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = make(model)
        for i, (inputs, outputs) in enumerate(cases):
            np.savez(folder / f"{i}.in.npz", **inputs)
            np.savez(folder / f"{i}.out.npz", **outputs)
        done.touch()
    inputs, outputs = sorted(folder.glob("*.in.npz")), sorted(folder.glob("*.out.npz"))
    return model, [(load_arrays(x), load_arrays(y)) for x, y in zip(inputs, outputs)]


def save_program(path, module, *calls, decompose=False, **options):
    """Exports with the first dict of keyword arguments, and returns a case for each."""
    import torch

    with torch.no_grad():
        program = torch.export.export(module.eval(), (), calls[0], **options)
        torch.export.save(program.run_decompositions() if decompose else program, path)
        tensors = [{k: v for k, v in call.items() if not isinstance(v, bool)} for call in calls]
        return [(flat_arrays(x), flat_arrays(module(**call))) for x, call in zip(tensors, calls)]


def assert_one_partition(program):
    partitions = pippin_json("inspect", program)["partitions"]
    assert [partition["backend"] for partition in partitions] == ["coreml"], partitions
