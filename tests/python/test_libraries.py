"""fastembed, Optimum and kokoro-onnx, with published models, on Pippin and on ONNX Runtime.

These download about 450 MB of models, and make an environment of their own in the cache folder.
"""

import fcntl
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support.cli import CACHE, ROOT, assert_agrees, psnr

pytestmark = pytest.mark.slow

TEXTS = ["Pippins keep well through the winter.", "A pear", "Nobody grafts an oak onto a quince."]
MINI_LM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def python():
    uv, folder = Path(sys.executable).with_name("uv"), CACHE / "libraries"
    requirements = Path(__file__).with_name("requirements-libraries.txt")
    interpreter = folder / "bin" / "python"
    with open(CACHE / "libraries.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            [uv, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True
        )
        install = ["pip", "install", "-q", "--system-certs", "-p", interpreter, "-r", requirements]
        subprocess.run([uv, *install], check=True)
    return interpreter


@pytest.fixture
def both(python, tmp_path):
    """Runs a script on each engine, and gives the two dicts of arrays that it names `result`."""

    def results(script, engine):
        source = [
            "import pippin.onnxruntime as p; p.install()" if engine != "onnxruntime" else "",
            f"TEXTS, MINI_LM = {TEXTS!r}, {MINI_LM!r}",
            textwrap.dedent(script),
            f"import numpy, onnxruntime; assert onnxruntime.__name__ == {engine!r}",
            "numpy.savez('result.npz', **result)",
        ]
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "build" / "python")}
        subprocess.run([python, "-c", "\n".join(source)], cwd=tmp_path, env=environment, check=True)
        with np.load(tmp_path / "result.npz") as arrays:
            return dict(arrays)

    return lambda script: (results(script, "pippin.onnxruntime"), results(script, "onnxruntime"))


def test_fastembed(both):
    ours, theirs = both("""
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from huggingface_hub import snapshot_download

        folder = snapshot_download(MINI_LM, allow_patterns=["*.json", "onnx/model.onnx"])
        source = ModelSource(hf=MINI_LM)
        TextEmbedding.add_custom_model(MINI_LM, PoolingType.MEAN, True, source, 384)
        model = TextEmbedding(MINI_LM, cache_dir=".", threads=1, specific_model_path=folder)
        result = {"batch": list(model.embed(TEXTS)), "long": list(model.embed(" ".join(TEXTS * 9)))}
    """)
    assert theirs["batch"].shape == (3, 384)
    assert_agrees(ours, theirs)


def test_optimum_with_and_without_io_binding(both):
    ours, theirs = both("""
        from optimum.onnxruntime import ORTModelForFeatureExtraction
        from transformers import AutoTokenizer

        tokens = AutoTokenizer.from_pretrained(MINI_LM)(TEXTS, padding=True, return_tensors="pt")
        result = {}
        for binds in (False, True):
            model = ORTModelForFeatureExtraction.from_pretrained(
                MINI_LM, subfolder="onnx", file_name="model.onnx", use_io_binding=binds
            )
            result[str(binds)] = model(**tokens).last_hidden_state.numpy()
    """)
    assert theirs["True"].shape[::2] == (3, 384)
    assert_agrees(ours, theirs)


def test_optimum_exports_a_decoder_and_generates_with_its_cache(both):
    ours, theirs = both("""
        import torch, transformers
        from optimum.onnxruntime import ORTModelForCausalLM

        torch.manual_seed(0)
        sizes = dict(vocab_size=99, n_embd=32, n_layer=2, n_head=2, initializer_range=0.3)
        transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained("decoder")
        model = ORTModelForCausalLM.from_pretrained("decoder", export=True)
        result = {"ids": model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=12).numpy()}
    """)
    assert len(set(theirs["ids"][0, 3:])) > 3
    assert_agrees(ours, theirs)


def test_kokoro_onnx(both):
    """Kokoro takes the phase of spectrum bins that are zero but for rounding, so no two engines
    make the same waves. They must agree on the length, and on the waves without that phase.
    """
    ours, theirs = both("""
        import os, numpy, onnx, onnxruntime
        from huggingface_hub import hf_hub_download
        from kokoro_onnx import Kokoro

        style = numpy.random.default_rng(0).normal(0, 0.1, (1, 1, 256)).astype("float32")
        numpy.savez("voices.npz", seeded=style.repeat(510, 0))
        path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
        model = onnx.load(path)
        (joined,) = [node for node in model.graph.node if node.name.endswith("generator/Concat_3")]
        magnitude, _phase = joined.input
        joined.input[1] = magnitude
        onnx.save(model, "steady.onnx")
        speakers = {
            "published": Kokoro.from_session(onnxruntime.InferenceSession(path), "voices.npz"),
            "steady": Kokoro("steady.onnx", "voices.npz"),
        }
        result = {k: s.create("Ripe pears", "seeded", trim=False)[0] for k, s in speakers.items()}
        os.remove("steady.onnx")
    """)
    assert ours["published"].shape == theirs["published"].shape == theirs["steady"].shape
    assert len(ours["published"]) > 12_000
    assert np.isfinite(ours["published"]).all()
    assert ours["published"].std() > 0.1 * theirs["published"].std()
    assert psnr(ours["steady"], theirs["steady"]) > 50
