"""Small ONNX graphs by name, which array_cases.py and layer_cases.py add."""

CASES = {}
IMAGE = "float[n,4,h,w] x"


def case(name, inputs, body, outputs="y", **constants):
    assert name not in CASES
    CASES[name] = (f"({inputs}) => ({outputs}) {{ {body} }}", constants)


def each(name, inputs, calls, prelude="", **constants):
    """One graph with an output for each call."""
    body = " ".join(f"y{i} = {call}" for i, call in enumerate(calls))
    case(
        name,
        inputs,
        f"{prelude} {body}",
        ", ".join(f"y{i}" for i in range(len(calls))),
        **constants,
    )


def calls(ops, operands):
    return [f"{op}({operands})" for op in ops.split()]
