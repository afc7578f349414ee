"""Matrix inverses, held to ONNX Runtime. PyTorch's samples cover `linalg.solve`."""

import numpy as np
import onnx
import pytest
from support.cli import ONE_OP, assert_agrees, refusal, run
from support.lowering import TARGETS
from support.onnx_models import floats, onnx_runtime


@pytest.fixture
def inverse(graph):
    def make(shape):
        model = graph(f"(float[{shape}] x) => (y) {{ y = com.microsoft.Inverse(x) }}")
        model.model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        onnx.save(model.model, model.path)
        return model

    return make


def matrices(*shape):
    """Well conditioned, but with zeros on the diagonal, so elimination has to swap rows."""
    size = shape[-1]
    x = floats(*shape) * (1 - np.eye(size)) + 2 * size * np.roll(np.eye(size), 1, axis=1)
    return x.astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (2, 3, 5, 5), (40, 40)])
def test_on_the_cpu(inverse, shape):
    model, inputs = inverse(",".join(map(str, shape))), {"x": matrices(*shape)}
    assert_agrees(run(model.path, inputs), onnx_runtime(model.path, inputs), ONE_OP)


@pytest.mark.parametrize("target", TARGETS)
def test_on_core_ml_for_a_flexible_batch(inverse, target):
    model = inverse("n,3,3")
    model.lowered(*model.shape_options(n="1..8"), target=target, x=matrices(3, 3, 3))


def test_the_largest_system_stays_in_fp32(inverse):
    package = inverse("16,16").lowered(precision="fp16", x=matrices(16, 16))
    assert "kept in fp32" in package.notes
    assert {op.dtype for op in package.find("real_div")} == {"FLOAT32"}


def test_a_larger_or_flexible_system_is_declined(inverse):
    assert "16 by 16" in inverse("17,17").declined(x=matrices(17, 17))
    assert "fixed size" in inverse("n,n").declined("--shape", "x=2..4x2..4", x=matrices(3, 3))


def test_a_singular_matrix_has_no_finite_inverse(inverse):
    model, inputs = inverse("2,2"), {"x": np.float32([[1, 2], [2, 4]])}
    for form in [model.path, model.lowered(x=matrices(2, 2)).path]:
        assert not np.isfinite(run(form, inputs)["y"]).any()


def test_a_matrix_that_is_not_square_is_refused(inverse):
    assert "[...,N,N]" in refusal("inspect", inverse("2,3").path)
