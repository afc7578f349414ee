"""From a PyTorch module to the bytes of a .pt2 file. Only this file imports torch."""

import contextlib
import dataclasses
import inspect
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree

from pippin import _core


def names_parameters(model: Any, inputs: Mapping[Any, Any]) -> bool:
    """Whether a dict of inputs is `forward`'s keywords, rather than its one argument."""
    if isinstance(model, torch.export.ExportedProgram):
        return bool(inputs.keys() <= set(model.module_call_graph[0].signature.forward_arg_names))
    try:
        inspect.signature(model.forward).bind(**inputs)
    except TypeError:
        return False
    return True


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    training = [layer for layer in module.modules() if layer.training]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


def _type_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _register_dataclasses(value: Any) -> None:
    """torch.export rejects a dataclass that nobody has registered."""
    for leaf in _pytree.tree_leaves(value):
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            if type(leaf) not in _pytree.SUPPORTED_NODES:
                torch.export.register_dataclass(
                    type(leaf), serialized_type_name=_type_name(type(leaf))
                )
            _register_dataclasses([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])


def _register_named_tuples(spec: Any) -> None:
    """torch.export.save rejects a named tuple that nobody has registered."""
    cls = spec.context
    if _pytree.is_namedtuple_class(cls) and cls not in _pytree.SUPPORTED_SERIALIZED_TYPES:
        _pytree._register_namedtuple(cls, serialized_type_name=_type_name(cls))
    for child in spec.children():
        _register_named_tuples(child)


def _missing_ops(program: Any) -> set[Any]:
    return {
        node.target
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and not _core.supports_op(str(node.target))
    }


def _decompose_missing_ops(program: Any) -> Any:
    """Ops that Pippin has stay whole, since back ends run them better than their parts."""
    if not _missing_ops(program):
        return program
    known = {
        **torch._decomp.decomposition_table,
        **dict(torch.export.default_decompositions().items()),
    }
    table = {op: rule for op, rule in known.items() if not _core.supports_op(str(op))}
    return program.run_decompositions(table)


def export(
    model: Any, args: tuple[Any, ...] | None, kwargs: dict[str, Any], dynamic_shapes: Any
) -> bytes:
    if isinstance(model, torch.export.ExportedProgram):
        program = model
    elif not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"expected a torch.nn.Module or an ExportedProgram, not {type(model)}")
    elif args is None:
        raise _core.Error("a module needs example inputs\n  help: pippin.compile(module, (x,))")
    else:
        _register_dataclasses((args, kwargs))
        with (
            _evaluating(model),
            model.register_forward_hook(
                lambda _module, _inputs, result: _register_dataclasses(result)
            ),
        ):
            try:
                program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
            except RuntimeError as error:
                if not (unknown := re.match(r"Found <class '(.*?)'> in output", str(error))):
                    raise
                raise _core.Error(
                    f"the module returns a {unknown[1]}, which torch.export cannot take apart\n"
                    "  help: return tensors; for a Hugging Face decoder, add use_cache=False to "
                    "the example inputs"
                ) from error
    _register_named_tuples(program.call_spec.in_spec)
    _register_named_tuples(program.call_spec.out_spec)
    program = _decompose_missing_ops(program)

    # They would be pickled, which can fail, and Pippin never reads them.
    examples, program.example_inputs = program.example_inputs, None
    try:
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
    finally:
        program.example_inputs = examples
    return buffer.getvalue()
