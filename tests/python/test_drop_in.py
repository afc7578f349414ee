"""Unmodified libraries give the same answers on Pippin as on ONNX Runtime."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support.cli import ROOT
from support.onnx_models import floats, make_model, node, save

INSTALL = "import pippin.onnxruntime; pippin.onnxruntime.install()\n"
REPORT = "\nimport json, onnxruntime; print(json.dumps([onnxruntime.__name__, result]))"


def result_of(script, *arguments, engine="pippin.onnxruntime", **environment):
    """The `result` of a script that runs in its own process."""
    source = (INSTALL if engine != "onnxruntime" else "") + textwrap.dedent(script) + REPORT
    process = subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT / "build" / "python"), **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    used, result = json.loads(process.stdout.splitlines()[-1])
    assert used == engine
    return result


def both(script, *arguments):
    return result_of(script, *arguments), result_of(script, *arguments, engine="onnxruntime")


def assert_same_labels_and_scores(ours, theirs):
    assert [label for label, _ in ours] == [label for label, _ in theirs]
    np.testing.assert_allclose([s for _, s in ours], [s for _, s in theirs], atol=1e-3)


def test_magika():
    script = """
        import sys, magika
        found = magika.Magika().identify_paths(sys.argv[1:])
        result = [(each.output.label, each.score) for each in found]
    """
    files = ["examples/train.py", "src/ir/graph.cc", "examples/apple.png", "README.md"]
    ours, theirs = both(script, *(ROOT / name for name in files))
    assert [label for label, _ in ours] == ["python", "cpp", "png", "markdown"]
    assert_same_labels_and_scores(ours, theirs)


def test_rapidocr(tmp_path):
    page = Image.new("RGB", (640, 200), "white")
    font = ImageFont.load_default(48)
    ImageDraw.Draw(page).multiline_text((30, 25), "Pippin\n20481", "black", font, spacing=30)
    page.save(tmp_path / "page.png")
    script = """
        import sys, rapidocr_onnxruntime
        result = [line[1:] for line in rapidocr_onnxruntime.RapidOCR()(sys.argv[1])[0]]
    """
    ours, theirs = both(script, tmp_path / "page.png")
    assert [text for text, _ in ours] == ["Pippin", "20481"]
    assert_same_labels_and_scores(ours, theirs)


def detector():
    """Shaped as SCRFD is: any input size, with outputs declared for 640 pixels alone."""
    nodes, outputs, constants = [], {}, {}
    for head, width in [("score", 1), ("box", 4), ("points", 10)]:
        constants[head] = np.array([-1, width])
        for stride in (8, 16, 32):
            name = f"{head}{stride}"
            constants[f"{name}w"] = floats(2 * width, 3, 3, 3, seed=stride) * 0.2
            nodes += [
                node("Conv", f"x {name}w", f"{name}c", strides=[stride] * 2, pads=[1] * 4),
                node("Transpose", f"{name}c", f"{name}t", perm=[2, 3, 0, 1]),
                node("Reshape", f"{name}t {head}", f"{name}r"),
                node("Sigmoid" if head == "score" else "Softplus", f"{name}r", name),
            ]
            outputs[name] = (np.float32, [2 * (640 // stride) ** 2, width])
    return make_model(nodes, {"x": (np.float32, [1, 3, "?", "?"])}, outputs, constants)


def by_place(box):
    return round(box[0]), round(box[1])


def test_insightface_at_three_sizes(tmp_path):
    script = """
        import sys, numpy, onnxruntime
        from insightface.model_zoo.scrfd import SCRFD
        detector = SCRFD(sys.argv[1], onnxruntime.InferenceSession(sys.argv[1]))
        detector.prepare(0, det_thresh=0.7)
        picture = numpy.random.default_rng(0).integers(0, 256, (640, 640, 3), numpy.uint8)
        result = [detector.detect(picture, (n, n))[0].tolist() for n in (256, 320, 640)]
    """
    for ours, theirs in zip(*both(script, save(detector(), tmp_path)), strict=True):
        assert len(theirs) > 0
        np.testing.assert_allclose(
            sorted(ours, key=by_place), sorted(theirs, key=by_place), atol=1e-2
        )


def test_memory_stays_bounded_over_many_input_sizes(tmp_path):
    script = """
        import resource, sys, numpy, onnxruntime
        providers = [("CoreMLExecutionProvider", {"Simulate": 1})]
        sessions = [onnxruntime.InferenceSession(sys.argv[1], None, p) for p in (None, providers)]
        result = []
        for size in range(200):
            x = numpy.ones((1, 3, 456 - size, 456), numpy.float32)
            for session in sessions:
                session.run(None, {"x": x})
            result.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    peaks = result_of(script, save(detector(), tmp_path))
    assert peaks[-1] < 1.25 * peaks[20]


def test_the_core_ml_provider_fills_its_cache_for_each_size(tmp_path):
    doubles = ROOT / "build" / "libdoubles_macos15.so"
    if not doubles.exists():
        pytest.skip("the doubles of Apple's frameworks need GNUstep and GCC's Objective-C")
    script = """
        import sys, numpy, onnxruntime
        options = {"ModelCacheDirectory": sys.argv[2], "MLComputeUnits": "CPUAndGPU"}
        providers = [(onnxruntime.get_available_providers()[0], options)]
        session = onnxruntime.InferenceSession(sys.argv[1], providers=providers)
        inputs = [numpy.ones((1, 3, n, n), numpy.float32) for n in (256, 320)]
        result = [len(session.run(["score16"], {"x": x})[0]) for x in inputs]
    """
    cache = tmp_path / "cache"
    model = save(detector(), tmp_path)
    assert result_of(script, model, cache, PIPPIN_APPLE_DOUBLES=str(doubles)) == [512, 800]
    assert len(list(cache.glob("*model"))) == 2
