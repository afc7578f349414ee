import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from support.onnx_models import floats, make_model, node

import pippin.backend
import pippin.onnxruntime as ort

CORE_ML, CPU = "CoreMLExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def model():
    nodes = [node("Relu", "x", "z"), node("ArgMax", "x", "best", axis=1, keepdims=0)]
    outputs = {"z": (np.float32, ["n", 3]), "best": (np.int64, ["n"])}
    proto = make_model(nodes, {"x": (np.float32, ["n", 3])}, outputs)
    proto.producer_name, proto.doc_string, proto.model_version = "maker", "about", 7
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto.SerializeToString()


def test_a_session_describes_and_runs_as_onnx_runtime_does(model):
    def observe(session):
        meta = session.get_modelmeta()
        sides = [*session.get_inputs(), *session.get_outputs()]
        return (
            [(arg.name, arg.type, arg.shape) for arg in sides],
            (meta.custom_metadata_map, meta.producer_name, meta.description, meta.version),
            [
                y.tolist()
                for names in (None, ["best"])
                for y in session.run(names, {"x": floats(2, 3)})
            ],
            session.get_providers(),
        )

    theirs = onnxruntime.InferenceSession(model, providers=[CPU])
    assert observe(ort.InferenceSession(model, providers=[CPU])) == observe(theirs)


def test_a_provider_that_is_missing_is_left_out_with_a_warning(model):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ort.InferenceSession(model, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == [CPU]
    with pytest.raises(pippin.Error, match="MLComputeUnits 'NPU' is not one of"):
        session.set_providers([(CORE_ML, {"MLComputeUnits": "NPU"})])


@pytest.mark.parametrize(
    ("options", "rounded"),
    [({}, True), ({"ModelFormat": "MLProgram"}, False), ({"RequireStaticInputShapes": "1"}, False)],
)
def test_core_ml_is_compiled_for_the_sizes_that_arrive(model, options, rounded):
    session = ort.InferenceSession(model, None, [CORE_ML, CPU], [{"Simulate": 1, **options}, {}])

    def agrees(rows):
        x = floats(rows, 3)
        expected = np.maximum(x.astype(np.float16) if rounded else x, 0)
        return np.array_equal(session.run(["z"], {"x": x})[0], expected)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, [*range(20), *range(20)]))


def test_the_backend_adapter_runs_models_and_nodes(model):
    x = floats(2, 3)
    assert np.array_equal(
        pippin.backend.run_model(onnx.load_from_string(model), [x])["best"], x.argmax(1)
    )
    assert np.array_equal(pippin.backend.run_node(node("Neg", "x"), [x])[0], -x)


def test_install_serves_later_imports(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxruntime)  # So that it is put back.
    ort.install()
    assert importlib.import_module("onnxruntime").InferenceSession is ort.InferenceSession
