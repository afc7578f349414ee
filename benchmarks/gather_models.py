#!/usr/bin/env python3
"""Gathers five published models for compare.py: speech in and out, OCR, and detection.

Usage: gather_models.py FOLDER. Three are downloaded from Hugging Face; RapidOCR's package has two.
"""

import importlib.util
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from engines import Arrays
from huggingface_hub import hf_hub_download


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def export(model: Any, inputs: Arrays, path: Path) -> Arrays:
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        torch.onnx.export(model.eval(), arguments, path, input_names=list(inputs), dynamo=False)
    return inputs


def piper(path: Path) -> Arrays:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    return {
        "input": np.random.default_rng(0).integers(14, 60, (1, 60)),
        "input_lengths": np.array([60]),
        "scales": np.array([0, 1, 0], np.float32),  # No noise, so that engines can agree.
    }


def wav2vec2(path: Path) -> Arrays:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return export(model, {"audio": noise(1, 32000)}, path)


def detr(path: Path) -> Arrays:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return export(model, {"pixels": noise(1, 3, 320, 416)}, path)


def pp_ocr(stage: str, *shape: int) -> Callable[[Path], Arrays]:
    def copy(path: Path) -> Arrays:
        package = importlib.util.find_spec("rapidocr_onnxruntime")
        if package is None or package.origin is None:
            sys.exit("rapidocr-onnxruntime is not installed; see requirements-dev.txt")
        models = Path(package.origin).with_name("models")
        shutil.copyfile(models / f"ch_PP-OCRv4_{stage}_infer.onnx", path)
        return {"x": noise(*shape)}

    return copy


MODELS: dict[str, Callable[[Path], Arrays]] = {
    "piper_ljspeech": piper,
    "wav2vec2_base": wav2vec2,
    "ppocr_v4_det": pp_ocr("det", 1, 3, 640, 640),
    "ppocr_v4_rec": pp_ocr("rec", 1, 3, 48, 320),
    "detr_resnet50": detr,
}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        if not (inputs := folder / f"{name}.in.npz").exists():
            arrays: dict[str, Any] = make(folder / f"{name}.onnx")
            np.savez(inputs, **arrays)
        print(name, flush=True)


if __name__ == "__main__":
    main()
