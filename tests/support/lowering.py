"""Small ONNX graphs, and what becomes of them in Core ML.

A graph is compiled to a package, which coremltools validates and Pippin then runs from its bytes.
ONNX Runtime is the judge of the results.
"""

import itertools
import shutil
from dataclasses import dataclass

import numpy as np
import onnx
import validate_mlpackage
from onnx import numpy_helper

from support.cli import ONE_OP, assert_agrees, pippin, pippin_json, psnr, refusal, run
from support.onnx_models import onnx_runtime

TARGETS = ["ios15", "ios16", "ios17", "ios18", "ios26"]
MIN_PSNR = 35
SIZES = {"n": 3, "m": 4, "h": 7, "w": 6}  # What symbolic axes get, unless a test says otherwise.


def assert_close_in_fp16(actual, expected):
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (name, got.dtype, got.shape) == (name, want.dtype, want.shape)
        if want.dtype.kind == "f":
            assert np.isfinite(got).all(), name
            assert psnr(got, want) >= MIN_PSNR, name
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@dataclass
class Operation:
    type: str
    name: str
    dtype: str
    shape: list
    inputs: dict  # By parameter: a small constant's value, or else the name of a value.


def immediate(value):
    """A constant that lies in the program as a Python value, and None for one in the weights."""
    tensor = value.immediateValue.tensor
    kind = tensor.WhichOneof("value")
    if kind is None:
        return None
    values = getattr(tensor, kind).values
    if kind == "bytes":
        dtype = validate_mlpackage.dtype_of(value.type.tensorType).lower()
        values = np.frombuffer(values, dtype).tolist()
    return list(values) if value.type.tensorType.rank else values[0]


class Package:
    """A package as coremltools' protobuf classes read it."""

    def __init__(self, path, notes=""):
        faults = list(validate_mlpackage.package_faults(path, strict=True))
        assert not faults, faults
        findings = pippin_json("check", path)["findings"]
        assert not [finding for finding in findings if finding["severity"] == "error"]
        self.path, self.notes = path, notes
        self.model, _ = validate_mlpackage.read_model(path)
        self.function = self.model.mlProgram.functions["main"]
        self.inputs, self.outputs = self.model.description.input, self.model.description.output
        self.operations, constants = [], {}
        for op in self.function.block_specializations[self.function.opset].operations:
            if op.type == "write_state":
                continue
            result = op.outputs[0]
            if op.type == "const":
                constants[result.name] = immediate(op.attributes["val"])
                continue
            inputs = {}
            for parameter, binding in validate_mlpackage.bindings(op):
                value = constants.get(binding.name)
                inputs[parameter] = binding.name if value is None else value
            tensor = result.type.tensorType
            dtype, shape = validate_mlpackage.dtype_of(tensor), validate_mlpackage.shape_of(tensor)
            self.operations.append(Operation(op.type, result.name, dtype, shape, inputs))

    @property
    def types(self):
        """The types of the operations, but for constants and casts."""
        return [op.type for op in self.operations if op.type != "cast"]

    def find(self, op_type):
        return [op for op in self.operations if op.type == op_type]

    def only(self, op_type):
        (op,) = self.find(op_type)
        return op

    @property
    def size(self):
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())


def compile_package(model, path, *options):
    result = pippin("compile", model, "-o", path, *options)
    return Package(path, result.stderr)


def as_an_app_sees_it(path):
    """A copy of a package without Pippin's metadata, so that only the program itself has a say."""
    copy = path.with_name(f"bare_{path.name}")
    shutil.copytree(path, copy, dirs_exist_ok=True)
    model, _ = validate_mlpackage.read_model(copy)
    model.description.metadata.ClearField("userDefined")
    next(copy.rglob("model.mlmodel")).write_bytes(model.SerializeToString())
    return copy


class Graph:
    """An ONNX model from its text form: `(float[2] x) => (y) { y = Add(x, c) }`, with c=1.5."""

    numbers = itertools.count()

    def __init__(self, folder, text, opset=21, **constants):
        self.model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {opset}]> g {text}'
        )
        for name, value in constants.items():
            array = np.asarray(value)
            if array.dtype == np.float64 and not isinstance(value, np.ndarray):
                array = array.astype(np.float32)
            self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        for node in self.model.graph.node:
            node.name = node.name or f"/{node.output[0]}/{node.op_type}"
        self.folder = folder
        self.path = self.new_path(".onnx")
        onnx.save(self.model, self.path)

    def new_path(self, suffix):
        return self.folder / f"model{next(self.numbers)}{suffix}"

    def declared(self):
        """The name, NumPy type and axes of each input. A symbolic axis is its name."""
        for value in self.model.graph.input:
            tensor = value.type.tensor_type
            axes = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
            yield value.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), axes

    def shape_options(self, **sizes):
        """A `--shape` for each input with a symbolic axis. A size may be a range: n="1..8"."""
        options = []
        for name, _, axes in self.declared():
            if any(axis in sizes for axis in axes):
                options += ["--shape", f"{name}=" + "x".join(str(sizes.get(a, a)) for a in axes)]
        return options

    def inputs(self, **sizes):
        """Seeded inputs. The floats are exact in fp16, so comparing them has one answer."""
        random, inputs = np.random.default_rng(1), {}
        for name, dtype, axes in self.declared():
            shape = [{**SIZES, **sizes}.get(axis, axis) for axis in axes]
            if dtype.kind == "f":
                values = random.standard_normal(shape).astype(np.float16)
            elif dtype.kind == "b":
                values = random.integers(0, 2, shape)
            elif dtype.itemsize < 4:
                values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
            else:
                values = random.integers(-3, 3, shape)
            inputs[name] = np.asarray(values).astype(dtype)
        return inputs

    def compare(self, compiled, inputs, precision, *options, tolerance=ONE_OP):
        inputs = {**self.inputs(), **inputs}
        actual, expected = run(compiled, inputs, *options), onnx_runtime(self.path, inputs)
        if precision == "fp32":
            assert_agrees(actual, expected, tolerance)
        else:
            assert_close_in_fp16(actual, expected)
        return actual

    def lowered(self, *options, precision="fp32", target="ios17", tolerance=ONE_OP, **inputs):
        """The valid package, which agrees with ONNX Runtime on these inputs, or on seeded ones."""
        options = [*options, "--precision", precision, "--min-os", target]
        package = compile_package(self.path, self.new_path(".mlpackage"), *options)
        package.results = self.compare(package.path, inputs, precision, tolerance=tolerance)
        return package

    def program(self, *options, precision="fp32", **inputs):
        """The path of the program, which agrees with ONNX Runtime when Core ML is simulated."""
        path = self.new_path(".pippin")
        pippin("compile", self.path, "-o", path, "--precision", precision, *options)
        self.compare(path, inputs, precision, "--simulate")
        return path

    def declined(self, *options, **inputs):
        """Why there is no package. The program must still agree."""
        self.program(*options, **inputs)
        return refusal("compile", self.path, "-o", self.new_path(".mlpackage"), *options)
