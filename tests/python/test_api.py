import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support.cli import ROOT
from support.onnx_models import floats, make_model, node, onnx_runtime, save

import pippin

FRUIT = ROOT / "examples" / "fruit.onnx"


def scaler(shape=("n",)):
    model = make_model([node("Mul", "x k")], {"x": (np.float32, shape)}, "y", {"k": np.float32(2)})
    return model.SerializeToString()


def test_the_command_works_and_nothing_imports_torch():
    script = "import sys, pippin.__main__ as m; print('torch' in sys.modules, flush=True); m.main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "--version"],
        env={**os.environ, "PYTHONPATH": str(ROOT / "build" / "python")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.split() == ["False", "pippin", pippin.__version__]


@pytest.mark.parametrize("suffix", ["mlpackage", "pippin"])
def test_a_saved_model_loads_and_predicts(tmp_path, suffix):
    model = pippin.compile(FRUIT, precision="fp32")
    inputs = {model.inputs[0].name: floats(*model.inputs[0].shape)}
    model.save(tmp_path / f"fruit.{suffix}")
    loaded = pippin.load(tmp_path / f"fruit.{suffix}", simulate=True)
    expected = onnx_runtime(FRUIT, inputs)["probabilities"]
    np.testing.assert_allclose(loaded.predict(inputs)["probabilities"], expected, atol=1e-5)
    assert loaded.verify(against=FRUIT).outputs[0].psnr_db > 100
    assert loaded.check().findings is not None
    assert not loaded.verify(against=FRUIT, min_psnr=1000)


def test_reports_print_and_write_a_page(tmp_path):
    model = pippin.compile(FRUIT)
    assert "100.0% of the arithmetic" in str(model)
    assert [part.backend for part in model.inspect(html=tmp_path / "a.html").partitions] == [
        "coreml"
    ]
    assert "probabilities" in (tmp_path / "a.html").read_text()
    assert pippin.check(FRUIT, min_os="ios16")
    log = "12:00:01 generic_general_slice: Invalid values in end_ids"
    assert "slice-end-out-of-range" in str(pippin.explain(log))


def test_shapes_choose_what_runs_on_core_ml():
    model = pippin.compile(scaler(), shapes={"x": [(2,), ((4, 6),)]}, simulate=True)
    for size, backend in [(2, "coreml"), (3, "cpu"), (5, "coreml")]:
        assert model(np.ones(size, np.float32)).tolist() == [2] * size
        assert [placement.ran_on for placement in model.placements] == [backend]


def test_the_example_gives_an_open_size_and_a_bundled_case(tmp_path):
    pippin.compile(scaler(), floats(7)).save(tmp_path / "a.pippin", bundle=True)
    report = pippin.load(tmp_path / "a.pippin").verify()
    assert (report.ok, report.reference, report.outputs[0].type) == (
        True,
        "1 bundled case",
        "f32[7]",
    )


def test_verify_judges_the_program_that_was_compiled():
    model = pippin.compile(scaler(), shapes={"x": (2,)})
    assert not any("CPU" in note for note in model.verify(floats(2)).notes)
    assert any("no Core ML was checked" in note for note in model.verify(floats(3)).notes)


def test_writing_to_a_result_changes_no_later_one(tmp_path):
    nodes = [node("Identity", "k", "same"), node("Identity", "x")]
    model = make_model(nodes, {"x": floats(2)}, "same y", {"k": np.ones(2048, np.float32)})
    loaded, x = pippin.load(save(model, tmp_path)), floats(2)
    for result in loaded(x):
        result[:] = 7
    assert [result[0] for result in loaded(x)] == [1, floats(2)[0]]


@pytest.mark.parametrize(
    "value",
    [np.arange(6.0)[::2], np.arange(0, 6, 2, dtype=">f4"), [0, 2, 4]],
    ids=["strided f64", "big-endian", "list"],
)
def test_arrays_of_every_layout_are_read_correctly(value):
    assert pippin.load(scaler())(value).tolist() == [0, 4, 8]


def test_a_dense_array_is_not_copied_and_results_are_not_overwritten():
    model, x = pippin.load(scaler()), np.ones(1 << 20, np.float32)
    x.flags.writeable = False
    tracemalloc.start()
    first = model(x)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    tracemalloc.stop()
    model(x * 3)
    assert first[0] == 2


def test_threads_share_a_model():
    model = pippin.load(scaler())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: model(np.full(k % 5 + 1, k, np.float32))[0], range(200))
    assert list(results) == list(range(0, 400, 2))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: pippin.load("absent.onnx"), "absent.onnx: cannot open it"),
        (
            lambda: pippin.load(scaler([2]))(floats(3)),
            r"has shape \[3\], but the model takes \[2\]",
        ),
        (lambda: pippin.load(scaler())(y=floats(3)), "'x' is missing"),
        (lambda: pippin.load(scaler())(np.array(["a"])), "real numbers"),
        (lambda: pippin.compile(scaler()), "shapes={'x': "),
        (lambda: pippin.compile(FRUIT, precision="fp8"), "'fp8' is not one of"),
    ],
)
def test_errors_are_exceptions_with_the_whole_message(action, message):
    with pytest.raises(pippin.Error, match=message):
        action()


def test_mixed_precision_keeps_an_overflowing_layer_in_fp32(tmp_path):
    nodes = [node("Mul", "x x", "square"), node("Sqrt", "square")]
    x = floats(64) * 1000
    path = save(make_model(nodes, {"x": x}), tmp_path)
    assert not pippin.compile(path, x, precision="fp16").verify()
    assert pippin.compile(path, x, precision="mixed").verify()


def test_predict_takes_a_picture_as_coremltools_does(real_models):
    model = pippin.load(real_models / "selfie_landscape.mlpackage")
    photo = Image.open(real_models / "photos" / "astronaut.png").resize((256, 144))
    (mask,) = model.predict({"image": photo}).values()
    assert mask.squeeze()[100, 100] > 0.9 > 0.1 > mask.squeeze()[5, 250]
