"""Two trained models, each with real inputs to calibrate on and others to be judged on."""

import importlib.metadata
import pydoc_data.topics
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import sklearn.datasets
import timm
import torch
import transformers
from PIL import Image
from torch import nn

CALIBRATION_SAMPLES = 64
HELD_OUT_SAMPLES = 32
TOKENS = 64
READMES = ["torch", "transformers", "timm", "onnx", "torchao"]


@dataclass
class Subject:
    model: Any  # A Sequential, since coremltools' GPTQ needs one.
    calibration: Any
    held_out: Any


def crops(photos: list[Any], count: int) -> Any:
    """Squares of half to all of each photo's shorter side, as ImageNet models take them."""
    random = np.random.default_rng(0)
    samples = []
    for index in range(count):
        photo = photos[index % len(photos)].convert("RGB")
        side = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(0, size - side + 1)) for size in photo.size)
        crop = photo.resize(
            (224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
        pixels = (np.asarray(crop) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        samples.append(pixels.transpose(2, 0, 1))
    return torch.tensor(np.stack(samples), dtype=torch.float32)


def resnet50(photos: Path | None) -> Subject:
    net = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    blocks = [*net.layer1, *net.layer2, *net.layer3, *net.layer4]
    model = nn.Sequential(
        net.conv1,
        net.bn1,
        nn.ReLU(),
        net.maxpool,
        *blocks,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        net.fc,
    )
    names = [
        "chelsea.png",
        "coffee.png",
        "rocket.jpg",
        "motorcycle_left.png",
        "camera.png",
        "ihc.png",
        "coins.png",
        "grass.png",
    ]
    calibration = [Image.open(Path(skimage.data.__file__).with_name(name)) for name in names]
    held_out = [Image.open(name) for name in sklearn.datasets.load_sample_images().filenames]
    held_out += [Image.open(path) for path in sorted(photos.iterdir())] if photos else []
    return Subject(
        model.eval(), crops(calibration, CALIBRATION_SAMPLES), crops(held_out, HELD_OUT_SAMPLES)
    )


class Embedding(nn.Module):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self.words, self.norm = source.word_embeddings, source.LayerNorm
        places = source.position_embeddings.weight[:TOKENS] + source.token_type_embeddings.weight[0]
        self.register_buffer("places", places.detach())

    def forward(self, ids: Any) -> Any:
        return self.norm(self.words(ids) + self.places)


class EncoderLayer(nn.Module):
    """A BERT layer that torch.fx can trace, which coremltools' calibration needs."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        attention = source.attention
        self.query, self.key, self.value = (
            attention.self.query,
            attention.self.key,
            attention.self.value,
        )
        self.mix, self.first_norm = attention.output.dense, attention.output.LayerNorm
        self.up, self.down = source.intermediate.dense, source.output.dense
        self.second_norm = source.output.LayerNorm

    def forward(self, x: Any) -> Any:
        heads = [
            layer(x).reshape(-1, TOKENS, 12, 32).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        ]
        attended = nn.functional.scaled_dot_product_attention(*heads)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.down(nn.functional.gelu(self.up(x))))


class SentenceVector(nn.Module):
    def forward(self, x: Any) -> Any:
        return nn.functional.normalize(x.mean(1), dim=1)


def passages(tokenizer: Any, texts: list[str], count: int) -> Any:
    """Runs of sentences that fill the model's input, so that it needs no padding."""
    pieces = re.split(r"(?<=\.) ", " ".join(" ".join(texts).split()))
    sentences = [text for text in pieces if re.fullmatch(r"[A-Z][\w ,;'\"()-]{40,}\.", text)]
    ids = [
        id
        for sentence in dict.fromkeys(sentences)
        for id in tokenizer.encode(sentence, add_special_tokens=False)
    ]
    length = TOKENS - 2
    assert len(ids) >= count * length
    starts = np.linspace(0, len(ids) - length, count, dtype=int)
    rows = [
        [tokenizer.cls_token_id, *ids[at : at + length], tokenizer.sep_token_id] for at in starts
    ]
    return torch.tensor(rows, dtype=torch.int32)


def minilm(_photos: Path | None) -> Subject:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    bert = transformers.AutoModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = nn.Sequential(
        Embedding(bert.embeddings), *map(EncoderLayer, bert.encoder.layer), SentenceVector()
    ).eval()
    notes = sorted(Path(sklearn.datasets.__file__).with_name("descr").glob("*.rst"))
    descriptions = [path.read_text() for path in notes]
    descriptions += [importlib.metadata.metadata(tool)["Description"] for tool in READMES]
    calibration = passages(tokenizer, list(pydoc_data.topics.topics.values()), CALIBRATION_SAMPLES)
    held_out = passages(tokenizer, descriptions, HELD_OUT_SAMPLES)
    with torch.no_grad():
        original = SentenceVector()(bert(held_out[:2]).last_hidden_state)
        torch.testing.assert_close(model(held_out[:2]), original)
    return Subject(model, calibration, held_out)


SUBJECTS = {"resnet50": resnet50, "minilm": minilm}
