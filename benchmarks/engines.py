"""Pippin and the engines that it is compared with, each held to fp32 and to a number of threads."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUILD = Path(__file__).resolve().parents[1] / "build"

Arrays = dict[str, NDArray[Any]]
Runner = Callable[[], list[NDArray[Any]]]  # Reads the inputs that it was loaded with.
Loader = Callable[[Path, Arrays, int], Runner]


class Engine:
    """An engine that reads ONNX. Others convert the model first, which is not timed."""

    def convert(self, onnx: Path, inputs: Arrays, folder: Path) -> Path:
        return onnx

    def loader(self) -> Loader:
        """Does the imports, so that they are not timed either."""
        raise NotImplementedError


class OnnxRuntime(Engine):
    def module(self) -> ModuleType:
        return importlib.import_module("onnxruntime")

    def session_maker(self) -> Callable[[Path, int], Any]:
        onnxruntime = self.module()

        def make(model: Path, threads: int) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.log_severity_level = 3
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        return make

    def loader(self) -> Loader:
        make_session = self.session_maker()

        def load(model: Path, inputs: Arrays, threads: int) -> Runner:
            session = make_session(model, threads)
            return lambda: session.run(None, inputs)

        return load


class Pippin(OnnxRuntime):
    """Through the same calls as ONNX Runtime, from the checkout's build."""

    def module(self) -> ModuleType:
        sys.path.insert(0, str(BUILD / "python"))
        return importlib.import_module("pippin.onnxruntime")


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
    "pippin": Pippin(),
    "onnxruntime": OnnxRuntime(),
    "openvino": OpenVino(),
    "executorch": ExecuTorch(),
    "ncnn": Ncnn(),
}
