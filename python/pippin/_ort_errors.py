"""ONNX Runtime's exceptions, which libraries import and catch. Each is a `pippin.Error`."""

from pippin._core import Error


class Fail(Error):
    """The model cannot be loaded, or a run was stopped."""


class NoSuchFile(Error):
    """The model's path names no file."""


class InvalidArgument(Error):
    """The model cannot run on these inputs, or an option is malformed."""


class NotImplemented(Error):
    """Pippin cannot do what an option asks."""


class InvalidGraph(Error):
    """For `except` clauses: Pippin raises `Fail` for every model that it cannot load."""


class InvalidProtobuf(Error):
    """As `InvalidGraph`."""


class RuntimeException(Error):
    """For `except` clauses: Pippin raises `InvalidArgument` for every run that fails."""


class EPFail(Error):
    """For `except` clauses: a part that Core ML fails on runs on the CPU."""
