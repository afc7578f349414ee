#!/usr/bin/env python3
"""Quantizes the zoo with ONNX Runtime's own tools, in the forms that it runs fastest.

Usage: quantize_zoo.py ZOO FOLDER

Each convolutional model becomes NAME_qdq.onnx, and each transformer NAME_dynamic.onnx and
NAME_int4.onnx. Beside each lie its inputs, and the float model's outputs as NAME_FORM.float.npz.
Files that exist are kept.
"""

import logging
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

Arrays = dict[str, NDArray[Any]]

CONVOLUTIONAL = (
    "convnext_tiny",
    "efficientnet_b0",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "resnet18",
    "resnet50",
)
TRANSFORMERS = ("minilm_l6", "vit_tiny", "whisper_tiny_encoder")
CALIBRATION_SAMPLES = 4


class Noise(quantization.CalibrationDataReader):
    """Other pictures of the kind that the zoo's inputs are."""

    def __init__(self, like: Arrays) -> None:
        random = np.random.default_rng(0)
        self._samples = (
            {name: random.standard_normal(a.shape, np.float32) for name, a in like.items()}
            for _ in range(CALIBRATION_SAMPLES)
        )

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def write_qdq(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            target,
            Noise(dict(np.load(source.with_suffix(".in.npz")))),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def write_dynamic(source: Path, target: Path) -> None:
    # ONNX Runtime runs a dynamically quantized convolution more slowly than a float one.
    quantization.quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["MatMul", "Gather"],
        weight_type=quantization.QuantType.QInt8,
    )


def write_int4(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


FORMS: dict[str, tuple[Callable[[Path, Path], None], tuple[str, ...]]] = {
    "qdq": (write_qdq, CONVOLUTIONAL),
    "dynamic": (write_dynamic, TRANSFORMERS),
    "int4": (write_int4, TRANSFORMERS),
}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    zoo, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    for form, (write, names) in FORMS.items():
        for name in names:
            stem = f"{name}_{form}"
            if not (folder / f"{stem}.float.npz").exists():
                write(zoo / f"{name}.onnx", folder / f"{stem}.onnx")
                shutil.copyfile(zoo / f"{name}.in.npz", folder / f"{stem}.in.npz")
                shutil.copyfile(zoo / f"{name}.out.npz", folder / f"{stem}.float.npz")
            print(stem, flush=True)


if __name__ == "__main__":
    main()
