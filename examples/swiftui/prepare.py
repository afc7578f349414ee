#!/usr/bin/env python3
"""Export torchvision's MobileNetV3-Small, and compile it into the app's resources."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torchvision.models import MobileNet_V3_Small_Weights, mobilenet_v3_small

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", default=HERE.parents[1] / "build" / "pippin")
    parser.add_argument("--output", type=Path, default=HERE / "Classify.swiftpm/App/Resources")
    parser.add_argument("--untrained", action="store_true", help="download no weights")
    arguments = parser.parse_args()

    weights = MobileNet_V3_Small_Weights.DEFAULT
    model = mobilenet_v3_small(weights=None if arguments.untrained else weights).eval()
    example = torch.randn(1, 3, 224, 224)
    (arguments.output / "labels.txt").write_text("\n".join(weights.meta["categories"]))
    with tempfile.TemporaryDirectory() as folder:
        source, case = Path(folder, "model.pt2"), Path(folder, "case.npz")
        torch.export.save(torch.export.export(model, (example,)), source)
        np.savez(case, x=example.numpy())
        for backend in ("coreml", "mps"):
            program = arguments.output / f"{backend}.pippin"
            options = ["--backend", backend, "--min-os", "ios16", "--bundle", case]
            subprocess.run(
                [arguments.pippin, "compile", source, "-o", program, *options], check=True
            )


if __name__ == "__main__":
    main()
