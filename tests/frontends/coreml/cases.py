"""Cases for single MIL operations, and running many of them from one package."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from coremltools.converters.mil.mil import Function
from frontends.coreml.packages import ct, mb, save_program, types
from support.cli import run

RELEASES = [15, 16, 17, 18, 26]


@dataclass
class Case:
    name: str
    build: Callable  # From the inputs, by name, to one MIL value or several.
    inputs: dict
    expect: Callable | None  # From the inputs as PyTorch tensors; None asks coremltools.
    ios: range = range(15, 27)
    constants: dict = field(default_factory=dict)

    def releases(self):
        """The oldest and the newest release to which the case applies."""
        within = [release for release in RELEASES if release in self.ios]
        return sorted({within[0], within[-1]})


def op(kind, inputs, expect=None, *, since=15, until=26, **constants):
    """One operation. A lone array stands for {"x": array}."""
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}

    def build(**values):
        return getattr(mb, kind)(**values, **constants)

    return Case(kind, build, inputs, expect, range(since, until + 1), constants)


def listed(values):
    return list(values) if isinstance(values, list | tuple) else [values]


def as_feature(array):
    """The array as it crosses Core ML's interface: f32 or i32."""
    array = np.asarray(array)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def expected_results(case, ios):
    if case.expect:
        tensors = [torch.from_numpy(np.array(array)) for array in case.inputs.values()]
        with torch.no_grad():
            return [as_feature(result) for result in listed(case.expect(*tensors))]
    with Function({}, opset_version=ct.target[f"iOS{ios}"]):
        constants = {key: mb.const(val=np.array(array)) for key, array in case.inputs.items()}
        results = listed(case.build(**constants))
        values = [
            r.val if r.val is not None else r.op.materialized_val_inference() for r in results
        ]
    return [as_feature(value) for value in values]


def save_cases(chosen, ios, folder):
    """One model for cases by number, and its inputs. For iOS 14 it is a NeuralNetwork."""
    feed = {f"in{i}_{key}": a for i, case in chosen.items() for key, a in case.inputs.items()}
    features = {name: np.atleast_1d(as_feature(array)) for name, array in feed.items()}

    def restored(name, value):
        original = np.asarray(feed[name])
        if original.dtype != features[name].dtype:
            dtype = types.builtin_to_string(types.numpy_type_to_builtin_type(original.dtype))
            value = mb.cast(x=value, dtype=dtype)
        return mb.squeeze(x=value) if original.ndim == 0 else value

    def build(**values):
        outputs = []
        for i, case in chosen.items():
            inputs = {key: restored(f"in{i}_{key}", values[f"in{i}_{key}"]) for key in case.inputs}
            for k, result in enumerate(listed(case.build(**inputs))):
                dtype = "fp32" if types.is_float(result.dtype) else "int32"
                outputs.append(mb.cast(x=result, dtype=dtype, name=f"out{i}_{k}"))
        return outputs

    placeholders = {
        name: mb.placeholder(array.shape, types.numpy_type_to_builtin_type(array.dtype))
        for name, array in features.items()
    }
    name = f"ios{ios}.mlpackage" if ios >= 15 else "network.mlmodel"
    return save_program(folder / name, build, placeholders, ios), features


class Batch:
    """The results of every case for one release."""

    def __init__(self, cases, ios, folder):
        chosen = {i: c for i, c in enumerate(cases) if max(ios, 15) in c.releases()}
        self.package, features = save_cases(chosen, ios, folder)
        if ios < 15:  # coremltools describes every input of a network as f32.
            features = {name: array.astype(np.float32) for name, array in features.items()}
        self.outputs = run(self.package, features)

    def results(self, index):
        return [value for name, value in self.outputs.items() if name.startswith(f"out{index}_")]
