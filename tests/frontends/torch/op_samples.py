"""PyTorch's own operator samples (`op_db`), exported once and kept.

Exporting is slow, so all samples of one entry and element type share a graph, in which each is a
submodule. Only this file imports torch; `op_sweep` works from the files.
"""

import random
import warnings

import numpy as np
import torch
from frontends.torch import direct_samples
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

MAX_SAMPLES = {"float32": 32, "int64": 10, "bool": 6}
ENTRIES = {entry.full_name.replace("nn.functional.", "F."): entry for entry in op_db}


class Sample(torch.nn.Module):
    """One call, with its tensors as inputs and the rest of its arguments fixed."""

    def __init__(self, op, sample):
        super().__init__()
        self.call = [op]  # In a list, lest it be taken for a submodule.
        self.leaves, self.spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.inputs = [dense_copy(x) for x in self.leaves if torch.is_tensor(x)]
        self.leaves = [torch.Tensor if torch.is_tensor(x) else x for x in self.leaves]

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if x is torch.Tensor else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        results = pytree.tree_leaves(self.call[0](first, *args, **kwargs))
        return [
            torch.view_as_real(y.resolve_conj()) if torch.is_tensor(y) and y.is_complex() else y
            for y in results
        ]


class Batch(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = torch.nn.ModuleList(samples)

    def forward(self, x):
        return [sample(*tensors) for sample, tensors in zip(self.samples, x)]


def dense_copy(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def arrays(values):
    return [value.numpy() if torch.is_tensor(value) else np.asarray(value) for value in values]


def choose_samples(name, dtype):
    """Pairs of an operator and its arguments."""
    if name.startswith("direct."):
        return direct_samples.samples(name.removeprefix("direct.")) if dtype == "float32" else []
    entry = ENTRIES[name]
    # PyTorch cannot save a graph that returns a bool read from a tensor.
    if not entry.supports_dtype(getattr(torch, dtype), "cpu") or (name, dtype) == ("item", "bool"):
        return []
    samples = list(entry.sample_inputs("cpu", getattr(torch, dtype)))
    chosen = random.Random(0).sample(range(len(samples)), min(len(samples), MAX_SAMPLES[dtype]))
    return [(entry.op, samples[index]) for index in sorted(chosen)]


def evaluate(calls):
    """Samples with their inputs and results, if NumPy has a real type for each."""
    usable = []
    for call in calls:
        sample = Sample(*call)
        try:
            inputs = arrays(sample.inputs)
            outputs = arrays(sample(*map(dense_copy, sample.inputs)))
        except TypeError:
            continue
        if outputs and all(x.dtype.kind in "biuf" for x in inputs + outputs):
            usable.append((sample, inputs, outputs))
    return usable


def export_batch(samples):
    inputs = [[dense_copy(x) for x in sample.inputs] for sample, _, _ in samples]
    return torch.export.export(Batch([sample for sample, _, _ in samples]), (inputs,))


def exportable(samples):
    """The samples that PyTorch itself can export, and their program."""
    try:
        return samples, export_batch(samples)
    except Exception:
        if len(samples) == 1:
            return [], None
    half = len(samples) // 2
    kept = exportable(samples[:half])[0] + exportable(samples[half:])[0]
    return kept, export_batch(kept) if kept else None


def is_core(program):
    targets = [node.target for node in program.graph.nodes]
    return all(torch.Tag.core in x.tags for x in targets if isinstance(x, torch._ops.OpOverload))


def export_entry(name, dtype, stem):
    """Writes STEM.npz, STEM.pt2 as exported and, for float32, STEM.core.pt2 if that differs."""
    warnings.simplefilter("ignore")
    torch.fx.config.do_not_emit_stack_traces = True
    torch.manual_seed(0)
    samples = evaluate(choose_samples(name, dtype))
    samples, program = exportable(samples) if samples else ([], None)
    if program is not None:
        forms = {"pt2": program}
        if dtype == "float32" and not is_core(program):
            try:
                forms["core.pt2"] = program.run_decompositions()
            except Exception as error:
                print(f"PyTorch cannot decompose {name}: {type(error).__name__}")
        for ending, form in forms.items():
            form.example_inputs = None
            torch.export.save(form, f"{stem}.{ending}")
    values = {}
    for i, (_, inputs, outputs) in enumerate(samples):
        values |= {f"x.{i}.{j}": x for j, x in enumerate(inputs)}
        values |= {f"output.{i}.{j}": y for j, y in enumerate(outputs)}
    np.savez(f"{stem}.npz", **values)
