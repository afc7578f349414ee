"""ONNX Runtime's results for a random graph, and how far from them a sound result may lie."""

from dataclasses import dataclass

import numpy as np
import onnx
from support.onnx_models import onnx_runtime


@dataclass(frozen=True)
class Tolerance:
    of_output: float  # A share of the output's own peak.
    # A share of the largest value on the way to it, whose rounding outlives a cancellation.
    of_sources: float


TOLERANCES = {"fp32": Tolerance(1e-5, 2**-23), "fp16": Tolerance(4e-3, 2**-10)}


def peak(array):
    return float(np.abs(array).max(initial=0)) if array.dtype.kind == "f" else 0


class Judge:
    def __init__(self, model, inputs):
        opened = onnx.ModelProto()
        opened.CopyFrom(model)
        outputs = [output.name for output in model.graph.output]
        inner = [name for node in model.graph.node for name in node.output if name not in outputs]
        opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        values = inputs | onnx_runtime(opened, inputs)

        self.expected = {name: values[name] for name in outputs}
        self.source_peaks = {name: peak(value) for name, value in values.items()}
        for node in model.graph.node:
            largest = max(self.source_peaks.get(name, 0) for name in [*node.input, *node.output])
            self.source_peaks |= dict.fromkeys(node.output, largest)

    def assert_accepts(self, actual, precision, label):
        tolerance = TOLERANCES[precision]
        assert list(actual) == list(self.expected), label
        for name, want in self.expected.items():
            got, place = actual[name], f"{name} from {label} in {precision}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), place
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want, err_msg=place)
                continue
            slack = (
                tolerance.of_output * peak(want) + tolerance.of_sources * self.source_peaks[name]
            )
            np.testing.assert_allclose(got, want, rtol=0, atol=slack, err_msg=place)
