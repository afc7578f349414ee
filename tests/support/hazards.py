"""Models with a known fault, shared by the tests of `check`, `explain` and the HTML report."""

import numpy as np
from onnx import helper

from support.cli import pippin
from support.onnx_models import floats, ints, make_model, node, save

INT32_MAX = 2**31 - 1
SLICE_INPUTS = {"x": floats(2, 8)}


def named(name, layer):
    layer.name = name
    return layer


def open_slice_model(folder):
    """Joins x[:, :4] and x[:, 1:]; only the layer /shift/Slice has an open end."""
    nodes = [
        named("/head/Slice", node("Slice", "x zero four one", "head")),
        named("/shift/Slice", node("Slice", "x one end one", "rest")),
        node("Concat", "head rest", "joined", axis=1),
        node("Relu", "joined"),
    ]
    constants = {"zero": ints(0), "one": ints(1), "four": ints(4), "end": ints(2**63 - 1)}
    return save(make_model(nodes, SLICE_INPUTS, constants=constants), folder, "slice.onnx")


def unmasked_slice_package(folder):
    """That model's package, with the end that coremltools 8.0 wrote for an open slice."""
    from coremltools.proto import Model_pb2

    package = folder / "slice.mlpackage"
    pippin("compile", open_slice_model(folder), "-o", package, "--precision", "fp32")
    file = package / "Data" / "com.apple.CoreML" / "model.mlmodel"
    model = Model_pb2.Model.FromString(file.read_bytes())
    function = model.mlProgram.functions["main"]
    operations = function.block_specializations[function.opset].operations
    constants = {
        op.outputs[0].name: op.attributes["val"] for op in operations if op.type == "const"
    }
    (layer,) = (op for op in operations if op.outputs[0].name == "shift_Slice")
    for parameter, field, values in [
        ("end", "ints", [2, INT32_MAX]),
        ("end_mask", "bools", [False, False]),
    ]:
        (argument,) = layer.inputs[parameter].arguments
        argument.value.CopyFrom(constants[argument.name])
        getattr(argument.value.immediateValue.tensor, field).values[:] = values
    file.write_bytes(model.SerializeToString())
    return package


def stale_output_model(folder):
    """A detector that takes any size, and declares the output that it has at 640x640."""
    nodes = [
        node("Conv", "x w", "grid", strides=[16, 16]),
        node("Transpose", "grid", "cells", perm=[2, 3, 0, 1]),
        node("Reshape", "cells shape", "rows"),
        node("Sigmoid", "rows", "scores"),
    ]
    model = make_model(
        nodes,
        {"x": (np.float32, [1, 3, "height", "width"])},
        {"scores": (np.float32, [3200, 1])},
        {"w": floats(2, 3, 1, 1), "shape": ints(-1, 1)},
    )
    return save(model, folder, "stale.onnx")


def chain_model(folder, names):
    """One layer for each name: Tanh, Sin, and an Add of those two, over and over."""
    values = ["x", "x"]
    nodes = []
    for i, name in enumerate(names):
        op = ("Tanh", "Sin", "Add")[i % 3]
        inputs = values[-2:] if op == "Add" else values[-1:]
        values.append("y" if i == len(names) - 1 else f"t{i}")
        nodes.append(helper.make_node(op, inputs, [values[-1]], name))
    return save(make_model(nodes, {"x": floats(4, 16)}), folder, "chain.onnx")
