"""The zoo, and slim variants of other architectures, with seeded weights."""

import torch
from torch import nn
from torch.nn import functional as F


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(conv, nn.GroupNorm(4, outputs), nn.SiLU())

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.grow = nn.ConvTranspose2d(32, 16, 3, stride=2, padding=1, output_padding=1)
        self.up = nn.ModuleList([block(32, 16), block(24, 8)])

    def forward(self, x):
        full = self.down[0](x)
        half = self.down[1](F.max_pool2d(full, 2))
        quarter = self.down[2](F.avg_pool2d(half, 2))
        half = self.up[0](torch.cat([half, self.grow(quarter)], 1))
        wide = F.interpolate(half, scale_factor=2, mode="bilinear", align_corners=True)
        return self.up[1](torch.cat([full, wide], 1))


class SpeechRecognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(13, 32, 5, stride=2, padding=2)
        self.lstm = nn.LSTM(16, 12, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(24, 10, batch_first=True)
        self.head = nn.Linear(10, 29)

    def forward(self, x):
        frames = F.glu(self.conv(x), 1).transpose(1, 2)
        return self.head(self.gru(self.lstm(frames)[0])[0]).log_softmax(-1)


class Decoder(nn.Module):
    """A language model with its causal mask spelt out, as a traced one needs."""

    def __init__(self, model, length):
        super().__init__()
        self.model = model
        self.register_buffer("mask", torch.full((1, 1, length, length), -1e4).triu(1))
        self.register_buffer("positions", torch.arange(length)[None])

    def forward(self, tokens):
        options = {"attention_mask": self.mask, "position_ids": self.positions, "use_cache": False}
        return self.model(tokens, **options).logits


class Segmenter(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)["out"]


def style_generator():
    def block(inputs, outputs, stride):
        conv = nn.Conv2d(inputs, outputs, 3, stride)
        return [nn.ReflectionPad2d(1), conv, nn.InstanceNorm2d(outputs, affine=True)]

    down = [*block(3, 8, 1), nn.PReLU(8), *block(8, 16, 2), nn.ELU(), *block(16, 32, 2)]
    up = [nn.PixelShuffle(2), nn.LeakyReLU(0.2), nn.Upsample(scale_factor=2), *block(8, 3, 1)]
    return nn.Sequential(*down, *up, nn.Tanh())


def video_classifier():
    stem = [nn.Conv3d(3, 8, (3, 5, 5), (1, 2, 2), (1, 2, 2)), nn.ReLU(), nn.MaxPool3d((1, 2, 2))]
    body = [nn.Conv3d(8, 16, 3, padding=1, groups=2), nn.Hardswish(), nn.AvgPool3d(2)]
    return nn.Sequential(*stem, *body, nn.Flatten(), nn.Linear(16 * 2 * 4 * 4, 10))


def with_statistics(model, size):
    """Sets batch-norm statistics from data; with the defaults, outputs fade to zero."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    model(torch.randn(8, 3, size, size))
    return model, {"x": torch.randn(1, 3, size, size)}


def vision_example(name):
    import timm
    from torchvision import models

    makers = {
        "shufflenet": lambda: models.shufflenet_v2_x0_5(num_classes=20),
        "densenet": lambda: models.DenseNet(8, (2, 3, 2), 16, num_classes=20),
        "squeezenet": lambda: models.squeezenet1_1(num_classes=20),
        "lraspp": lambda: Segmenter(
            models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=5)
        ),
        "swin": lambda: models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=20),
        "mlp_mixer": lambda: timm.models.MlpMixer(20, 64, patch_size=8, num_blocks=3, embed_dim=32),
    }
    return with_statistics(makers[name](), 64)


def language_example(name):
    import transformers as hf

    if name == "gpt2":
        model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=4))
    else:
        sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 64}
        counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **counts))
    return Decoder(model, 12), {"tokens": torch.randint(0, 99, (1, 12))}


PLAIN = {
    "unet": (UNet, (1, 3, 32, 48)),
    "style_generator": (style_generator, (1, 3, 32, 48)),
    "speech_recognizer": (SpeechRecognizer, (2, 13, 20)),
    "video_classifier": (video_classifier, (1, 3, 4, 32, 32)),
}


def example(name):
    """The model in evaluation mode, and its inputs by name."""
    torch.manual_seed(0)
    if name in PLAIN:
        make, shape = PLAIN[name]
        return make().eval(), {"x": torch.randn(shape)}

    from make_zoo import ZOO

    other = language_example if name in ("gpt2", "llama") else vision_example
    model, inputs = ZOO[name]() if name in ZOO else other(name)
    return model.eval(), inputs
