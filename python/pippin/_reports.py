"""What the analyses return, and the two that need no loaded model."""

import json
import os
from typing import Any

from pippin import _core

Path = str | os.PathLike[str]


class Record(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


class Report(Record):
    """The command line's --json result, with its keys also as attributes.

    It prints as the command does, and is false if a check or comparison failed or proved nothing.
    """

    def __init__(self, forms: tuple[str, str]) -> None:
        self._text, data = forms
        super().__init__(json.loads(data, object_hook=Record))

    def __bool__(self) -> bool:
        return bool(self.get("ok", True))

    def __repr__(self) -> str:
        return self._text.rstrip()


def check(path: Path, *, min_os: str | None = None) -> Report:
    """Lists what will fail or degrade on a device. The model may be too broken to load."""
    settings = _core.CompileSettings()
    settings.min_os = min_os or ""
    return Report(_core.check_path(os.fspath(path), settings))


def explain(log: str, model: Path | None = None) -> Report:
    """Finds the fatal line in the text of a log, and with a model, the layers behind it."""
    return Report(_core.explain(log, os.fspath(model or "")))
