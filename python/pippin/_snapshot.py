"""All that running a PyTorch module can change, so that it can be found and put back."""

import collections
import contextlib
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

_COLLECTIONS = (dict, list, set, collections.deque)


def _is_record(value: Any) -> bool:
    """An object whose attributes may be a model's state; a logger's or a lock's are not."""
    if isinstance(value, torch.nn.Module | types.SimpleNamespace):
        return True
    library = str(type(value).__module__).partition(".")[0]
    return (
        isinstance(getattr(value, "__dict__", None), dict)
        and not isinstance(value, type)
        and library not in sys.stdlib_module_names
        and library != "torch"
    )


def _items(collection: Any) -> list[tuple[Any, Any]]:
    return list(collection.items() if isinstance(collection, dict) else enumerate(collection))


def _reachable(root: Any) -> Iterator[tuple[str, Any]]:
    """Each object that `root` holds at any depth, once, with the attribute that leads to it."""
    pending, seen = collections.deque([("", root)]), set()
    while pending:
        path, value = pending.popleft()
        if isinstance(value, int | float | str | None) or id(value) in seen:
            continue
        seen.add(id(value))
        yield path, value
        if isinstance(value, (*_COLLECTIONS, tuple)):
            pending.extend((path, item) for _, item in _items(value))
        if _is_record(value):
            members = dict(vars(value))
            if isinstance(value, torch.nn.Module):
                members = {**value._modules, **value._parameters, **value._buffers, **members}
            pending.extend((join(path, name), member) for name, member in members.items())


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Bindings:
    """What each attribute, and each item of a collection, refers to. No tensor is read."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._saved: list[tuple[str, bool, Any, list[tuple[Any, Any]]]] = []
        for path, value in _reachable(root):
            if isinstance(value, _COLLECTIONS):
                self._saved.append((path, False, value, _items(value)))
            if _is_record(value):
                self._saved.append((path, True, vars(value), _items(vars(value))))

    def changes(self) -> Iterator[tuple[str, Any, Any, Any]]:
        """Each attribute's path, the collection that changed, its key there and its old value."""
        missing = object()
        for path, is_attributes, collection, saved in self._saved:
            old, new = dict(saved), dict(_items(collection))
            for key in {**old, **new}:
                if old.get(key, missing) is not new.get(key, missing):
                    is_named = is_attributes or path.endswith("_buffers")
                    name = (
                        join(path.removesuffix("_buffers").rstrip("."), key) if is_named else path
                    )
                    yield name, collection, key, old.get(key)

    def restore(self, but: Iterable[Any] = ()) -> None:
        changed = {id(collection) for _, collection, _, _ in self.changes()} - set(map(id, but))
        for _, _, collection, saved in self._saved:
            if id(collection) not in changed:
                continue
            collection.clear()
            if isinstance(collection, dict):
                for key, item in saved:
                    collection[key] = item
            else:
                refill = collection.update if isinstance(collection, set) else collection.extend
                refill(item for _, item in saved)


def same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())


def _is_dense(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_meta or value.is_nested)
    )


class Snapshot:
    """A module's attributes, and the elements of its tensors and arrays.

    Parameters are large and tracing never writes to one, so theirs are copied only on request.
    """

    def __init__(self, module: torch.nn.Module, *, with_parameters: bool) -> None:
        self.bindings = Bindings(module)
        held = list(_reachable(module))
        tensors = [(path, x) for path, x in held if _is_dense(x)]
        self._tensors = [(x, x.data, x.requires_grad) for _, x in tensors]
        self._elements = [
            (path, x, x.detach().clone())
            for path, x in tensors
            if with_parameters or not isinstance(x, torch.nn.Parameter)
        ]
        self._arrays = [
            (path, x, x.copy())
            for path, x in held
            if type(x) is np.ndarray and x.flags.writeable and x.dtype.kind in "biufc"
        ]
        self._generators = [(x, x.get_state()) for _, x in held if isinstance(x, torch.Generator)]

    def overwritten(self) -> Iterator[tuple[str, Any, Any]]:
        """Each tensor or array whose elements have changed, with its path and its old elements."""
        for path, tensor, saved in self._elements:
            if not same_elements(tensor.detach(), saved):
                yield path, tensor, saved
        for path, array, copy in self._arrays:
            if not np.array_equal(array, copy, equal_nan=True):
                yield path, array, copy

    def restore(self) -> None:
        self.bindings.restore()
        for tensor, data, requires_grad in self._tensors:
            if not tensor.is_set_to(data):
                tensor.data = data
            if tensor.requires_grad != requires_grad:
                tensor.requires_grad_(requires_grad)
        for _, changed, saved in self.overwritten():
            # Autograd does not count a write to `data`, so a backward pass that is due still runs.
            (changed.data if torch.is_tensor(changed) else changed)[...] = saved
        for generator, state in self._generators:
            generator.set_state(state)


def python_random_state() -> tuple[Any, Any]:
    """Of the generators that a model may use beside PyTorch's, in a form that can be compared."""
    name, key, *rest = np.random.get_state()
    return random.getstate(), (name, tuple(np.asarray(key).tolist()), *rest)


@contextlib.contextmanager
def preserved(module: torch.nn.Module, *, with_parameters: bool) -> Iterator[Snapshot]:
    """Leaves the module and the global random generators as it found them."""
    snapshot = Snapshot(module, with_parameters=with_parameters)
    python_state, numpy_state = python_random_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield snapshot
    finally:
        snapshot.restore()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
