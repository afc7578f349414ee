"""Building small ONNX models, finding real ones, and asking ONNX Runtime for the right answer."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support.cli import ONE_OP, assert_agrees, run

ZOO = [
    "mobilenet_v3_small",
    "mobilenet_v2",
    "efficientnet_b0",
    "resnet18",
    "resnet50",
    "convnext_tiny",
    "vit_tiny",
    "minilm_l6",
    "whisper_tiny_encoder",
]


def floats(*shape, seed=0, dtype=np.float32):
    """Seeded normal values; arrays of different shapes are unrelated."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


def node(op, inputs, outputs="y", **attributes):
    """`node("Add", "a b", "sum")`. A "_" leaves an input out; "com.microsoft.Gelu" has a domain."""

    def names(text):
        return ["" if name == "_" else name for name in text.split()]

    domain, _, op_type = op.rpartition(".")
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[key] = numpy_helper.from_array(value)
    return helper.make_node(op_type, names(inputs), names(outputs), domain=domain, **attributes)


def declare(name, like):
    """`like` is an array, a (dtype, shape) whose sizes may be names or None, or None."""
    if like is None:
        return onnx.ValueInfoProto(name=name)
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def make_graph(nodes, inputs=None, outputs="y", constants=None):
    """`inputs` maps names to what `declare` takes; so does `outputs`, unless it is just names."""
    if isinstance(outputs, str):
        outputs = dict.fromkeys(outputs.split())
    return helper.make_graph(
        nodes,
        "graph",
        [declare(*entry) for entry in (inputs or {}).items()],
        [declare(*entry) for entry in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )


def make_model(nodes, inputs, outputs="y", constants=None, opset=18, functions=()):
    domains = sorted({item.domain for item in [*nodes, *functions]} - {""})
    return helper.make_model(
        make_graph(nodes, inputs, outputs, constants),
        opset_imports=[
            helper.make_opsetid("", opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ],
        functions=functions,
        ir_version=10,
    )


def save(model, folder, name="model.onnx"):
    path = Path(folder, name)
    path.write_bytes(model.SerializeToString())
    return path


def onnx_runtime(model, inputs):
    """The outputs, by name and in order, of a model or a path, run as written on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    results = session.run(None, {name: np.asarray(value) for name, value in inputs.items()})
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def assert_runs_like_onnx_runtime(path, inputs, *options, tolerance=ONE_OP):
    expected = onnx_runtime(path, inputs)
    assert_agrees(run(path, inputs, *options), expected, tolerance)
    return expected


def shape_options(inputs):
    """The --shape options that fix a dynamic model to these arrays."""
    sizes = {name: "x".join(map(str, x.shape)) for name, x in inputs.items() if x.ndim}
    return [word for name, size in sizes.items() for word in ("--shape", f"{name}={size}")]


def real_model_inputs(folder, name):
    """Seeded inputs for a file in the folder of real models, as its models.json describes them."""
    rng = np.random.default_rng(0)
    inputs = {}
    for key, spec in json.loads((folder / "models.json").read_text())[name].items():
        if "value" in spec:
            values = np.full(spec["shape"], spec["value"])
        elif np.dtype(spec["dtype"]).kind == "f":
            values = rng.uniform(*spec["range"], spec["shape"])
        else:
            values = rng.integers(*spec["range"], spec["shape"], endpoint=True)
        inputs[key] = values.astype(spec["dtype"])
    return inputs
