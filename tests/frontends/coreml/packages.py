"""Making Core ML packages with coremltools, whose output is what the reader must understand."""

import logging
import warnings

import numpy as np

# Must precede the import: on Linux coremltools warns about every macOS-only module.
logging.getLogger("coremltools").setLevel(logging.CRITICAL)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import types

__all__ = ["convert", "ct", "floats", "ints", "mb", "operation_types", "save_program", "types"]


def floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def ints(*shape, low=0, high=3, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(np.int32)


def convert(model, ios=17, **options):
    """An ML Program in fp32, unless the options say otherwise; a NeuralNetwork for iOS 14."""
    if ios >= 15:
        options.setdefault("compute_precision", ct.precision.FLOAT32)
    target = ct.target[f"iOS{ios}"]
    return ct.convert(model, minimum_deployment_target=target, skip_model_load=True, **options)


def save_program(path, build, placeholders, ios=17, **options):
    """Saves `build(**inputs)` just as it is written: no optimising pass runs."""
    from coremltools.converters.mil.mil import Function, Program

    with Function(placeholders, opset_version=ct.target[f"iOS{ios}"]) as function:
        results = build(**function.inputs)
        function.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
    program = Program()
    program.add_function("main", function)
    convert(program, ios, pass_pipeline=ct.PassPipeline.EMPTY, **options).save(str(path))
    return path


def operation_types(package):
    """The type of every operation in the saved file."""

    def walk(block):
        for op in block.operations:
            yield op.type
            for nested in op.blocks:
                yield from walk(nested)

    functions = ct.utils.load_spec(str(package)).mlProgram.functions.values()
    return {name for f in functions for name in walk(f.block_specializations[f.opset])}
