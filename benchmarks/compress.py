#!/usr/bin/env python3
"""Compares Pippin's compressed packages with coremltools', and prints a Markdown table.

coremltools cannot run a model on Linux, so Pippin's simulator runs both tools' packages, on inputs
that neither was calibrated on. The figure is the PSNR against PyTorch's outputs. Pippin is given no
pass mark, so no layer keeps more bits. coremltools' packages are slow to make, and are kept in
$PIPPIN_CACHE/compress. Run it with PYTHONPATH=build/python:tools.
"""

import argparse
import copy
import functools
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
import coremltools.optimize.coreml as on_packages
import numpy as np
import torch
from commands import BINARY, run
from compress_models import SUBJECTS, Subject
from coremltools.optimize.torch import layerwise_compression, quantization
from report import markdown
from validate_mlpackage import package_faults

import pippin

CACHE = Path(os.environ.get("PIPPIN_CACHE", Path.home() / ".cache" / "pippin")) / "compress"


@dataclass(frozen=True)
class Recipe:
    weights: str
    calibrated: bool = False
    activations: bool = False

    def __str__(self) -> str:
        return self.weights + (
            "-activations" if self.activations else "-calibrated" * self.calibrated
        )


RECIPES = [
    *map(Recipe, ["int8", "int4", "palette8", "palette6", "palette4"]),
    Recipe("int8", calibrated=True),
    Recipe("int4", calibrated=True),
    Recipe("int8", calibrated=True, activations=True),
]


class Coremltools:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.samples = subject.calibration.split(1)

    def convert(self, model: Any) -> Any:
        example = self.samples[0]
        return ct.convert(
            torch.jit.trace(model.eval(), example),
            inputs=[ct.TensorType("input", example.shape, dtype=example.numpy().dtype.type)],
            outputs=[ct.TensorType(dtype=np.float32)],
            minimum_deployment_target=ct.target.iOS18,
            skip_model_load=True,
        )

    @functools.cached_property
    def plain(self) -> Any:
        return self.convert(self.subject.model)

    def make(self, recipe: Recipe) -> Any:
        if recipe.weights.startswith("palette"):
            return self.palettize(int(recipe.weights[-1]))
        package = (
            self.convert(self.with_activations())
            if recipe.activations
            else self.convert(self.with_gptq(recipe.weights))
            if recipe.calibrated
            else self.plain
        )
        # This also takes what those two leave in floats, such as embeddings.
        if recipe.weights == "int4":
            package = self.quantize(package, dtype="int4", granularity="per_block", block_size=32)
        return self.quantize(package, dtype=recipe.weights, granularity="per_channel")

    @staticmethod
    def quantize(package: Any, **options: Any) -> Any:
        config = on_packages.OptimizationConfig(on_packages.OpLinearQuantizerConfig(**options))
        return on_packages.linear_quantize_weights(package, config)

    def palettize(self, bits: int) -> Any:
        """Larger palettes for every 16 channels would make its packages much the larger."""
        groups = {"granularity": "per_grouped_channel", "group_size": 16} if bits == 4 else {}
        package = self.plain
        for options in [groups, {}] if groups else [{}]:  # Then what 16 does not divide.
            config = on_packages.OpPalettizerConfig(mode="kmeans", nbits=bits, **options)
            package = on_packages.palettize_weights(package, on_packages.OptimizationConfig(config))
        return package

    def with_gptq(self, weights: str) -> Any:
        blocks = {"granularity": "per_block", "block_size": 32} if weights == "int4" else {}
        config = layerwise_compression.LayerwiseCompressorConfig.from_dict(
            {
                "global_config": {"algorithm": "gptq", "weight_dtype": f"u{weights}", **blocks},
                "input_cacher": "default",
                "calibration_nsamples": len(self.samples),
            }
        )
        compressor = layerwise_compression.LayerwiseCompressor(self.subject.model, config)
        return compressor.compress(self.samples, device="cpu")

    def with_activations(self) -> Any:
        """optimize.coreml calibrates only on a Mac, so this is optimize.torch's way."""
        options = {"milestones": [0, 1000, 1000, 0]}
        if any(isinstance(layer, torch.nn.Conv2d) for layer in self.subject.model.modules()):
            layers = quantization.ModuleLinearQuantizerConfig(**options)
            config = quantization.LinearQuantizerConfig(global_config=layers)
        else:  # Its default rounds a transformer's residual stream too, which ruins it.
            layers = quantization.ModuleLinearQuantizerConfig(
                quantization_scheme="affine", **options
            )
            config = quantization.LinearQuantizerConfig(module_type_configs={"Linear": layers})
        quantizer = quantization.LinearQuantizer(copy.deepcopy(self.subject.model), config)
        model = quantizer.prepare(example_inputs=(self.samples[0],))
        quantizer.step()
        model.eval()
        with torch.no_grad():
            for sample in self.samples:
                model(sample)
        return quantizer.finalize()


def compile_with_pippin(source: Path, data: Path, recipe: Recipe) -> Path:
    package = source.with_name(f"{recipe}.mlpackage")
    options = ["--min-os", "ios18", "--min-psnr", "0", "--weights", recipe.weights]
    options += ["--calibrate", str(data)] * recipe.calibrated
    options += ["--activations", "int8"] * recipe.activations
    run(BINARY, "compile", source, "-o", package, *options)
    faults = list(package_faults(package, strict=True))
    assert not faults, faults
    return package


def measure(package: Path, subject: Subject, expected: Any) -> list[str]:
    model = pippin.load(package)
    actual = np.concatenate([model(sample.numpy()) for sample in subject.held_out.split(1)])
    noise = np.mean((actual.astype(np.float64) - expected) ** 2)
    size = sum(path.stat().st_size for path in package.rglob("*") if path.is_file())
    return [f"{size / 1e6:.2f}", f"{10 * np.log10(np.abs(expected).max() ** 2 / noise):.1f}"]


def compare(name: str, subject: Subject, recipes: list[Recipe], folder: Path) -> list[list[str]]:
    source, data = folder / "model.pt2", folder / "calibration.npz"
    torch.export.save(
        torch.export.export(subject.model, (subject.calibration[:1].clone(),)), source
    )
    np.savez(data, subject.calibration.numpy())
    with torch.no_grad():
        expected = subject.model(subject.held_out).numpy()
    peer, rows = Coremltools(subject), []
    for recipe in recipes:
        theirs = CACHE / f"{name}-{recipe}-{ct.__version__}.mlpackage"
        if not theirs.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            peer.make(recipe).save(str(theirs))
        ours = compile_with_pippin(source, data, recipe)
        rows.append(
            [
                name,
                str(recipe),
                *measure(ours, subject, expected),
                *measure(theirs, subject, expected),
            ]
        )
        print(*rows[-1], file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--recipes", nargs="+", choices=list(map(str, RECIPES)))
    parser.add_argument("--photos", type=Path, help="a folder of more photos to be judged on")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    recipes = [
        recipe for recipe in RECIPES if not arguments.recipes or str(recipe) in arguments.recipes
    ]
    rows = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(name, SUBJECTS[name](arguments.photos), recipes, Path(folder))
    header = ["Model", "Recipe", "Pippin, MB", "dB", "coremltools, MB", "dB"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
