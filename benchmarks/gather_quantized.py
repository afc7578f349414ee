#!/usr/bin/env python3
"""Downloads three published quantized models from Hugging Face, for compare.py.

Usage: gather_quantized.py FOLDER. Beside each go its inputs, and what ONNX Runtime makes of those
with the publisher's float model.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from engines import Arrays
from huggingface_hub import hf_hub_download

MINILM, WHISPER = "Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny"
SENTENCE = (
    "The orchard lies on a slope above the river, and in a dry year the apples on its upper rows"
    " ripen two weeks before the rest, so the pickers work their way downhill through September."
)
PROMPT = [50258, 50259, 50359, 50363]  # Start, English, transcribe, no times.


def gather(repository: str, stem: str, inputs: Arrays, path: Path) -> list[Any]:
    """Returns the float model's outputs."""
    shutil.copyfile(hf_hub_download(repository, f"onnx/{stem}_quantized.onnx"), path)
    session = onnxruntime.InferenceSession(hf_hub_download(repository, f"onnx/{stem}.onnx"))
    outputs: list[Any] = session.run(None, inputs)
    arrays: dict[str, Any] = dict(inputs)
    np.savez(path.with_suffix(".in.npz"), **arrays)
    np.savez(path.with_suffix(".float.npz"), *outputs)
    return outputs


def sentence_inputs() -> Arrays:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return dict(tokenizer(SENTENCE, return_tensors="np", return_token_type_ids=True))


def chirp_features() -> Arrays:
    seconds = np.arange(160_000) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * (100 + 150 * seconds) * seconds)
    extract = transformers.WhisperFeatureExtractor()
    return dict(extract(sound, sampling_rate=16_000, return_tensors="np"))


def first_step_inputs(heard: Any) -> Arrays:
    """The decoder reads its prompt, with empty caches."""
    caches = {
        f"past_key_values.{layer}.{side}.{part}": np.zeros((1, 6, 0, 64), np.float32)
        for layer in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    }
    return {
        "input_ids": np.array([PROMPT]),
        "encoder_hidden_states": heard,
        **caches,
        "use_cache_branch": np.array([False]),
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    onnxruntime.set_default_logger_severity(3)
    gather(MINILM, "model", sentence_inputs(), folder / "all_minilm_l6_v2.onnx")
    heard, *_ = gather(WHISPER, "encoder_model", chirp_features(), folder / "whisper_encoder.onnx")
    inputs = first_step_inputs(heard)
    gather(WHISPER, "decoder_model_merged", inputs, folder / "whisper_decoder.onnx")


if __name__ == "__main__":
    main()
