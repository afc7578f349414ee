#!/usr/bin/env python3
"""Train the example classifier on fruit that this script draws.

Writes fruit.onnx, labels.txt and apple.png beside itself. The model takes RGB from 0 to 1.
"""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

FOLDER = Path(__file__).parent
SIZE = 32
EPOCHS = 10
BATCH = 32

Colour = tuple[int, int, int]
Box = tuple[int, int, int, int]  # Left, top, right and bottom, in hundredths of the picture.

RED, GREEN, YELLOW = (205, 45, 45), (135, 185, 60), (240, 205, 60)
ORANGE, PURPLE, BROWN, LEAF = (240, 140, 30), (105, 55, 140), (100, 65, 35), (60, 135, 60)
GRAPES = [(23, 24), (41, 24), (59, 24), (32, 41), (50, 41), (41, 58)]

# The skins that a fruit may have, and its ellipses. Colours recur, so that shape has to count.
FRUIT: dict[str, tuple[list[Colour], list[Box]]] = {
    "apple": ([RED, GREEN, YELLOW], [(18, 28, 62, 84), (38, 28, 82, 84)]),
    "cherries": ([RED, PURPLE], [(16, 56, 44, 84), (56, 56, 84, 84)]),
    "grapes": ([PURPLE, GREEN], [(x, y, x + 17, y + 18) for x, y in GRAPES]),
    "lemon": ([YELLOW, GREEN], [(20, 31, 80, 71), (11, 45, 89, 57)]),
    "orange": ([ORANGE], [(20, 22, 80, 82)]),
    "pear": ([GREEN, YELLOW], [(39, 22, 61, 66), (27, 48, 73, 90)]),
}
STALKS: dict[str, list[Box]] = {
    "apple": [(50, 34, 47, 15)],
    "cherries": [(30, 58, 52, 14), (70, 58, 52, 14)],
    "grapes": [(50, 28, 50, 12)],
    "pear": [(50, 25, 53, 10)],
}
LEAVES: dict[str, Box] = {"apple": (50, 15, 72, 26), "cherries": (52, 9, 74, 19)}


def draw(name: str, skin: Colour, background: Colour, size: int) -> Image.Image:
    def scaled(box: Box) -> list[float]:
        return [edge * size / 100 for edge in box]

    picture = Image.new("RGB", (size, size), background)
    pen = ImageDraw.Draw(picture)
    for stalk in STALKS.get(name, []):
        pen.line(scaled(stalk), BROWN, width=size // 28)
    for ellipse in FRUIT[name][1]:
        pen.ellipse(scaled(ellipse), skin)
    if name in LEAVES:
        pen.ellipse(scaled(LEAVES[name]), LEAF)
    return picture


def varied(colour: Colour, spread: int) -> Colour:
    red, green, blue = (min(max(c + random.randint(-spread, spread), 0), 255) for c in colour)
    return red, green, blue


def sample(name: str) -> torch.Tensor:
    background = varied((225, 225, 225), 40)
    picture = draw(name, varied(random.choice(FRUIT[name][0]), 25), background, 3 * SIZE)
    shift = (random.randint(-9, 9), random.randint(-9, 9))
    picture = picture.rotate(random.uniform(-35, 35), translate=shift, fillcolor=background)
    pixels = np.array(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


def dataset(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    classes = torch.arange(count) % len(FRUIT)
    return torch.stack([sample(list(FRUIT)[i]) for i in classes]), classes


def network() -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 24), (24, 32)]:
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(FRUIT)))


def train(model: nn.Module) -> None:
    pictures, classes = dataset(1800)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - epoch / EPOCHS)
        for batch in torch.randperm(len(classes)).split(BATCH):
            optimizer.zero_grad()
            logits = model(pictures[batch])
            nn.functional.cross_entropy(logits, classes[batch], label_smoothing=0.05).backward()
            optimizer.step()


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    model = network()
    train(model)
    model.append(nn.Softmax(dim=1)).eval()

    pictures, classes = dataset(600)
    accuracy = (model(pictures).argmax(1) == classes).float().mean()
    print(f"accuracy on new drawings: {accuracy:.1%}")

    torch.onnx.export(
        model,
        (pictures[:1],),
        FOLDER / "fruit.onnx",
        input_names=["picture"],
        output_names=["probabilities"],
        dynamo=False,
    )
    (FOLDER / "labels.txt").write_text("".join(f"{name}\n" for name in FRUIT))
    draw("apple", RED, (246, 241, 230), 1024).reduce(4).save(FOLDER / "apple.png", optimize=True)


if __name__ == "__main__":
    main()
