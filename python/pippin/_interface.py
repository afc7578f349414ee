"""Between a caller's nested values and a model's flat lists of tensors."""

import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pippin import _core
from pippin._arrays import NUMPY_TYPES, TensorInfo, as_input
from pippin._core import Error
from pippin._reports import Record

NamedArrays = list[tuple[str, Any]]


@dataclasses.dataclass(frozen=True)
class Nesting:
    kind: str  # "tensor", "none", "tuple", "list" or "dict".
    key: str
    type_name: str
    children: tuple["Nesting", ...]

    @staticmethod
    def of(described: tuple[Any, ...]) -> "Nesting":
        kind, key, type_name, children = described
        return Nesting(kind, key, type_name, tuple(map(Nesting.of, children)))

    def holds_tensor(self) -> bool:
        return self.kind == "tensor" or any(child.holds_tensor() for child in self.children)

    def leaves(self, value: Any, path: str) -> Iterator[tuple["Nesting", str, Any]]:
        """Each leaf with its key path and the caller's value for it."""
        if self.kind in ("tensor", "none"):
            yield self, path, value
            return
        for key, child, item in self._items(value, path):
            yield from child.leaves(item, f"{path}.{key}" if path else key)

    def _items(self, value: Any, path: str) -> Iterator[tuple[str, "Nesting", Any]]:
        if self.kind != "dict":
            if not isinstance(value, tuple | list) or len(value) != len(self.children):
                raise Error(f"input {path!r} must be a {self.kind} of {len(self.children)} items")
            yield from ((str(i), self.children[i], item) for i, item in enumerate(value))
            return
        keys = [child.key for child in self.children]
        place = f"input {path!r}" if path else "the model"
        if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
            value = {key: getattr(value, key) for key in keys if hasattr(value, key)}
        if not isinstance(value, Mapping):
            raise Error(f"{place} must be a dict with the keys {keys}")
        given = {str(key): item for key, item in value.items()}
        for child in self.children:
            if child.key in given:
                yield child.key, child, given.pop(child.key)
            elif child.holds_tensor():
                raise Error(f"{child.key!r} is missing\n  help: {place} takes {keys}")
        if given:
            raise Error(f"{next(iter(given))!r} is not expected\n  help: {place} takes {keys}")

    def build(self, tensors: Iterator[Any]) -> Any:
        if self.kind in ("tensor", "none"):
            return next(tensors) if self.kind == "tensor" else None
        items = [child.build(tensors) for child in self.children]
        keys = tuple(child.key for child in self.children)
        if self.kind == "list":
            return items
        if self.kind == "tuple" and not (keys and all(keys)):
            return tuple(items)
        if not self.type_name:
            return dict(zip(keys, items))
        return _result_class(self.type_name, keys, self.kind)(**dict(zip(keys, items)))


def _result_class(type_name: str, keys: tuple[str, ...], kind: str) -> Any:
    """A file names the class, so nothing is imported for it and only plain containers are made."""
    module, _, name = type_name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if kind == "tuple":
        same = isinstance(found, type) and getattr(found, "_fields", None) == keys
        return found if same else _named_tuple(name, keys)
    if found is collections.OrderedDict:
        return found
    is_record = isinstance(found, type) and dataclasses.is_dataclass(found)
    registry = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ())
    return found if is_record and found in registry else Record


@functools.cache
def _named_tuple(name: str, keys: tuple[str, ...]) -> Any:
    return collections.namedtuple(name if name.isidentifier() else "Result", keys)


class Interface:
    def __init__(self, file: _core.File, function: str) -> None:
        inputs, outputs, input_nesting, output_nesting = file.describe(function)
        self.inputs = [TensorInfo(n, NUMPY_TYPES[t], tuple(s)) for n, t, s in inputs]
        self.outputs = [TensorInfo(n, NUMPY_TYPES[t], tuple(s)) for n, t, s in outputs]
        flat = tuple(Nesting("tensor", info.name, "", ()) for info in self.inputs)
        self._parameters = (
            Nesting.of(input_nesting) if input_nesting else Nesting("dict", "", "", flat)
        )
        self._result = Nesting.of(output_nesting) if output_nesting else None
        self._by_name = {info.name: info for info in self.inputs}
        is_flat = all(child.kind == "tensor" for child in self._parameters.children)
        self._flat_names = [child.key for child in self._parameters.children if is_flat]
        self._fixed: dict[str, Any] = {}

    def _leaves(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[tuple[Nesting, str, Any]]:
        names = [child.key for child in self._parameters.children]
        if len(args) > len(names):
            raise Error(f"there are too many inputs\n  help: the model takes {names}")
        if repeated := kwargs.keys() & names[: len(args)]:
            raise Error(f"input {min(repeated)!r} is given twice")
        return list(self._parameters.leaves({**dict(zip(names, args)), **kwargs}, ""))

    def fix_constants(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Remembers the Python values that an export built in, to refuse any others later."""
        leaves = self._leaves(args, kwargs)
        self._fixed = {path: value for leaf, path, value in leaves if leaf.kind == "none"}

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self._flat_names
        if names and len(args) + len(kwargs) == len(names):
            with contextlib.suppress(KeyError):  # The slow way says what is wrong.
                return dict(zip(self._by_name, (*args, *(kwargs[n] for n in names[len(args) :]))))
        tensors = []
        for leaf, path, value in self._leaves(args, kwargs):
            if leaf.kind == "tensor":
                tensors.append(value)
            elif path in self._fixed and value != self._fixed[path]:
                raise Error(
                    f"input {path!r} was fixed at {self._fixed[path]!r} by the export, "
                    f"so it cannot be {value!r}\n  help: make it a tensor, or compile again"
                )
        return dict(zip(self._by_name, tensors))

    def arrays(self, flat: Mapping[str, Any]) -> NamedArrays:
        return [(name, as_input(v, self._by_name.get(name), name)) for name, v in flat.items()]

    def nest(self, outputs: list[Any]) -> Any:
        if self._result:
            return self._result.build(iter(outputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
