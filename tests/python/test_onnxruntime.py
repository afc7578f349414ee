import queue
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


@pytest.fixture
def layer():
    """It gives relu(x), and is safe in fp16, so rounding shows that it ran on Core ML."""
    nodes = [node("MatMul", "x same", "product"), node("Relu", "product", "z")]
    constants = {"same": np.eye(128, dtype=np.float32)}
    return make_model(nodes, {"x": (np.float32, ["n", 128])}, "z", constants).SerializeToString()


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
def test_core_ml_is_compiled_for_the_sizes_that_arrive(layer, options, rounded):
    session = ort.InferenceSession(layer, None, [CORE_ML, CPU], [{"Simulate": 1, **options}, {}])

    def agrees(rows):
        x = floats(rows, 128)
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
    monkeypatch.setattr(sys, "modules", dict(sys.modules))  # So that the real one is put back.
    ort.install()
    assert sys.modules["onnxruntime"].InferenceSession is ort.InferenceSession
    state = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"]
    assert ort.capi.onnxruntime_pybind11_state is state
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "NoSuchFile", "RuntimeException"):
        assert issubclass(getattr(state, name), pippin.Error)
    helper = sys.modules["onnxruntime.transformers.io_binding_helper"].TypeHelper
    assert helper.ort_type_to_numpy_type("tensor(float)") is np.float32


both_engines = pytest.mark.parametrize("engine", [ort, onnxruntime], ids=["ours", "theirs"])


def raises(name):
    """Either engine's exception of this name."""
    return pytest.raises(Exception, check=lambda error: type(error).__name__ == name)


@both_engines
def test_sizes_are_reported_in_the_files_own_words(engine):
    inputs = {"x": (np.float32, ["batch size", None, "past + 1"])}
    outputs = {"y": (np.float32, ["rows", None, "2*(past + 1)"])}
    model = make_model([node("Concat", "x x", axis=2)], inputs, outputs).SerializeToString()
    session = engine.InferenceSession(model)
    assert session.get_inputs()[0].shape == ["batch size", None, "past + 1"]
    assert session.get_outputs()[0].shape == ["rows", None, "2*(past + 1)"]


@both_engines
def test_a_size_that_the_options_fix_is_reported_and_enforced(engine, model):
    options = engine.SessionOptions()
    options.add_free_dimension_override_by_name("n", 4)
    session = engine.InferenceSession(model, options)
    assert [arg.shape for arg in session.get_inputs() + session.get_outputs()] == [
        [4, 3],
        [4, 3],
        [4],
    ]
    assert session.run(["best"], {"x": floats(4, 3)})[0].shape == (4,)
    with raises("InvalidArgument"):
        session.run(None, {"x": floats(5, 3)})


def test_a_fixed_size_counts_as_static_for_core_ml(layer):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_provider(CORE_ML, {"Simulate": "1", "RequireStaticInputShapes": "1"})
    x = floats(2, 128)
    (z,) = ort.InferenceSession(layer, options).run(["z"], {"x": x})
    np.testing.assert_array_equal(z, np.maximum(x.astype(np.float16), 0))


@both_engines
def test_errors_have_onnx_runtimes_classes(engine, model, tmp_path):
    with raises("NoSuchFile"):
        engine.InferenceSession(tmp_path / "absent.onnx")
    with raises("InvalidArgument"):
        engine.InferenceSession(model).run(None, {"x": floats(2, 4)})


@both_engines
def test_values_and_bound_buffers_share_the_callers_memory(engine, model):
    session = engine.InferenceSession(model)
    x, z = floats(2, 3), np.empty((2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("best")
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    value = engine.OrtValue.ortvalue_from_numpy(x)
    x *= -1
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(z, np.maximum(x, 0))
    assert binding.copy_outputs_to_cpu()[0].tolist() == x.argmax(1).tolist()
    np.testing.assert_array_equal(session.run(["z"], {"x": value})[0], z)
    (best,) = session.run_with_ort_values(["best"], {"x": value})
    assert (best.shape(), best.data_type(), best.element_type()) == ([2], "tensor(int64)", 7)


def test_a_buffer_of_the_wrong_size_is_left_alone(model):
    session = ort.InferenceSession(model)
    buffer = ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.ones((2, 3), np.float32))
    binding.bind_ortvalue_output("z", buffer)
    with pytest.raises(pippin.Error, match=r"float32\[2, 3\], but its buffer is float32\[1, 3\]"):
        session.run_with_iobinding(binding)
    assert not buffer.numpy().any()


def test_run_async_gives_the_results_or_the_error(model):
    session, answers = ort.InferenceSession(model), queue.Queue()
    for x in (np.eye(3, dtype=np.float32), floats(2)):
        session.run_async(["best"], {"x": x}, lambda *answer: answers.put(answer), "mine")
        outputs, data, message = answers.get()
        expected = [[0, 1, 2]] if x.ndim == 2 else []
        assert ([y.tolist() for y in outputs], data, bool(message)) == (
            expected,
            "mine",
            x.ndim == 1,
        )


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_setting_of_onnx_runtimes_is_there_with_its_default_and_no_other(kind):
    ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        default = getattr(theirs, name)
        if not name.startswith("_") and not callable(default):
            assert getattr(ours, name) == getattr(default, "value", default), name
    with pytest.raises(AttributeError):
        ours.misspelt = True


@pytest.mark.parametrize(
    "ask",
    [
        lambda o: o.add_initializer("w", None),
        lambda o: o.add_external_initializers(["w"], [None]),
        lambda o: o.add_free_dimension_override_by_denotation("DATA_BATCH", 1),
        lambda o: o.register_custom_ops_library("ops.so"),
        lambda o: setattr(o, "optimized_model_filepath", "optimized.onnx"),
        lambda o: o.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda o: o.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        lambda o: o.add_session_config_entry("session.from_a_later_release", "1"),
        lambda o: ort.RunOptions().add_active_adapter(None),
        lambda o: ort.OrtValue.ortvalue_from_numpy(floats(1), "cuda"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, ask):
    options = ort.SessionOptions()
    with pytest.raises(pippin.Error, match="cannot honour .*\n  help: "):
        ask(options)
        ort.InferenceSession(model, options)


def test_options_that_change_no_result_are_accepted(model, tmp_path):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    options.add_session_config_entry("my_app.user", "someone")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    path = tmp_path / "model.onnx"
    path.write_bytes(model)
    session = ort.InferenceSession(path, options, disabled_optimizers=["MatMulAddFusion"])
    assert session._model_path == str(path)
    assert session.run(["best"], {"x": np.eye(3, dtype="f")}, run_options)[0].tolist() == [0, 1, 2]


def test_a_misspelt_provider_option_is_refused(model):
    with pytest.raises(pippin.Error, match="has no option 'MLComputeUnit'"):
        ort.InferenceSession(model, providers=[(CORE_ML, {"MLComputeUnit": "CPUOnly"})])


def test_a_fallback_to_the_cpu_can_be_forbidden():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    simulated = [(CORE_ML, {"Simulate": 1})]
    x = np.ones((2, 2))
    on_core_ml = make_model([node("Neg", "x")], {"x": x.astype("f")}).SerializeToString()
    (y,) = ort.InferenceSession(on_core_ml, options, simulated).run(None, {"x": x.astype("f")})
    assert (y == -1).all()
    with pytest.raises(pippin.Error, match="must run on the CPU"):
        ort.InferenceSession(on_core_ml, options)
    on_cpu = make_model([node("NonZero", "x")], {"x": x.astype("i")}).SerializeToString()
    with pytest.raises(pippin.Error, match="CPU"):
        ort.InferenceSession(on_cpu, options, simulated).run(None, {"x": x.astype("i")})
