"""Trained models with default options, on text that the compiler never saw. Run with -s to see each
one's share of arithmetic in fp16."""

import numpy as np
import pytest
from support.cli import pippin_json, psnr, run
from support.onnx_models import ZOO, onnx_runtime

import pippin

pytestmark = pytest.mark.slow

EXAMPLE = "The example is short."
TEXTS = [
    "translate English to German: The orchard on the hill gave twice as many apples in 1987.",
    "Q: Why does ice float?\nA: Water expands as it freezes, so ice is about 9% less dense. That is"
    " also why pipes burst in winter, and why lakes freeze from the top down while fish live on.",
    "def mean(values):\n    return sum(values) / len(values)",
]


def report(name, precision, decibels):
    print(f"\n{name}: {precision['fp16_share']:.1%} in fp16, {min(decibels):.1f} dB at worst")


@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
    ],
)
def test_language_model(name, tmp_path):
    import torch
    import transformers

    is_encoder = "t5" in name
    kind = transformers.T5EncoderModel if is_encoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids):
            return self.model(ids, **({} if is_encoder else {"use_cache": False}))[0]

    def ids_of(text):
        return tokenizer(text, return_tensors="pt").input_ids

    sizes = ({1: torch.export.Dim("length", min=2, max=128)},)
    source, package = tmp_path / "model.pt2", tmp_path / "model.mlpackage"
    torch.export.save(
        torch.export.export(Plain(), (ids_of(EXAMPLE),), dynamic_shapes=sizes), source
    )
    precision = pippin_json("compile", source, "-o", package)["precision"]

    compiled, decibels, agreements = pippin.load(package), [], []
    for text in TEXTS:
        with torch.no_grad():
            expected = Plain()(ids_of(text)).numpy()
        actual = compiled(ids_of(text).numpy())
        decibels.append(psnr(actual, expected))
        agreements += list(actual.argmax(-1).ravel() == expected.argmax(-1).ravel())
    report(name, precision, decibels)
    assert np.min(decibels) >= 35
    assert np.mean(agreements) >= 0.95
    assert precision["fp16_share"] > 0.6


@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm(file, tmp_path):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    unquantized = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding(length=64)
    package = tmp_path / "model.mlpackage"
    result = pippin_json("compile", source, "-o", package, "--shape", "input_ids=1x64")

    decibels = []
    for text in TEXTS:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
        (actual,) = run(package, inputs).values()
        (theirs,) = onnx_runtime(source, inputs).values()
        (exact,) = onnx_runtime(unquantized, inputs).values()
        decibels.append(psnr(actual, theirs))
        # Roundings that tip the other way add up, so a quantized model is held to the error of
        # quantizing at all.
        assert psnr(actual, exact) >= min(35, psnr(theirs, exact) - 1)
        print(f"\n{psnr(actual, exact):.1f} dB from floats; ORT {psnr(theirs, exact):.1f} dB")
    report(file, result["precision"], decibels)
    assert result["precision"]["fp16_share"] > 0.6


def test_piper_speaks_at_every_length(tmp_path):
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    source, program = hf_hub_download("rhasspy/piper-voices", voice), tmp_path / "piper.pippin"
    result = pippin_json("compile", source, "-o", program, "--shape", "input=1x3..40")
    report("piper", result["precision"], [result["precision"]["psnr_db"]])

    speaker, own = pippin.load(program, simulate=True), pippin.load(source)
    hello = [0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3]
    for length in range(3, 41):
        phonemes = np.array([[1, *np.resize(hello, length - 2), 2]])
        noisy, still = np.float32([0.667, 1, 0.8]), np.float32([0, 1, 0])
        speech = speaker(phonemes, np.array([length]), noisy)
        assert "coreml" in [place.ran_on for place in speaker.placements]
        usual = own(phonemes, np.array([length]), still)
        assert np.isfinite(speech).all() and np.abs(speech).max() <= 1
        assert usual.size / 4 < speech.size < usual.size * 4
        # A few phonemes may come out as a breath, but not a word.
        assert length < 15 or speech.std() > usual.std() / 4


@pytest.mark.parametrize("ending", [".onnx", ".pt2"])
@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_stays_in_fp16(zoo, name, ending, tmp_path):
    result = pippin_json("compile", zoo(name).with_suffix(ending), "-o", tmp_path / "m.mlpackage")
    report(name + ending, result["precision"], [result["precision"]["psnr_db"]])
    assert result["precision"]["fp16_share"] >= 0.99
