"""State that a module keeps outside its buffers, which torch.export would freeze.

Many modules assign to an attribute with no effect on later results: a cache of anchors, or a
tensor kept for debugging. So a module that assigns is run, to see whether it remembers its calls.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from pippin._core import Error
from pippin._snapshot import (
    Bindings,
    Snapshot,
    join,
    preserved,
    python_random_state,
    same_elements,
)

Call = tuple[tuple[Any, ...], dict[str, Any]]

# A counter that matters only after a warm-up, or once in a period, shows after this many calls.
_MANY_CALLS = 720_720_000


class Watch:
    """Notices, and undoes, any change by `forward` that an exported graph would not carry."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self.saw_change = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        # An export swaps the module's tensors and then puts attributes back, so look from inside.
        with (
            self._module.register_forward_pre_hook(self._before, prepend=True),
            self._module.register_forward_hook(self._after),
        ):
            yield

    def _before(self, *_: Any) -> None:
        self._bindings, self._random = Bindings(self._module), python_random_state()

    def _after(self, _module: Any, _args: Any, result: Any) -> Any:
        self.saw_change |= any(self._bindings.changes()) or python_random_state() != self._random
        # The result may be one of the module's own lists, which is about to be put back.
        result = _pytree.tree_map(lambda leaf: leaf, result)
        # PyTorch carries an assignment to a buffer, but warns of any other or, in 2.9, refuses it.
        self._bindings.restore(but=[layer._buffers for layer in self._module.modules()])
        return result


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A module's attribute that holds a tensor, or a nest of them."""

    path: str
    owner: torch.nn.Module
    name: str

    def flatten(self) -> tuple[list[Any], Any]:
        return _pytree.tree_flatten(vars(self.owner).get(self.name))


def _copy(value: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, torch.clone, value)


def _another(x: torch.Tensor) -> torch.Tensor:
    """Other elements that a model is likely to take."""
    if x.is_floating_point():
        return (x + torch.rand_like(x)) / 2
    if x.dtype is torch.bool:
        return ~x
    return x // 2 if x.any() else x + 1


def _results(module: torch.nn.Module, call: Call) -> list[Any]:
    args, kwargs = _copy(call)
    torch.default_generator.manual_seed(0)
    return _pytree.tree_leaves(_copy(module(*args, **kwargs)))


def _agree(a: Any, b: Any) -> bool:
    if not (torch.is_tensor(a) and torch.is_tensor(b)):
        return type(a) is type(b) and a == b
    # A cached value may be computed in another order.
    return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a, b, equal_nan=True)


def _find_carried(
    module: torch.nn.Module, program: Any, calls: Sequence[Call], start: Snapshot
) -> list[Attribute]:
    """The attributes that the graph reads, and that calls give new elements of the same types."""
    read = {x.data_ptr() for x in program.constants.values() if torch.is_tensor(x)}
    candidates = []
    for path, owner in module.named_modules():
        for name in vars(owner).keys() - vars(torch.nn.Module()).keys():
            attribute = Attribute(join(path, name), owner, name)
            leaves, nesting = attribute.flatten()
            if all(map(torch.is_tensor, leaves)) and any(x.data_ptr() in read for x in leaves):
                candidates.append((attribute, _copy(leaves), nesting))

    changed, reshaped = set(), set()
    for call in calls if candidates else ():
        _results(module, call)
        for attribute, first, nesting in candidates:
            leaves, new_nesting = attribute.flatten()
            if new_nesting != nesting or not all(
                torch.is_tensor(x) and (x.shape, x.dtype) == (old.shape, old.dtype)
                for x, old in zip(leaves, first)
            ):
                reshaped.add(attribute)
            elif not all(map(same_elements, leaves, first)):
                changed.add(attribute)
        start.restore()
    return sorted(changed - reshaped, key=lambda attribute: attribute.path)


def _add_buffers(attribute: Attribute) -> list[str]:
    leaves, _ = attribute.flatten()
    names = []
    for i, leaf in enumerate(leaves):
        name = f"{attribute.name}_{i}"
        while hasattr(attribute.owner, name):
            name += "_"
        attribute.owner.register_buffer(name, leaf.detach().clone())
        names.append(name)
    return names


def _keep_in_buffers(module: torch.nn.Module, attribute: Attribute) -> None:
    """Each call then starts the attribute from buffers, and ends by storing it there."""
    owner, names, (_, nesting) = attribute.owner, _add_buffers(attribute), attribute.flatten()

    def load(*_: Any) -> None:
        leaves = [getattr(owner, name).clone() for name in names]
        vars(owner)[attribute.name] = _pytree.tree_unflatten(leaves, nesting)

    def store(*_: Any) -> None:
        for name, leaf in zip(names, attribute.flatten()[0], strict=True):
            getattr(owner, name).copy_(leaf)

    module.register_forward_pre_hook(load, prepend=True)
    module.register_forward_hook(store)


def _advance_counters(bindings: Bindings) -> None:
    for _, collection, key, old in list(bindings.changes()):
        if isinstance(collection, dict) and type(old) is type(collection.get(key)) is int:
            collection[key] += (collection[key] - old) * _MANY_CALLS


def _remembers(module: torch.nn.Module, calls: Sequence[Call], start: Snapshot) -> bool:
    """Whether a result depends on the calls before it, other than through buffers."""
    expected = []
    for call in calls:
        start.restore()
        expected.append(_results(module, call))
    start.restore()
    buffers = [
        (owner, name, x.clone())
        for owner in module.modules()
        for name, x in owner.named_buffers(recurse=False)
    ]

    def repeats() -> bool:
        for call, first in zip(calls, expected):
            for owner, name, x in buffers:
                if owner._buffers[name] is not None and owner._buffers[name].shape == x.shape:
                    owner._buffers[name] = x.clone()
            again = _results(module, call)
            if len(again) != len(first) or not all(map(_agree, again, first)):
                return False
        return True

    try:
        if not (repeats() and repeats()):
            return True
        _advance_counters(start.bindings)
        return not repeats()
    except Exception:  # These calls succeeded from the start, so only their history can fail them.
        return True


def _refuse(module: torch.nn.Module, start: Snapshot, carried: Sequence[Attribute]) -> None:
    changed = {path for path, *_ in (*start.bindings.changes(), *start.overwritten())}
    start.restore()
    buffers = {path for path, _ in module.named_buffers(remove_duplicate=False)}
    names = sorted(changed - buffers - {attribute.path for attribute in carried})
    if not names:
        raise Error(
            "the module's results change from call to call, as with Python's or NumPy's random "
            "numbers, and an export would keep only the first\n"
            "  help: draw them with torch.rand or its kin"
        )
    raise Error(
        f"the module keeps state in {', '.join(map(repr, names))}, and an export would freeze it\n"
        "  help: hold it in a tensor of one size that exists before the first call, or pass it "
        "in and return it"
    )


def _usable_calls(module: torch.nn.Module, example: Call, start: Snapshot) -> list[Call]:
    """The example, which may be all zeros and show nothing, and another if the module takes it."""
    torch.default_generator.manual_seed(0)
    try:
        other = _pytree.tree_map_only(torch.Tensor, _another, example)
        _results(module, other)
    except Exception:
        return [example]
    finally:
        start.restore()
    return [example, other]


def carry_in_buffers(module: torch.nn.Module, program: Any, example: Call) -> bool:
    """Moves such state into buffers, and says whether there was any. Raises if some cannot move.

    `program` is the module as first exported. The caller puts the module back afterwards.
    """
    with preserved(module, with_parameters=True) as start:
        calls = _usable_calls(module, example, start)
        carried = _find_carried(module, program, calls, start)
    for attribute in carried:
        _keep_in_buffers(module, attribute)
    with preserved(module, with_parameters=True) as start:
        if _remembers(module, calls, start):
            _refuse(module, start, carried)
    return bool(carried)
