"""The engines that Pippin is compared with, each held to fp32 and to a number of threads.

Run as a script, this times one engine on one model and prints JSON like `pippin bench --json`.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from peak_memory import peak_megabytes

Arrays = dict[str, NDArray[Any]]
Runner = Callable[[], list[NDArray[Any]]]
Loader = Callable[[Path, Arrays, int], Runner]


class Engine:
    """An engine that reads ONNX. Others convert the model first, which is not timed."""

    def convert(self, onnx: Path, inputs: Arrays, folder: Path) -> Path:
        return onnx

    def loader(self) -> Loader:
        """Does the imports, so that they are not timed either."""
        raise NotImplementedError


class OnnxRuntime(Engine):
    def loader(self) -> Loader:
        import onnxruntime

        def load(model: Path, inputs: Arrays, threads: int) -> Runner:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.log_severity_level = 3
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            return lambda: list(session.run(None, inputs))

        return load


class OpenVino(Engine):
    def loader(self) -> Loader:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Report nothing.
        import openvino

        def load(model: Path, inputs: Arrays, threads: int) -> Runner:
            core = openvino.Core()
            graph = core.read_model(model)
            graph.reshape({name: list(array.shape) for name, array in inputs.items()})
            options = {
                "PERFORMANCE_HINT": "LATENCY",
                "INFERENCE_PRECISION_HINT": "f32",
                "INFERENCE_NUM_THREADS": threads,
            }
            request = core.compile_model(graph, "CPU", options).create_infer_request()
            return lambda: list(request.infer(inputs, share_outputs=True).to_tuple())

        return load


class ExecuTorch(Engine):
    """With the XNNPACK delegate, from the .pt2 file beside the ONNX one."""

    def convert(self, onnx: Path, inputs: Arrays, folder: Path) -> Path:
        converted = folder / "model.pte"
        if not onnx.with_suffix(".pt2").exists():
            raise RuntimeError("there is no PyTorch export of this model")
        if not converted.exists():
            import torch
            from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
            from executorch.exir import to_edge_transform_and_lower

            exported = torch.export.load(onnx.with_suffix(".pt2"))
            lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
            converted.write_bytes(lowered.to_executorch().buffer)
        return converted

    def loader(self) -> Loader:
        import torch
        from executorch.extension.pybindings import portable_lib

        def load(model: Path, inputs: Arrays, threads: int) -> Runner:
            portable_lib._unsafe_reset_threadpool(threads)
            module = portable_lib._load_for_executorch(str(model))
            tensors = [torch.from_numpy(array) for array in inputs.values()]
            return lambda: [output.numpy() for output in module.forward(tensors)]

        return load


class Ncnn(Engine):
    """Converted by pnnx. ncnn's tensors have no batch axis."""

    def convert(self, onnx: Path, inputs: Arrays, folder: Path) -> Path:
        converted = folder / "model.ncnn.param"
        if not converted.exists():
            import importlib.util

            package = importlib.util.find_spec("pnnx")
            if package is None or package.origin is None:
                raise RuntimeError("pnnx is not installed")
            types = {"float32": "f32", "float16": "f16", "int32": "i32", "int64": "i64"}
            shapes = ",".join(f"{list(a.shape)}{types[a.dtype.name]}" for a in inputs.values())
            shutil.copyfile(onnx, folder / "model.onnx")
            command = [str(Path(package.origin).with_name("pnnx")), "model.onnx", "fp16=0"]
            command.append(f"inputshape={shapes.replace(' ', '')}")
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            for leftover in folder.iterdir():
                if leftover.stem != "model.ncnn":
                    leftover.unlink()
        return converted

    def loader(self) -> Loader:
        import ncnn

        def load(model: Path, inputs: Arrays, threads: int) -> Runner:
            net = ncnn.Net()
            net.opt.num_threads = threads
            for narrow in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
                setattr(net.opt, f"use_{narrow}", False)
            if net.load_param(str(model)) or net.load_model(str(model.with_suffix(".bin"))):
                raise RuntimeError("ncnn cannot load what pnnx made of this model")
            arrays = [a.astype(np.int32) if a.dtype == np.int64 else a for a in inputs.values()]
            arrays = [a[0] if a.ndim > 1 and len(a) == 1 else a for a in arrays]

            def run() -> list[NDArray[Any]]:
                with net.create_extractor() as extractor:
                    for index, array in enumerate(arrays):
                        extractor.input(f"in{index}", ncnn.Mat(array))
                    names = [f"out{index}" for index in range(len(net.output_names()))]
                    return [np.array(extractor.extract(name)[1]) for name in names]

            return run

        return load


ENGINES: dict[str, Engine] = {
    "onnxruntime": OnnxRuntime(),
    "openvino": OpenVino(),
    "executorch": ExecuTorch(),
    "ncnn": Ncnn(),
}


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("model", type=Path)
    parser.add_argument("-i", dest="inputs", type=Path, required=True)
    parser.add_argument("-o", dest="outputs", type=Path, help="save the outputs, and time nothing")
    parser.add_argument("--folder", type=Path, required=True, help="for the converted model")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--warmup", type=int, default=3)
    options = parser.parse_args()

    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some engines print as they go.
    engine, inputs = ENGINES[options.engine], dict(np.load(options.inputs))
    model = engine.convert(options.model, inputs, options.folder)
    load = engine.loader()
    baseline = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
    start = time.perf_counter()
    run = load(model, inputs, options.threads)
    load_ms = (time.perf_counter() - start) * 1000
    if options.outputs:
        np.savez(options.outputs, *run())
        return

    first_run_ms = milliseconds(run)
    for _ in range(options.warmup):
        run()
    times: list[float] = []
    deadline = time.perf_counter() + options.seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        times.append(milliseconds(run))
    report = {"median_ms": statistics.median(times), "load_ms": load_ms}
    with results:
        json.dump({**report, "first_run_ms": first_run_ms, "baseline_mb": baseline}, results)


if __name__ == "__main__":
    main()
