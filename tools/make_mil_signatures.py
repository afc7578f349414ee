#!/usr/bin/env python3
"""Print src/mil/rules/signatures.inc: the parameters of each MIL op, as coremltools defines them.

The notation is described in src/mil/rules/signatures.cc.
"""

import logging
from collections.abc import Iterator
from typing import Any
from unittest.mock import MagicMock

logging.getLogger("coremltools").setLevel(logging.CRITICAL)

import coremltools as ct  # noqa: E402
from coremltools.converters.mil.mil import input_type, types  # noqa: E402
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry  # noqa: E402

OPSETS = range(ct.target.iOS15, ct.target.iOS26 + 1)


def defaulted(op: Any) -> set[str]:
    """The parameters that coremltools always writes. Their values may depend on the operands."""
    instance = object.__new__(op)
    for name in op.input_spec.input_types:
        setattr(instance, name, MagicMock(rank=4, dtype=types.fp32))
    return {name for name, value in instance.default_inputs().items() if value is not None}


def describe(name: str, spec: Any, op: Any) -> str:
    domain = ""
    if isinstance(spec, input_type.TensorInputType):
        shared = spec.type_domain_id
        allowed = op.type_domains[shared] if shared else spec.type_domain
        names = sorted(map(types.builtin_to_string, allowed))
        domain = (f"{shared}=" if shared else "") + "|".join(names)
    presence = "" if not spec.optional else "*" if name in defaulted(op) else "?"
    return f"{name}{presence}{'!' if spec.const else ''}:{domain}"


def rows() -> Iterator[str]:
    for name, versions in sorted(SSAOpRegistry.core_ops.items()):
        previous = None
        for opset in OPSETS:
            op = versions.get(ct.target(opset))
            if op is None or name.startswith("_"):
                continue
            specs = op.input_spec.input_types.items()
            text = " ".join(describe(key, spec, op) for key, spec in specs if key[0] != "_")
            if text != previous:
                yield f'{{"{name}", {opset}, "{text}"}},'
            previous = text


if __name__ == "__main__":
    print("// Written by tools/make_mil_signatures.py.", *rows(), sep="\n")
