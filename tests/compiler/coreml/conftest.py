import functools

import pytest


@pytest.fixture
def graph(tmp_path):
    """Makes a `Graph` from ONNX's text form."""
    from support.lowering import Graph

    return functools.partial(Graph, tmp_path)
