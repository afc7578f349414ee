"""Calibration samples from Python, kept on disk.

An iterable may be a generator, and larger than memory, while a model is calibrated again for each
form that is saved. So each sample is written to a file, which lasts as long as the model does.
"""

import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pippin._arrays import is_torch_tensor
from pippin._diagnostics import Error
from pippin._model import Model


def spool(samples: Iterable[Any], model: Model) -> str:
    """Writes an .npz for each sample, and gives their folder."""
    if isinstance(samples, Mapping | np.ndarray) or is_torch_tensor(samples):
        samples = [samples]  # One sample, or a stack of them, as in an .npz.
    if not isinstance(samples, Iterable) or isinstance(samples, bytes):
        raise Error(
            f"calibrate= takes a path or an iterable of samples, not {type(samples).__name__}"
        )
    folder = tempfile.mkdtemp(prefix="pippin-calibration-")
    weakref.finalize(model, _remove, folder, os.getpid())
    for index, sample in enumerate(samples):
        try:
            arrays = model._arrays(sample)
        except Error as error:
            raise Error(f"calibration sample {index}: {error}") from None
        with zipfile.ZipFile(os.path.join(folder, f"{index:09}.npz"), "w") as archive:
            for name, array in arrays:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, _as_numpy(array))
    if not os.listdir(folder):
        raise Error("calibrate= gave no samples\n  help: a generator can be read only once")
    return folder


def _as_numpy(array: Any) -> Any:
    if not is_torch_tensor(array):
        return array
    return (array.float() if "bfloat16" in str(array.dtype) else array).numpy()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
